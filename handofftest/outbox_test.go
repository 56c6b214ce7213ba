package handofftest_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/handofftest"
	"github.com/handoff/handoff/inbox"
	"github.com/handoff/handoff/internal/testapp"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/transport"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// failing is a test that is meant to fail.
type failing struct {
	testing.TB
	message string
}

func (f *failing) Fatalf(format string, args ...any) {
	f.message = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func wantFailure(t testing.TB, phrase string, test func(t testing.TB)) {
	t.Helper()
	f := &failing{TB: t}
	var running sync.WaitGroup
	running.Go(func() { test(f) })
	if running.Wait(); !strings.Contains(f.message, phrase) {
		t.Errorf("the test failed with %q, want %q", f.message, phrase)
	}
}

func TestRequireEnqueued(t *testing.T) {
	testapp.OnEachDriver(t, func(a *testapp.App) {
		later := time.Date(2090, 1, 1, 0, 0, 0, 0, time.UTC)
		tx := a.Begin()
		a.Must(a.Box.Enqueue(a.Context(), tx,
			handoff.Event{Topic: "orders", Key: "1", Type: "Placed", Payload: []byte(`{"n": 9007199254740993, "item": "tea"}`), Headers: map[string]string{"a": "b"}},
			handoff.Event{Topic: "orders", Key: "2", Payload: []byte{0xff}, DeliverAt: later}))
		if inside, outside := handofftest.EnqueuedIn(a, a.Box, tx), handofftest.Enqueued(a, a.Box); len(inside) != 2 || len(outside) != 0 {
			a.Errorf("before the commit: %d events inside, %d outside", len(inside), len(outside))
		}
		a.Must(tx.Commit(a.Context()))
		order := func(n int64) handoff.Event {
			return handoff.JSON("orders", "1", "Placed", map[string]any{"item": "tea", "n": n})
		}
		handofftest.RequireEnqueued(a, a.Box, order(9007199254740993))
		if e := handofftest.RequireEnqueued(a, a.Box, handoff.Event{Payload: []byte{0xff}}); !e.DeliverAt.Equal(later) {
			a.Errorf("DeliverAt is %v", e.DeliverAt)
		}
		for phrase, want := range map[string]handoff.Event{
			"0 events": order(9007199254740992), "2 events": {Topic: "orders"}, `type "Placed"`: {Headers: map[string]string{"a": "c"}},
			"cannot be encoded": handoff.JSON("orders", "1", "Placed", make(chan int)),
		} {
			wantFailure(a, phrase, func(t testing.TB) { handofftest.RequireEnqueued(t, a.Box, want) })
		}
	})
}

func TestCourierShowsWhetherAConsumerIsIdempotent(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		enqueue := func(payload string) {
			tx := a.Begin()
			a.Must(cmp.Or(a.Box.Enqueue(a.Context(), tx, handoff.Event{Topic: "orders", Payload: []byte(payload)}), tx.Commit(a.Context())))
		}
		consumer, err := inbox.New(a.Box, "billing", func(ctx context.Context, tx db.Tx, e handoff.Event) error {
			if string(e.Payload) == "a1" {
				a.Must(a.Box.Enqueue(ctx, tx, handoff.Event{Topic: "invoices", Payload: []byte("a2")}))
			}
			return testapp.Effect(ctx, tx, string(e.Payload))
		})
		a.Must(err)
		courier := handofftest.NewCourier(a, a.Box, transport.Func(consumer.Apply))
		enqueue("a1")
		if first, second := courier.DeliverTwice(), courier.Deliver(); len(first) != 2 || len(second) != 0 {
			a.Errorf("delivered %d, then %d", len(first), len(second))
		}
		a.WantEffects("a1 a2")

		handofftest.NewCourier(a, a.Box, transport.Func(func(ctx context.Context, _ handoff.Event) error {
			return testapp.Effect(ctx, a.Pool, "naive")
		}), "invoice*").DeliverTwice()
		a.WantEffects("a1 a2 naive naive")

		for phrase, sink := range map[string]transport.Func{
			"out of tea":       func(context.Context, handoff.Event) error { return errors.New("out of tea") },
			"after 100 rounds": func(context.Context, handoff.Event) error { enqueue("again"); return nil },
		} {
			wantFailure(a, phrase, func(t testing.TB) { handofftest.NewCourier(t, a.Box, sink, "orders").Deliver() })
		}
	})
}
