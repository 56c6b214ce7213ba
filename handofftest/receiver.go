package handofftest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/transport"
)

// A ReceiverFixture is a receiver and the means to feed and disturb its source.
// A check that needs a field which is not set is skipped.
type ReceiverFixture struct {
	// Open returns a receiver of a source that starts empty. Each call stands for another process
	// of the same consumer. It is required.
	Open func() transport.Receiver
	// Sink sends to the source. The suite resends what it does not confirm, as a relay does. It is required.
	Sink transport.Sink
	// Topic is one that the source takes. The default is "orders".
	Topic string
	// Foreign sends a message as a sender that knows nothing of Handoff would, and returns once it is confirmed or ctx ends.
	Foreign func(ctx context.Context, payload []byte)
	// Unacknowledged returns how many messages the source would deliver again.
	Unacknowledged func() int
	// Stop takes the source down, and returns the function that brings it back with its data.
	Stop func() (start func())
	// Secrets are the passwords and tokens that the receiver was given.
	Secrets []string
}

// TestReceiver checks that a receiver keeps the contract of [transport.Receiver]. It calls open once in each subtest.
// open closes what it made in t.Cleanup, after which no new goroutine may be left; so do not run
// TestReceiver in parallel with other tests.
func TestReceiver(t *testing.T, open func(t *testing.T) ReceiverFixture) {
	t.Helper()
	for _, check := range []struct {
		name string
		run  func(*receiverRun)
	}{
		{"EventsArriveUnchangedAndAreAcknowledged", (*receiverRun).eventsArriveUnchanged},
		{"NextProcessLeavesNoGap", (*receiverRun).nextProcessLeavesNoGap},
		{"ForeignMessagesKeepTheirIDs", (*receiverRun).foreignMessagesKeepTheirIDs},
		{"ReceiveWaitsForDone", (*receiverRun).receiveWaitsForDone},
		{"OutageEndsReceiveAndLosesNothing", (*receiverRun).outageLosesNothing},
	} {
		t.Run(check.name, func(t *testing.T) {
			forbidLeaks(t)
			fixture := open(t)
			r := &receiverRun{ReceiverFixture: fixture, t: t, relay: sinkRun{
				SinkFixture: SinkFixture{Sink: fixture.Sink, Topic: cmp.Or(fixture.Topic, "orders"), Secrets: fixture.Secrets},
				t:           t, route: "route", epoch: "first",
			}}
			t.Cleanup(r.senders.Wait)
			check.run(r)
		})
	}
}

// A receiverRun plays the relay and the inbox for one check.
type receiverRun struct {
	ReceiverFixture
	t       *testing.T
	relay   sinkRun
	senders sync.WaitGroup
}

// publish sends the events in order, each until it is confirmed, and does not wait for that.
func (r *receiverRun) publish(events ...*transport.Event) {
	ctx := r.t.Context()
	r.senders.Go(func() {
		for _, e := range events {
			for ctx.Err() == nil && r.relay.send(ctx, e)[0] != nil {
				time.Sleep(10 * time.Millisecond)
			}
		}
	})
}

// A reception is one call of Receive by a new receiver.
type reception struct {
	t        *testing.T
	messages chan transport.Message
	cancel   context.CancelFunc
	ended    chan struct{}
	err      error
}

var errGivenBack = errors.New("given back by the test")

func (r *receiverRun) receive() *reception {
	receiver := r.Open()
	r.relay.noSecretIn("Source", receiver.Source())
	ctx, cancel := context.WithCancel(context.Background())
	c := &reception{t: r.t, messages: make(chan transport.Message), cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(c.ended)
		c.err = receiver.Receive(ctx, transport.Intake{Consumer: "suite.consumer", MaxPayload: event.DefaultMaxPayload,
			Take: func(taking context.Context, m transport.Message) error {
				select {
				case c.messages <- m:
					return nil
				case <-taking.Done():
					return taking.Err()
				case <-ctx.Done():
					return errGivenBack
				}
			}})
		r.relay.noSecretIn("the error of Receive", fmt.Sprint(c.err))
	}()
	r.t.Cleanup(c.stop)
	return c
}

func (c *reception) next() transport.Message {
	c.t.Helper()
	select {
	case m := <-c.messages:
		done := m.Done
		var once sync.Once
		m.Done = func(err error) { once.Do(func() { done(err) }) }
		c.t.Cleanup(func() { m.Done(errGivenBack) })
		return m
	case <-c.ended:
		c.t.Fatalf("Receive returned: %v", c.err)
	case <-time.After(sinkPatience):
		c.t.Fatal("no message came")
	}
	return transport.Message{}
}

func (c *reception) wait() {
	c.t.Helper()
	select {
	case <-c.ended:
	case <-time.After(sinkPatience):
		c.t.Fatal("Receive did not return")
	}
}

func (c *reception) stop() {
	c.t.Helper()
	c.cancel()
	c.wait()
}

func (r *receiverRun) wantUnacknowledged(n int) {
	r.t.Helper()
	if r.Unacknowledged != nil && !sinkSoon(func() bool { return r.Unacknowledged() == n }) {
		r.t.Errorf("%d messages are not acknowledged, want %d", r.Unacknowledged(), n)
	}
}

func (r *receiverRun) eventsArriveUnchanged() {
	odd := r.relay.event("주문 1%20\r\n", []byte("\x00\xff binary"))
	odd.ID, odd.Type, odd.Headers = "id.with 100% 점", "주문됨", map[string]string{"x-note": "é\r\n"}
	events := []*transport.Event{odd, r.relay.event("", nil), r.relay.event("large", bytes.Repeat([]byte("x"), event.DefaultMaxPayload))}
	c := r.receive()
	r.publish(events...)
	for _, want := range events {
		m := c.next()
		got := &m.Event
		if got.ID != want.ID || got.Topic != want.Topic || got.Key != want.Key || got.Type != want.Type || got.Seq != want.Seq ||
			!got.Time.Equal(want.Time) || !bytes.Equal(got.Payload, want.Payload) || fmt.Sprint(got.Headers) != fmt.Sprint(want.Headers) {
			r.t.Errorf("got %s %v, want %s %v", summary(*got), got.Headers, summary(*want), want.Headers)
		}
		m.Done(nil)
	}
	r.wantUnacknowledged(0)
}

// nextProcessLeavesNoGap has one process after another commit a little, give a message back and stop.
func (r *receiverRun) nextProcessLeavesNoGap() {
	const keys, each = 3, 8
	for key := range keys {
		events := make([]*transport.Event, each)
		for i := range events {
			events[i] = r.relay.event(fmt.Sprint("key-", key), []byte{byte(i)})
		}
		r.publish(events...)
	}
	next := map[string]int{}
	for applied := 0; applied < keys*each; {
		c := r.receive()
		for goal := applied + 5; applied < keys*each; {
			m := c.next()
			key, n := m.Event.Key, int(m.Event.Payload[0])
			if n > next[key] {
				r.t.Fatalf("event %d of %s came before event %d", n, key, next[key])
			}
			if n == next[key] && applied == goal {
				c.cancel()
				m.Done(errGivenBack)
				break
			}
			if n == next[key] {
				next[key], applied = n+1, applied+1
			}
			m.Done(nil)
		}
		c.stop()
	}
}

func (r *receiverRun) foreignMessagesKeepTheirIDs() {
	if r.Foreign == nil {
		r.t.Skip("the fixture has no Foreign")
	}
	const payload = "\x00not an event"
	r.senders.Go(func() {
		r.Foreign(r.t.Context(), []byte(payload))
		r.Foreign(r.t.Context(), []byte(payload))
	})
	c := r.receive()
	first := c.next()
	c.cancel()
	first.Done(errGivenBack)
	c.stop()
	if e := first.Event; e.ID == "" || e.Topic == "" || string(e.Payload) != payload {
		r.t.Fatalf("got %s with the id %q, want an id, a topic and the payload", summary(e), e.ID)
	}
	r.relay.noSecretIn("the event", fmt.Sprint(first.Event))

	c = r.receive()
	m := c.next()
	if m.Event.ID != first.Event.ID {
		r.t.Fatalf("the message came as %q, and again as %q", first.Event.ID, m.Event.ID)
	}
	// The second message is equal to the first, and must not pass for a repeat.
	for deadline := time.Now().Add(sinkPatience); m.Event.ID == first.Event.ID && time.Now().Before(deadline); m = c.next() {
		m.Done(nil)
	}
	if m.Done(nil); m.Event.ID == first.Event.ID || strings.TrimSpace(m.Event.ID) == "" {
		r.t.Errorf("the second message has the id %q", m.Event.ID)
	}
}

func (r *receiverRun) receiveWaitsForDone() {
	c := r.receive()
	r.publish(r.relay.event("key", nil))
	m := c.next()
	c.cancel()
	select {
	case <-c.ended:
		r.t.Error("Receive returned before its message was done")
	case <-time.After(100 * time.Millisecond):
	}
	r.wantUnacknowledged(1)
	m.Done(nil)
	c.wait()
	r.wantUnacknowledged(0)
}

func (r *receiverRun) outageLosesNothing() {
	if r.Stop == nil {
		r.t.Skip("the fixture has no Stop")
	}
	c := r.receive()
	e := r.relay.event("key", nil)
	r.publish(e)
	m := c.next()
	start := r.Stop()
	m.Done(errGivenBack)
	c.wait()
	down := r.receive()
	if down.wait(); c.err == nil || down.err == nil {
		r.t.Errorf("in an outage Receive returned %v, and then %v", c.err, down.err)
	}
	start()
	if m = r.receive().next(); m.Event.ID != e.ID {
		r.t.Errorf("after the outage came %q, want %q", m.Event.ID, e.ID)
	}
}

// forbidLeaks fails the test if it leaves a goroutine behind.
func forbidLeaks(t *testing.T) {
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() {
		if !sinkSoon(func() bool { return goleak.Find(before) == nil }) {
			goleak.VerifyNone(t, before)
		}
	})
}
