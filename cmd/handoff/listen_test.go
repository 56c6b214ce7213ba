package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testenv"
)

// A listening is a relay's process, at the address that it has logged.
type listening struct {
	*testenv.Process
	t   *testing.T
	url string
}

func relayListening(t *testing.T, args ...string) listening {
	l := listening{Process: testenv.Handoff(t, append([]string{"relay"}, args...)...), t: t}
	logged := regexp.MustCompile(`msg=listening url=(\S+)\n`)
	testenv.Eventually(t, "the relay to log its address", func() bool { return logged.MatchString(l.Output()) })
	l.url = logged.FindStringSubmatch(l.Output())[1]
	return l
}

// await returns the first answer that has the status and the text.
func (l listening) await(path string, status int, text string) (body string) {
	l.t.Helper()
	testenv.Eventually(l.t, path+" to say "+text, func() bool {
		request, err := http.NewRequestWithContext(l.t.Context(), http.MethodGet, l.url+path, nil)
		testenv.Require(l.t, err)
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		testenv.Require(l.t, err)
		defer response.Body.Close()
		data, err := io.ReadAll(response.Body)
		testenv.Require(l.t, err)
		body = string(data)
		return response.StatusCode == status && strings.Contains(body, text)
	})
	return body
}

func TestRelayLivesThroughAnOutageButIsNotReady(t *testing.T) {
	server := testenv.OwnPostgres(t)
	o := operator{t, testenv.Open(t, server.URL)}
	o.do("", "migrate")
	o.insert("a", "orders", "private-key", "private-payload")
	o.insert("b", "orders", "private-key", "poison")
	l := relayListening(t, "--db", o.URL, "--to", newHook(t).URL, "--listen", "127.0.0.1:0")

	l.await("/readyz", http.StatusOK, "ok")
	l.await("/metrics", http.StatusOK, `handoff_route_dead_events{kind="log",route="default"} 1`)
	scrape := l.await("/metrics", http.StatusOK, `handoff_relay_events_total{outcome="confirmed",route="default"} 1`)
	for line := range strings.Lines(scrape) {
		if line[0] != '#' && !strings.HasPrefix(line, "handoff_") || strings.Contains(line, "private") || strings.Contains(line, "poison") {
			t.Errorf("the scrape has %q", line)
		}
	}

	testenv.Require(t, server.Stop())
	l.await("/readyz", http.StatusServiceUnavailable, "the database does not answer")
	l.await("/healthz", http.StatusOK, "ok")
	if scrape := l.await("/metrics", http.StatusOK, "\nhandoff_database_up 0"); strings.Contains(scrape, "handoff_route_") {
		t.Errorf("a scrape without a database has the state of routes:\n%s", scrape)
	}
	testenv.Require(t, server.Start())
	l.await("/readyz", http.StatusOK, "ok")
	l.await("/metrics", http.StatusOK, "\nhandoff_database_up 1")
}

func TestStoppingRelayIsNotReady(t *testing.T) {
	o := operator{t, testenv.Open(t, testenv.SQLite(t))}
	o.do("", "migrate")
	o.insert("a", "orders", "1", "{}")
	var sending atomic.Bool
	answer, release := context.WithCancel(t.Context())
	slow := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		sending.Store(true)
		<-answer.Done()
	}))
	defer slow.Close()
	defer release()
	file := filepath.Join(t.TempDir(), "handoff.yaml")
	testenv.Require(t, os.WriteFile(file, []byte("listen: 127.0.0.1:0\nstop_timeout: 1m\nroutes:\n  - to: "+slow.URL), 0o600))
	l := relayListening(t, "--db", o.URL, "--config", file)
	testenv.Eventually(t, "the send to begin", sending.Load)

	testenv.Require(t, l.Signal(syscall.SIGTERM))
	l.await("/readyz", http.StatusServiceUnavailable, "stopping")
	l.await("/healthz", http.StatusOK, "ok")
	if release(); l.Wait() != 0 {
		t.Errorf("the relay exited with %d", l.Wait())
	}
}

func TestRelayIsNotReadyBeforeItsRoutesAreStored(t *testing.T) {
	d, w := testenv.Open(t, testenv.SQLite(t)), httptest.NewRecorder()
	readiness(t.Context(), new(atomic.Bool), store.New(d.Pool))(w, nil)
	if w.Code != http.StatusServiceUnavailable || !strings.Contains(w.Body.String(), "not stored") {
		t.Errorf("got %d %s", w.Code, w.Body)
	}
}

func TestUnusableAddressIsRefused(t *testing.T) {
	o := operator{t, testenv.Open(t, testenv.SQLite(t))}
	o.do("", "migrate")
	taken, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	testenv.Require(t, err)
	defer func() { _ = taken.Close() }()
	o.refused("already in use; choose another address", "relay", "--db", o.URL, "--to", "discard:", "--listen", taken.Addr().String())
	o.refused("missing port", "relay", "--db", o.URL, "--to", "discard:", "--listen", "8421")
}
