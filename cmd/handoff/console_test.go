package main

import (
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/handoff/handoff/internal/testenv"
)

func TestTokenGuardsTheConsoleButNotMetricsOrHealth(t *testing.T) {
	const first, second = "the first token of the test", "the second token of the test"
	o := operator{t, testenv.Open(t, testenv.SQLite(t))}
	o.do("", "migrate")
	o.refused("at least 16 characters", "console", "--db", o.URL, "--listen", "127.0.0.1:0", "--token", "short")
	file, yaml := filepath.Join(t.TempDir(), "token"), filepath.Join(t.TempDir(), "handoff.yaml")
	o.refused("no such file", "relay", "--db", o.URL, "--to", "discard:", "--listen", "127.0.0.1:0", "--token-file", file)
	testenv.Require(t, os.WriteFile(file, []byte(first+"\n"), 0o600))
	testenv.Require(t, os.WriteFile(yaml, []byte("token: ${file:"+file+"}\nread_only: true\nroutes:\n- to: 'discard:'\n"), 0o600))
	l := relayListening(t, "--db", o.URL, "--config", yaml, "--listen", "127.0.0.1:0")
	for _, path := range []string{"/healthz", "/readyz", "/metrics"} {
		l.await(path, http.StatusOK, "")
	}
	l.await("/", http.StatusUnauthorized, "Sign in")
	l.await("/no/such/", http.StatusNotFound, "")

	pause := func(token, want string) {
		t.Helper()
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, l.url+"/api/pause?route=default", nil)
		testenv.Require(t, err)
		request.Header, request.Close = http.Header{"Authorization": {"Bearer " + token}}, true
		response, err := http.DefaultClient.Do(request)
		testenv.Require(t, err)
		defer response.Body.Close()
		if body, _ := io.ReadAll(response.Body); !strings.Contains(string(body), want) {
			t.Errorf("got %s, want %s", body, want)
		}
	}
	pause(first, "read-only")
	testenv.Require(t, os.WriteFile(file, []byte(second), 0o600))
	pause(first, "token-wrong")
	pause(second, "read-only")
	if strings.Contains(l.Output(), "token of the test") {
		t.Errorf("the log has a token: %s", l.Output())
	}
}

// A listenerAt only has an address.
type listenerAt struct {
	net.Listener
	ip string
}

func (l listenerAt) Addr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(l.ip)} }

func TestConsoleNeedsNoTokenOnlyOnAListenerOnLoopback(t *testing.T) {
	for ip, want := range map[string]bool{"127.0.0.1": true, "::1": true, "0.0.0.0": false, "::": false, "192.0.2.1": false} {
		var log strings.Builder
		options, err := consoleOptions(config{}, listenerAt{ip: ip}, slog.New(slog.NewTextHandler(&log, nil)))
		if err != nil || options.Loopback != want || strings.Contains(log.String(), "HANDOFF_TOKEN") == want {
			t.Errorf("%s: got %+v, %v and the log %q", ip, options, err, &log)
		}
	}
}
