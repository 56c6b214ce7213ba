package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"time"
)

func init() {
	register(scenario{
		name: "send-repeated", rank: 95, title: "handoff send with nothing to do", columns: []string{"median ms", "slowest ms"},
		contestants: []contestant{{handoffName, repeatSend}},
		targets:     []target{{what: "a repeated run, ms", value: figure(0, handoffName), atMost: 50}},
	})
}

// repeatSend times whole processes that find their request delivered and verified in the default SQLite file.
func repeatSend(t *trial) (figures, error) {
	binary, err := t.lab.handoffBinary(t.ctx)
	if err != nil {
		return nil, err
	}
	state, err := os.MkdirTemp(t.lab.dir, "state")
	if err != nil {
		return nil, err
	}
	var requests atomic.Int64
	blog := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		fmt.Fprint(w, `{"id":1,"title":"Hello"}`)
	}))
	defer blog.Close()
	var times []float64
	for range 1 + t.scaled(50) {
		cmd := exec.CommandContext(t.ctx, binary, "send", blog.URL+"/posts", "--data", `{"title":"Hello"}`, //nolint:gosec // The lab built it.
			"--key", "daily-{date}", "--schedule", "0 18 * * *", "--tz", "Asia/Seoul", "--at", "2030-01-31T18:40:00+09:00",
			"--item", "/posts/{id}", "--verify", "title")
		cmd.Env = []string{"XDG_STATE_HOME=" + state}
		began := time.Now()
		if output, err := cmd.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("handoff send: %w\n%s", err, output)
		}
		times = append(times, 1000*time.Since(began).Seconds())
	}
	times = slices.Sorted(slices.Values(times[1:])) // The first run did the work: one write and one read.
	return figures{median(times), times[len(times)-1]}, expect("requests", int(requests.Load()), 2)
}
