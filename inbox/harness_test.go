package inbox_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/inbox"
	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testapp"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const name = "billing"

// ev returns an event whose id and payload are id, and whose key is id's first letter.
func ev(id string) handoff.Event {
	return handoff.Event{Topic: "orders", Key: id[:1], ID: id, Payload: []byte(id)}
}

func record(ctx context.Context, tx db.Tx, e handoff.Event) error {
	return testapp.Effect(ctx, tx, string(e.Payload))
}

// A source is a broker in memory. Each call of Receive starts with the oldest message that is not acknowledged.
type source struct {
	mu       sync.Mutex
	events   []handoff.Event
	acked    map[int]bool
	receives atomic.Int64
	taken    atomic.Int64
}

func newSource(ids ...string) *source { return (&source{acked: map[int]bool{}}).send(ids...) }

func (s *source) send(ids ...string) *source {
	for _, id := range ids {
		s.add(ev(id))
	}
	return s
}

func (s *source) add(events ...handoff.Event) *source {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, events...)
	return s
}

func (s *source) unacknowledged() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.events) - len(s.acked)
}

func (*source) Exclusive() bool { return false }
func (*source) Source() string  { return "memory:" }

func (s *source) Receive(ctx context.Context, intake transport.Intake) error {
	s.receives.Add(1)
	var taken sync.WaitGroup
	defer taken.Wait()
	for next := 0; ctx.Err() == nil; {
		s.mu.Lock()
		i, events, acked := next, s.events, s.acked[next]
		s.mu.Unlock()
		if i == len(events) {
			time.Sleep(time.Millisecond)
			continue
		}
		if next++; acked {
			continue
		}
		taken.Add(1)
		if err := intake.Take(ctx, transport.Message{Event: events[i], Done: func(err error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			if taken.Done(); err == nil {
				s.acked[i] = true
			}
		}}); err != nil {
			taken.Done()
			return err
		}
		s.taken.Add(1)
	}
	return ctx.Err()
}

func newConsumer(a *testapp.App, handler inbox.Handler[db.Tx], options inbox.Options) *inbox.Consumer {
	a.Helper()
	if options.Logger = a.Logger; options.Backoff == (retry.Backoff{}) {
		options.Backoff = retry.Backoff{Initial: 5 * time.Millisecond, Max: 20 * time.Millisecond}
	}
	consumer, err := inbox.New(a.Box, name, handler, options)
	a.Must(err)
	return consumer
}

// start runs a consumer until the returned function, or the end of the test, stops it.
func start(a *testapp.App, receiver transport.Receiver, handler inbox.Handler[db.Tx], options inbox.Options) (stop func()) {
	consumer := newConsumer(a, handler, options)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- consumer.Run(ctx, receiver) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			a.Errorf("Run: %v", err)
		}
	})
	a.Cleanup(stop)
	return stop
}

// settled waits until every message is acknowledged, nothing is being retried, and so many events are dead.
func settled(a *testapp.App, s *source, dead int) []store.Failure {
	a.Helper()
	a.Until("the consumer to settle", func() bool {
		if s.unacknowledged() > 0 {
			return false
		}
		counts, err := a.Store.ParkedCounts(a.Context())
		return err == nil && counts[name].Retrying == 0 && counts[name].Dead >= int64(dead)
	})
	failures, err := a.Store.Failures(a.Context(), store.Selection{Route: name}, lanes.Dead, 1000, 4<<20)
	if a.Must(err); len(failures) != dead {
		for _, f := range failures {
			a.Logf("%s: %s", f.ID, f.Error)
		}
		a.Fatalf("%d events are dead, want %d", len(failures), dead)
	}
	return failures
}

func decide(a *testapp.App, how func(context.Context, store.Selection) (int, error), ids ...string) {
	a.Helper()
	n, err := how(a.Context(), store.Selection{Route: name, IDs: ids})
	if a.Must(err); n != len(ids) {
		a.Fatalf("%d of %q were dead", n, ids)
	}
}

// A gate holds the one worker on its first event until the others are queued, so that they share a batch.
func gate(a *testapp.App, s *source, handler inbox.Handler[db.Tx]) inbox.Handler[db.Tx] {
	const warmUp = 21 // Batches grow fourfold from 1.
	events := s.events
	s.events = nil
	for range warmUp {
		s.add(handoff.Event{Topic: "gate", ID: testenv.Name()})
	}
	s.add(events...)
	return func(ctx context.Context, tx db.Tx, e handoff.Event) error {
		if e.Topic != "gate" {
			return handler(ctx, tx, e)
		}
		a.Until("the events to be queued", func() bool { return s.taken.Load() >= int64(warmUp+len(events)) })
		return nil
	}
}
