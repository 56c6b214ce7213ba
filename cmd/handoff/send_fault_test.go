//go:build unix

package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/handoff/handoff/internal/testenv"
)

func (b *blog) tenAtOnce(args []string) {
	b.Helper()
	var runs []*testenv.Process
	for range 10 {
		runs = append(runs, testenv.Handoff(b.T, args...))
	}
	for _, p := range runs {
		b.passes(p)
	}
}

// storeThen500 also shows the post only after several reads.
func (b *blog) storeThen500() {
	b.lag = 4
	b.behave(func(w http.ResponseWriter, r *http.Request, _ int, serve http.HandlerFunc) {
		if r.Method == http.MethodGet {
			serve(w, r)
			return
		}
		serve(httptest.NewRecorder(), r)
		w.WriteHeader(http.StatusInternalServerError)
	})
}

func TestTenSendsAtOncePublishOnce(t *testing.T) {
	t.Parallel()
	testenv.EachDialect(t, func(t *testing.T, d testenv.Database) {
		b := newBlog(t)
		if !strings.HasPrefix(d.URL, "sqlite:") { // The runs race to create the blog's own file.
			b.db = d.URL
			operator{t, d}.do("", "migrate")
		}
		b.storeThen500()
		b.tenAtOnce(b.proved())
		b.has(1, 1)
		_, before := b.seen()
		b.expect(0, "by this run: 0", b.proved()...)
		b.expect(0, "PASS", "send", "--history", "--db", b.db)
		b.expect(0, "[]", "send", "--flush", "--json", "--db", b.db)
		if _, after := b.seen(); after != before {
			t.Errorf("runs with nothing to do read %d times", after-before)
		}

		b.answerWrites(http.StatusUnauthorized, "")
		b.expect(exitQueued, "401", b.plain("--key", "next")...)
		b.answerWrites(http.StatusBadRequest, "")
		b.expect(exitRejected, "400", "send", "--flush", "--db", b.db)
		b.behave(nil)
		b.expect(0, "delivered", b.plain("--key", "next", "--data", "{}", "--replace")...)
		b.has(2, 6)
	})
}

func TestSendSurvivesAKillAtEachStage(t *testing.T) {
	t.Parallel()
	for name, stage := range map[string]struct {
		method, path string
		after        int // writes
		stores       bool
		writes       int // in the end
	}{
		"checking":                      {http.MethodGet, "/posts", 0, false, 1},
		"before the server stores":      {http.MethodPost, "/posts", 1, false, 2},
		"between sending and recording": {http.MethodPost, "/posts", 1, true, 1},
		"reading the item":              {http.MethodGet, "/posts/3", 1, false, 1},
		"reading the list":              {http.MethodGet, "/posts", 1, false, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBlog(t)
			args := b.proved("--lease", "1s")
			if stage.writes == 2 {
				args = append(args, "--lag", "200ms")
			} else {
				b.lag = 2
			}
			var reached atomic.Bool
			b.behave(func(w http.ResponseWriter, r *http.Request, writes int, serve http.HandlerFunc) {
				if r.Method != stage.method || r.URL.Path != stage.path || writes != stage.after || reached.Load() {
					serve(w, r)
					return
				}
				if stage.stores {
					serve(httptest.NewRecorder(), r)
				}
				reached.Store(true)
				<-r.Context().Done()
			})
			victim := testenv.Handoff(t, args...)
			testenv.Eventually(t, "the stage", reached.Load)
			testenv.Require(t, victim.Kill())
			victim.Wait()
			code := exitQueued
			if stage.method == http.MethodGet && stage.after == 1 {
				code = exitUnverified
			}
			b.expect(code, "daily", "send", "--history", "--key", "daily", "--db", b.db)
			b.tenAtOnce(args)
			b.has(1, stage.writes)
		})
	}
}

func TestSendThatSleptAfterItsCheckDoesNotWrite(t *testing.T) {
	t.Parallel()
	b := newBlog(t)
	var reached atomic.Bool
	asleep, wake := context.WithCancel(t.Context())
	defer wake()
	b.behave(func(w http.ResponseWriter, r *http.Request, _ int, serve http.HandlerFunc) {
		if r.FormValue("page") == "2" && reached.CompareAndSwap(false, true) {
			defer func() { <-asleep.Done() }() // The page lacks the article, and leaves when the handler returns.
		}
		serve(w, r)
	})
	// With this lease no renewal is due, so the sleeper holds no lock and learns nothing in time.
	sleeper := testenv.Handoff(t, b.proved("--lease", "1h")...)
	testenv.Eventually(t, "the check's last page", reached.Load)
	testenv.Require(t, sleeper.Signal(syscall.SIGSTOP))
	operator{t, testenv.Open(t, b.db)}.sql(`UPDATE handoff_sends SET lease_until = 0`)
	b.expect(0, "PASS", b.proved()...)
	testenv.Require(t, sleeper.Signal(syscall.SIGCONT))
	wake()
	b.passes(sleeper)
	b.has(1, 1)
}

func TestSendKeepsItsOwnPrivateFileAndVariables(t *testing.T) {
	b, state := newBlog(t), t.TempDir()
	t.Setenv("XDG_STATE_HOME", state)
	for _, name := range []string{"TIMEOUT", "KEY", "JSON", "DATA", "URL", "LEASE", "LIMIT", "HISTORY", "TZ"} {
		t.Setenv("HANDOFF_"+name, "no good")
	}
	t.Setenv("HANDOFF_SEND_KEY", "from-variable")
	p := testenv.Handoff(t, "send", b.url+"/posts")
	if code := p.Wait(); code != 0 || !strings.HasPrefix(p.Output(), "from-variable: delivered") {
		t.Fatalf("exit code %d", code)
	}
	for _, path := range []string{"handoff", "handoff/send.db"} {
		if info, err := os.Stat(filepath.Join(state, path)); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s is not private: %v, %v", path, info, err)
		}
	}
}

func TestSendRunsACredentialsCommandForEachAttempt(t *testing.T) {
	t.Parallel()
	b, count := newBlog(t), filepath.Join(t.TempDir(), "count")
	b.answerWrites(http.StatusUnauthorized, "")
	b.expect(exitQueued, "401", b.plain("-H", "X-Token: ${cmd:printf x >> '"+count+"'; cat '"+count+"'}")...)
	writes, _ := b.seen()
	if len(writes) != 3 || writes[2].header.Get("X-Token") != "xxx" {
		t.Errorf("the writes were %v", writes)
	}
	b.expect(exitQueued, "X-Token: it is not stored", "send", "--flush", "--db", b.db)
}

func TestSendFindsAPostThatWasStoredWithoutConfirmation(t *testing.T) {
	t.Parallel()
	t.Run("500 on the last attempt", func(t *testing.T) {
		b := newBlog(t)
		b.storeThen500()
		b.passes(testenv.Handoff(t, b.proved("--attempts", "1")...))
		b.has(1, 1)
	})
	t.Run("timeout", func(t *testing.T) {
		b := newBlog(t)
		b.lag = 2
		b.behave(func(w http.ResponseWriter, r *http.Request, _ int, serve http.HandlerFunc) {
			if serve(w, r); r.Method != http.MethodGet {
				<-r.Context().Done()
			}
		})
		b.passes(testenv.Handoff(t, b.proved("--timeout", "1s", "--attempts", "9")...))
		b.has(1, 1)
	})
}
