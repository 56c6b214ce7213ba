package demo_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/handoff/handoff/console"
	"github.com/handoff/handoff/examples/shop/demo"
	"github.com/handoff/handoff/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type running struct {
	*testing.T
	url, story string
	stop       func()
}

func start(t *testing.T, dir string) running {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Require(t, err)
	out, err := os.Create(filepath.Join(t.TempDir(), "story"))
	testenv.Require(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- demo.Run(ctx, listener, dir, console.Options{}, out, func() {}) }()
	stop := sync.OnceFunc(func() {
		cancel()
		testenv.Require(t, <-done)
		testenv.Require(t, out.Close())
	})
	t.Cleanup(stop)
	return running{t, "http://" + listener.Addr().String(), out.Name(), stop}
}

func (s running) call(method, user, key, body string) (int, string) {
	request, err := http.NewRequestWithContext(s.Context(), method, s.url+"/api/orders", strings.NewReader(body))
	testenv.Require(s, err)
	request.Header, request.Close = http.Header{"X-User": {user}, "Idempotency-Key": {key}}, true
	response, err := http.DefaultClient.Do(request)
	testenv.Require(s, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	testenv.Require(s, err)
	return response.StatusCode, strings.TrimSpace(string(text))
}

func (s running) want(method, user, key, body string, status int, answer string) {
	s.Helper()
	if got, text := s.call(method, user, key, body); got != status || !strings.Contains(text, answer) {
		s.Fatalf("%s %s: %d %s, want %d %s", method, body, got, text, status, answer)
	}
}

func (s running) told(line string) {
	s.Helper()
	testenv.Eventually(s, line, func() bool {
		story, _ := os.ReadFile(s.story)
		return strings.Contains(string(story), line)
	})
}

func TestAnOrderShipsOnceAndSurvivesARestart(t *testing.T) {
	const (
		tea     = `{"item":"tea","quantity":1}`
		placed  = `{"id":1,"item":"tea","quantity":1,"status":"placed"}`
		shipped = `[{"id":1,"item":"tea","quantity":1,"status":"shipped"}]`
	)
	dir := filepath.Join(t.TempDir(), "new")
	s := start(t, dir)
	s.want("GET", "", "", "", 200, "[]")
	s.want("POST", "", "k1", tea, 201, placed)
	s.want("POST", "demo", "k1", tea, 201, placed)
	s.want("POST", "", "k1", `{"item":"tea","quantity":2}`, 422, "key-reused")
	s.want("POST", "", "k2", `{"item":"tea","quantity":0}`, 422, "quantity from 1")
	s.want("POST", "", "k3", `tea`, 400, "not JSON")
	s.told("orders/1 OrderPlaced: delivery 3 is confirmed")
	s.told("order 1 is shipped")
	s.want("GET", "other", "", "", 200, "[]")
	s.want("POST", "other", "k1", "\ufeff"+tea, 201, `"id":2`)
	s.stop()

	s = start(t, dir)
	s.want("POST", "", "k1", tea, 201, placed)
	s.want("GET", "", "", "", 200, shipped)
	testenv.Eventually(t, "the second order ships", func() bool {
		_, orders := s.call("GET", "other", "", "")
		return strings.Contains(orders, "shipped")
	})
	var shipments int
	d := testenv.Open(t, "sqlite:"+filepath.Join(dir, demo.DatabaseFile))
	testenv.Require(t, d.RawSQL.QueryRow(`SELECT count(*) FROM shipments`).Scan(&shipments))
	if shipments != 2 {
		t.Errorf("%d shipments for 2 orders", shipments)
	}
}
