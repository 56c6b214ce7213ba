package console_test

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/console"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testapp"
	"github.com/handoff/handoff/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const token = "0123456789abcdef"

// newApp has the route billing, which no relay runs.
func newApp(t *testing.T) *testapp.App {
	t.Parallel()
	a := testapp.New(t, testenv.Open(t, testenv.SQLite(t)))
	a.Must(a.Store.Register(t.Context(), store.NewRoute{Definition: store.Definition{Name: "billing", Kind: store.LogRoute, Topics: "*", Destination: "discard:"}}))
	return a
}

func commit(a *testapp.App, events ...handoff.Event) {
	tx := a.Begin()
	a.Must(a.Box.Enqueue(a.Context(), tx, events...))
	a.Must(tx.Commit(a.Context()))
}

// A caller makes requests as from this machine, but for its headers. "Peer" and "Proto" stand for the connection's.
type caller struct {
	*testapp.App
	handler http.Handler
	headers []string
}

func open(a *testapp.App, options console.Options) caller {
	options.Logger = cmp.Or(options.Logger, a.Logger)
	return caller{App: a, handler: console.New(a.Pool, options)}
}

func (c caller) with(headers ...string) caller {
	c.headers = append(headers, c.headers...)
	return c
}

// do takes a method, an address and perhaps a body, with a space between them.
func (c caller) do(line string) *httptest.ResponseRecorder {
	parts := strings.SplitN(line+" ", " ", 3)
	body := strings.TrimSpace(parts[2])
	r := httptest.NewRequestWithContext(context.Background(), parts[0], parts[1], strings.NewReader(body))
	r.Host, r.RemoteAddr = "127.0.0.1:8421", "127.0.0.1:50000"
	if strings.HasPrefix(body, "{") {
		r.Header.Set("Content-Type", "application/json")
	}
	for _, header := range c.headers {
		switch name, value, _ := strings.Cut(header, ": "); name {
		case "Host":
			r.Host = value
		case "Peer":
			r.RemoteAddr = value
		case "Proto":
			r.ProtoMajor, r.ProtoMinor, _ = http.ParseHTTPVersion(value)
		default:
			r.Header.Add(name, value)
		}
	}
	w := httptest.NewRecorder()
	c.handler.ServeHTTP(w, r)
	return w
}

func (c caller) want(line string, status int, texts ...string) *httptest.ResponseRecorder {
	c.Helper()
	w := c.do(line)
	for _, text := range append(texts, "") {
		if w.Code != status || !strings.Contains(w.Body.String(), text) {
			c.Fatalf("%.200s with %q: got %d, want %d and %q in\n%s", line, c.headers, w.Code, status, text, w.Body)
		}
	}
	return w
}

func (c caller) until(line, text string) {
	c.Helper()
	c.Until(line+" to have "+text, func() bool { return strings.Contains(c.do(line).Body.String(), text) })
}

func (c caller) read(line string, into any) {
	c.Helper()
	c.Must(json.Unmarshal(c.want(line, http.StatusOK).Body.Bytes(), into))
}
