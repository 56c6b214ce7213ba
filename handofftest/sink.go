// Package handofftest helps to test applications that use Handoff, and sinks written for it.
package handofftest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/transport"
)

// sinkPatience bounds every wait of the suite. It is long because the suite must pass on a loaded machine.
const sinkPatience = 2 * time.Minute

// A SinkFixture is a sink and the means to watch and disturb its destination.
// A check that needs a field which is not set is skipped.
type SinkFixture struct {
	// Sink sends to a destination that is empty and running, and takes payloads of 1 MiB. It is required.
	Sink transport.Sink
	// Received returns all that the destination has stored, oldest first, as a consumer would read it.
	// Header names may be in any letter case. It is required.
	Received func() []transport.Event
	// Topic is one that the destination takes. The default is "orders".
	Topic string
	// Stop takes the destination down, and returns the function that brings it back with its data.
	Stop func() (start func())
	// Hang makes the destination answer nothing, and returns the function that ends this.
	Hang func() (resume func())
	// Oversize is a size of payload, in bytes, that the destination refuses.
	Oversize int
	// Secrets are the passwords and tokens that the sink was given.
	Secrets []string
}

// TestSink checks that a sink keeps the contract of [transport.Sink]. It calls open once in each subtest.
// open closes what it made in t.Cleanup, after which no new goroutine may be left; so do not run
// TestSink in parallel with other tests.
func TestSink(t *testing.T, open func(t *testing.T) SinkFixture) {
	t.Helper()
	for _, check := range []struct {
		name string
		run  func(*sinkRun)
	}{
		{"EventsArriveUnchanged", (*sinkRun).eventsArriveUnchanged},
		{"KeysStayInOrder", (*sinkRun).keysStayInOrder},
		{"NewEpochIsNotSwallowed", (*sinkRun).newEpochIsNotSwallowed},
		{"OversizeIsRejectedAlone", (*sinkRun).oversizeIsRejectedAlone},
		{"OutageSpendsNoAttemptAndEnds", (*sinkRun).outageSpendsNoAttemptAndEnds},
		{"CancellationEndsAHungSend", (*sinkRun).cancellationEndsAHungSend},
	} {
		t.Run(check.name, func(t *testing.T) {
			before := goleak.IgnoreCurrent()
			t.Cleanup(func() {
				if !sinkSoon(func() bool { return goleak.Find(before) == nil }) {
					goleak.VerifyNone(t, before)
				}
			})
			r := &sinkRun{SinkFixture: open(t), t: t, route: "route", epoch: "first"}
			r.Topic = cmp.Or(r.Topic, "orders")
			if r.Sink.Destination() == "" {
				t.Error("Destination is empty")
			}
			r.noSecretIn("Destination", r.Sink.Destination())
			check.run(r)
		})
	}
}

// A sinkRun plays the relay for one check.
type sinkRun struct {
	SinkFixture
	t            *testing.T
	route, epoch string
	seq          int64
}

func (r *sinkRun) event(key string, payload []byte) *transport.Event {
	r.seq++
	return &transport.Event{
		Topic: r.Topic, Key: key, Type: "Tested", Payload: payload,
		ID: event.NewID(), Seq: r.seq, Time: time.Now().Truncate(time.Microsecond),
	}
}

// spread returns a full batch with one event for each key.
func (r *sinkRun) spread(payload []byte, most int) []*transport.Event {
	events := make([]*transport.Event, min(max(r.Sink.Limits().Events, 1), most))
	for i := range events {
		events[i] = r.event(fmt.Sprint("key-", r.seq), payload)
	}
	return events
}

// send makes one call of Send, checks how it reports, and returns the outcomes.
func (r *sinkRun) send(ctx context.Context, events ...*transport.Event) []error {
	ctx, cancel := context.WithTimeout(ctx, sinkPatience)
	defer cancel()
	var mu sync.Mutex
	outcomes, reported, returned := make([]error, len(events)), make([]bool, len(events)), false
	r.Sink.Send(ctx, transport.Batch{Route: r.route, Epoch: r.epoch, Events: events, Report: func(i int, err error) {
		mu.Lock()
		defer mu.Unlock()
		if returned || reported[i] {
			r.t.Errorf("event %d was reported twice, or after Send had returned", i)
			return
		}
		outcomes[i], reported[i] = err, true
		if err != nil {
			r.noSecretIn("an error", err.Error())
		}
	}})
	mu.Lock()
	defer mu.Unlock()
	returned = true
	for i := range events {
		if reported[i] {
			continue
		}
		if outcomes[i] = ctx.Err(); outcomes[i] == nil {
			outcomes[i] = errors.New("not reported")
			r.t.Errorf("Send returned without reporting event %d, though its context had not ended", i)
		}
	}
	return outcomes
}

// sendAll sends the events in order, in batches as large as the sink allows. It takes one event for each key.
func (r *sinkRun) sendAll(events ...*transport.Event) (outcomes []error) {
	for batch := range slices.Chunk(events, max(r.Sink.Limits().Events, 1)) {
		outcomes = append(outcomes, r.send(r.t.Context(), batch...)...)
	}
	return outcomes
}

func (r *sinkRun) confirm(events ...*transport.Event) {
	r.t.Helper()
	if err := errors.Join(r.sendAll(events...)...); err != nil {
		r.t.Errorf("not confirmed: %v", err)
	}
}

// copies returns how often the destination has stored e.
func (r *sinkRun) copies(e *transport.Event) (n int) {
	for _, got := range r.Received() {
		if got.ID == e.ID {
			n++
		}
	}
	return n
}

func (r *sinkRun) noSecretIn(what, text string) {
	for i, secret := range r.Secrets {
		if strings.Contains(text, secret) {
			r.t.Errorf("%s holds secret %d: %s", what, i, text)
		}
	}
}

func sinkSoon(condition func() bool) bool {
	for deadline := time.Now().Add(sinkPatience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if condition() {
			return true
		}
	}
	return false
}
