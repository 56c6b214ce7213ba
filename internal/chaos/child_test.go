//go:build linux

package chaos

import (
	"bytes"
	"context"
	"encoding/json"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/idempotency"
	"github.com/handoff/handoff/inbox"
	"github.com/handoff/handoff/internal/testapp"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport/nats"
)

const (
	childVariable = "HANDOFF_CHAOS_CHILD"
	maxAttempts   = 1000
)

var backoff = retry.Backoff{Initial: 20 * time.Millisecond, Max: 500 * time.Millisecond}

// A child is the test binary as one process of the application.
type child struct {
	plan
	Role, Listen string
	// DB and Peer are URLs: the latter of the broker, or for a client that of the API.
	DB, Peer string
	// These are a client's. It begins no write while the file Hold exists.
	Journal, Hold string
	FirstLane     int64

	mux       *http.ServeMux
	latencies *latencies
}

func TestChild(t *testing.T) {
	c := child{mux: http.NewServeMux(), latencies: new(latencies)}
	if json.Unmarshal([]byte(os.Getenv(childVariable)), &c) != nil {
		t.Skip("runs only as another test's child")
	}
	ctx, stop := signal.NotifyContext(t.Context(), syscall.SIGTERM)
	c.mux.HandleFunc("GET /vitals", c.serveVitals)
	server := &http.Server{Addr: c.Listen, ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if rand.IntN(200) == 0 { // Spreads the connections again after one server was away.
			w.Header().Set("Connection", "close")
		}
		c.mux.ServeHTTP(w, r)
	})}
	go func() { must(server.ListenAndServe()) }()
	if c.Role == "client" {
		c.send(ctx, t)
	} else {
		run := map[string]func(context.Context, *testapp.App){"api": c.serve, "relay": c.relay, "consumer": c.consume}[c.Role]
		run(ctx, testapp.Attach(t, testenv.Open(t, c.DB)))
	}
	stop()
	os.Exit(0) // The server is still running, which the check for leaks would report.
}

func (c child) serve(ctx context.Context, a *testapp.App) {
	handler := idempotency.Handle(a.Box, func(*http.Request) string { return "customer" }, debit(a), idempotency.Options{Retention: c.ClaimRetention})
	c.mux.HandleFunc("/transfers", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Access-Control-Allow-Origin", "*")
		if r.Method == http.MethodOptions {
			w.Header().Set("Access-Control-Allow-Headers", "*")
			w.Header().Set("Access-Control-Max-Age", "600")
			return
		}
		handler.ServeHTTP(w, r)
	})
	<-ctx.Done()
}

// relay stands in for the binary in a soak, which has to count its goroutines.
func (c child) relay(ctx context.Context, a *testapp.App) {
	sink, err := nats.NewSink(c.Peer, nats.SinkOptions{})
	a.Must(err)
	a.Must(relay.Run(ctx, a.Pool, relay.Config{Retention: c.Retention, Lease: c.Lease, Routes: []relay.Route{{Name: "default", Sink: sink}}}))
}

func (c child) consume(ctx context.Context, a *testapp.App) {
	receiver, err := brokers[c.Broker].receiver(c.Peer)
	a.Must(err)
	if handler, ok := receiver.(http.Handler); ok {
		c.mux.Handle("POST /", handler)
	}
	consumer, err := inbox.New(a.Box, "ledger", func(ctx context.Context, tx db.Tx, e handoff.Event) error {
		defer c.latencies.since(e.Time)
		return credit(ctx, a.Dialect, tx, e)
	}, inbox.Options{Lease: c.Lease, Retention: c.ClaimRetention, MaxAttempts: maxAttempts, Backoff: backoff, Timeout: 10 * time.Second})
	a.Must(err)
	a.Must(consumer.Run(ctx, receiver))
}

// send makes transfers until ctx ends, and leaves none open. After a crash it first repeats those that were.
func (c child) send(ctx context.Context, t *testing.T) {
	j := openJournal(t, c.Journal)
	client := &http.Client{Transport: &retry.Transport{
		Base:   &http.Transport{MaxIdleConnsPerHost: lanes},
		Policy: retry.Policy{Attempts: math.MaxInt32, Timeout: 3 * c.Lease / 2, Backoff: backoff},
	}}
	before := j.progress()
	var senders sync.WaitGroup
	for lane := c.FirstLane; lane < c.FirstLane+lanes; lane++ {
		senders.Go(func() {
			open, id := before.resume(lane)
			for _, e := range open {
				j.write(c.post(client, e))
			}
			var pause time.Duration
			if c.Rate > 0 {
				pause = 2 * lanes * time.Second / time.Duration(c.Rate)
			}
			time.Sleep(rand.N(pause + 1))
			for ; ctx.Err() == nil; id++ {
				await(patience, func() bool { _, err := os.Stat(c.Hold); return err != nil })
				next, e := time.Now().Add(pause), newTransfer(c.Seed, id, c.Accounts)
				j.write(e)
				j.write(c.post(client, e))
				time.Sleep(time.Until(next))
			}
		})
	}
	senders.Wait()
}

// post returns the entry with its answer.
func (c child) post(client *http.Client, e entry) entry {
	defer c.latencies.since(time.Now())
	body, err := json.Marshal(e)
	must(err)
	request, err := http.NewRequest(http.MethodPost, c.Peer+"/transfers", bytes.NewReader(body))
	must(err)
	request.Header.Set("Idempotency-Key", strconv.FormatInt(e.ID, 10))
	response, err := client.Do(request)
	must(err)
	defer response.Body.Close()
	var answer move
	must(json.NewDecoder(response.Body).Decode(&answer))
	e.Status, e.Receipt = int32(response.StatusCode), answer.Receipt
	return e
}
