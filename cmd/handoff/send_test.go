package main

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/handoff/handoff/internal/testenv"
)

func (b *blog) file(name, content string) string {
	path := filepath.Join(filepath.Dir(strings.TrimPrefix(b.db, "sqlite:")), name)
	testenv.Require(b, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestSendRetriesThenQueuesThenResumes(t *testing.T) {
	b, body := newBlog(t), "\ufeff{\r\n\"slug\": \"안녕\"}\r\n"
	b.answerWrites(http.StatusServiceUnavailable, "later")
	b.expect(exitQueued, "may have arrived: answered 503 Service Unavailable: later", b.plain("-X", "put", "--data", "@"+b.file("post.json", body))...)
	b.has(0, 3)
	b.behave(nil)
	b.expect(0, "attempts: 4, by this run: 1", "send", "--flush", "--db", b.db)
	b.has(1, 4)
	writes, _ := b.seen()
	for _, w := range writes {
		if w.body != body || w.header.Get("Idempotency-Key") != "daily" || w.header.Get("Content-Type") != "application/json" {
			t.Errorf("a write was %q with %v", w.body, w.header)
		}
	}
}

func TestSendHonoursRetryAfterAcrossRuns(t *testing.T) {
	b := newBlog(t)
	b.behave(func(w http.ResponseWriter, _ *http.Request, _ int, _ http.HandlerFunc) {
		w.Header().Set("Retry-After", "3600")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	b.expect(exitQueued, "429", b.plain()...)
	b.expect(exitQueued, "429", b.plain()...)
	b.has(0, 1)
	b.expect(0, "given up", "send", "--give-up", "--key", "daily", "--db", b.db)
	b.expect(exitRejected, "given up", b.plain()...)
}

func TestSendReplacesOnlyAfterADefiniteRejection(t *testing.T) {
	b, other := newBlog(t), strings.Replace(article, "Hello", "Hi", 1)
	b.answerWrites(http.StatusUnprocessableEntity, "title too long")
	b.expect(exitRejected, "title too long", b.plain()...)
	b.expect(exitRejected, "title too long", b.plain()...)
	b.expect(exitConflict, "- \"title\": \"Hello\",\n+ \"title\": \"Hi\",", b.plain("--data", other)...)
	b.behave(nil)
	b.expect(0, "delivered", b.plain("--data", other, "--replace")...)
	b.expect(0, "by this run: 0", b.plain("--data", other, "--replace")...)
	b.expect(exitConflict, `"state": "conflict"`, b.plain("--replace", "--json")...)
	b.has(1, 2)
	if w, _ := b.seen(); w[1].body != other || w[0].header.Get("Idempotency-Key") == w[1].header.Get("Idempotency-Key") {
		t.Errorf("the writes were %v", w)
	}

	b.behave(func(w http.ResponseWriter, _ *http.Request, writes int, _ http.HandlerFunc) {
		w.WriteHeader(map[bool]int{true: http.StatusBadGateway, false: http.StatusConflict}[writes == 3])
	})
	b.expect(exitQueued, "no definite rejection", b.plain("--key", "doubt")...)
	b.expect(0, "given up", b.plain("--key", "doubt", "--give-up")...)
	b.expect(exitConflict, "use another key", b.plain("--key", "doubt", "--data", other, "--replace")...)
}

func TestSendSkipsAnArticleThatIsThere(t *testing.T) {
	b := newBlog(t)
	b.expect(0, "delivered", b.plain()...)
	b.expect(0, "delivered", b.plain("--key", "later", "--data", `{"slug":"later"}`)...)
	for i, how := range [][]string{
		{"--list", "/posts", "--next", "link"},
		{"--list", "/posts", "--next", "$.next"},
		{"--list", "/posts?page={page}"},
		{"--list", "/posts?page={cursor}", "--next", "cursor"},
		{"--item", "/posts/{$.slug}"},
	} {
		b.expect(0, "found on the server", b.plain(append(how, "--key", fmt.Sprint(i), "--list-at", "$.posts[*]", "--match", "slug")...)...)
	}
	b.has(2, 2)
}

func TestSendHoldsBackWhenTheCheckCannotBeRead(t *testing.T) {
	for want, page := range map[string]string{
		"an HTML page where JSON was expected": "<!DOCTYPE html><title>Log in</title>",
		"no array at":                          `{"data":[]}`,
		"no field slug":                        `{"posts":[{"name":"hello"}]}`,
		"not valid JSON":                       `{"posts":[`,
		"circle":                               `{"posts":[],"next":"/posts"}`,
		"same server":                          `{"posts":[],"next":"` + newBlog(t).url + `"}`,
	} {
		b := newBlog(t)
		b.behave(func(w http.ResponseWriter, _ *http.Request, _ int, _ http.HandlerFunc) { fmt.Fprint(w, page) })
		if out := b.expect(exitQueued, want, b.proved("--next", "next")...); strings.Count(out, "\n") != 1 {
			t.Errorf("more than one line: %s", out)
		}
		b.has(0, 0)
	}
	b := newBlog(t)
	b.expect(exitQueued, "more pages", b.proved("--next", "")...)
	b.expect(exitQueued, "more pages", b.proved("--next", "wrong")...)
	b.behave(func(w http.ResponseWriter, r *http.Request, writes int, serve http.HandlerFunc) {
		if writes == 0 {
			serve(w, r)
			return
		} else if r.Method == http.MethodPost {
			serve(httptest.NewRecorder(), r)
		}
		w.WriteHeader(http.StatusInternalServerError)
	})
	b.expect(exitQueued, "held back", b.proved("--lag", "1ms")...)
	b.expect(exitQueued, "held back", b.plain()...)
	b.behave(nil)
	b.expect(0, "PASS", "send", "--flush", "--db", b.db)
	b.has(1, 1)
}

func TestSendTakesNoLoginPageForSuccess(t *testing.T) {
	b := newBlog(t)
	b.answerWrites(http.StatusOK, "<html>Log in</html>")
	b.expect(exitQueued, "HTML page", b.plain()...)
	b.has(0, 1)

	b = newBlog(t)
	b.behave(func(w http.ResponseWriter, _ *http.Request, _ int, _ http.HandlerFunc) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		fmt.Fprint(w, `<meta http-equiv="refresh" content="0;url=/login">`)
	})
	b.expect(exitQueued, "HTML page", b.plain()...)
}

func TestSendVerdictsAreTrue(t *testing.T) {
	b, quick := newBlog(t), []string{"--lag", "1ms"}
	failReads := func(path string, status int) {
		b.behave(func(w http.ResponseWriter, r *http.Request, writes int, serve http.HandlerFunc) {
			if writes > 0 && r.Method == http.MethodGet && r.URL.Path == path {
				w.WriteHeader(status)
			} else {
				serve(w, r)
			}
		})
	}
	failReads("/posts/3", http.StatusInternalServerError)
	b.expect(exitUnverified, "UNVERIFIED: the item cannot be read", b.proved(quick...)...)
	failReads("/posts", http.StatusForbidden)
	b.expect(exitUnverified, "UNVERIFIED: the list cannot be read", "send", "--flush", "--db", b.db)
	failReads("/posts/3", http.StatusNotFound)
	b.expect(exitFailed, "not found", b.proved(quick...)...)
	b.behave(nil)
	b.expect(exitFailed, "no item that matches", b.proved("--next", "none", "--lag", "1ms")...)
	b.expect(0, "PASS", b.proved(quick...)...)
	b.expect(exitFailed, `"Good morning"  "Good morning -- footer"`, b.proved("--verify", "body", "--lag", "1ms")...)
	b.expect(exitFailed, `"verdict": "FAIL"`, "send", "--history", "--key", "daily", "--json", "--db", b.db)
	b.has(1, 1)
}

func TestSendNeverStoresOrPrintsCredentials(t *testing.T) {
	b := newBlog(t)
	t.Setenv("BLOG_TOKEN", "hunter2-variable")
	token := b.file("token", "hunter2-file\n")
	b.answerWrites(http.StatusUnauthorized, "hunter2-literal is not valid")
	literal := b.plain("--key", "literal", "-H", "X-Whatever: hunter2-literal", "--attempts", "1")
	literal[1] = strings.Replace(b.url, "//", "//me:hunter2-password@", 1) + "/posts?api_key=hunter2-query"
	out := b.expect(exitQueued, "*** is not valid", literal...)
	b.answerWrites(http.StatusUnauthorized, "")
	named := b.plain("-H", "Authorization: Bearer ${BLOG_TOKEN}", "--attempts", "1")
	named[1] += "?t=${file:" + token + "}"
	out += b.expect(exitQueued, "401", named...)

	b.behave(nil)
	b.file("token", "hunter2-rotated")
	out += b.expect(exitQueued, "it is not stored", "send", "--flush", "--db", b.db)
	b.expect(exitFailure, "needs the URL", "send", "--flush", "--db", b.db, "-H", "X-Whatever: x")
	b.expect(0, "[]", "send", newBlog(t).url, "--flush", "--json", "--db", b.db, "-H", "X-Whatever: x")
	out += b.expect(0, "literal: delivered", append(literal, "--flush")...)
	w, _ := b.seen()
	_, password, _ := (&http.Request{Header: w[3].header}).BasicAuth()
	if got := fmt.Sprintln(w[2].header.Get("Authorization"), w[2].query, w[3].header.Get("X-Whatever"), w[3].query, password); got !=
		"Bearer hunter2-variable t=hunter2-rotated hunter2-literal api_key=hunter2-query hunter2-password\n" {
		t.Errorf("the server got %s", got)
	}
	stored, err := os.ReadFile(strings.TrimPrefix(b.db, "sqlite:"))
	testenv.Require(t, err)
	if !bytes.Contains(stored, []byte("X-Whatever")) || strings.Contains(out+string(stored), "hunter2") || bytes.Contains(stored, []byte("Basic ")) {
		t.Errorf("a credential was stored or printed:\n%s", out)
	}
}

func TestSendJobFileKeepsToItsSlot(t *testing.T) {
	b := newBlog(t)
	b.file("2030-01-31.json", article)
	job := b.file("job.yaml", "\ufeffURL: "+b.url+"/posts?day={date}\r\nkey: daily-{date}\r\nschedule: 0 18 * * *\r\ntz: Asia/Seoul\r\n"+
		"data: '@{date}.json'\r\ndb: sqlite:state.db\r\nheaders: {Api-Version: 2}\r\nitem: /posts/{id}\r\nverify: [title, 'set:tags']\r\n")
	b.expect(exitFailure, "no request is stored", "send", "--job", job, "--history", "--at", "2030-01-31T18:00:00+09:00")
	for _, at := range []string{"2030-01-31T18:00:00+09:00", "2030-01-31T09:40:00Z", "2030-02-01T00:10:00+09:00"} {
		b.expect(0, "daily-2030-01-31: delivered", "send", "--job", job, "--at", at)
	}
	b.has(1, 1)
	if w, _ := b.seen(); w[0].query != "day=2030-01-31" || w[0].header.Get("Api-Version") != "2" {
		t.Errorf("the write was %v", w[0])
	}
}

func TestSendRefusesBadInputAndChangesNothing(t *testing.T) {
	b := newBlog(t)
	for want, args := range map[string][]string{
		"no such file":       {"--data", "@" + b.file("x", "") + "-missing"},
		"is empty":           {"--data", "@" + b.file("empty.json", "")},
		"HTML page":          {"--data", "@" + b.file("page.json", "<html>502</html>")},
		"line 2":             {"--data", "{\n,}"},
		"larger than 8 MiB":  {"--data", strings.Repeat("x", 8<<20+1)},
		"no cron expression": {"--schedule", "0 25 * * *"},
		"no zone":            {"--tz", "Asia/Soul"},
		"{dat}":              {"--key", "daily-{dat}"},
		"needs a schedule":   {"--key", "{time}"},
		"no colon":           {"-H", "Authorization hunter2"},
		"no-break":           {"-H", "Authorization: Bearer\u00a0hunter2"},
		"match is missing":   {"--list", "/posts"},
		"no field titel":     {"--item", "/posts/{id}", "--verify", "titel"},
		"of its own":         {"--list", "http://bob:hunter2@localhost:1/posts", "--match", "title"},
		"no JSONPath":        {"--item", "/posts/{id}", "--verify", "title", "--id", "$["},
		"unknown field":      {"--job", b.file("job.yaml", "shedule: x")},
	} {
		operator{T: t}.refused(want, b.plain(args...)...)
	}
	if _, err := os.Stat(strings.TrimPrefix(b.db, "sqlite:")); err == nil {
		t.Error("the database was created")
	}
	b.has(0, 0)
}
