package handofftest

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/transport"
)

// Enqueued returns the committed events of the outbox, oldest first, whether or not they are delivered.
func Enqueued[Tx any](t testing.TB, box *handoff.Outbox[Tx]) []handoff.Event {
	t.Helper()
	return readLog(t, box, box.Driver())
}

// EnqueuedIn is [Enqueued] as tx sees it, for tests that roll back.
func EnqueuedIn[Tx any](t testing.TB, box *handoff.Outbox[Tx], tx Tx) []handoff.Event {
	t.Helper()
	return readLog(t, box, box.Driver().Conn(tx))
}

func readLog[Tx any](t testing.TB, box *handoff.Outbox[Tx], conn db.Conn) []handoff.Event {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), sinkPatience)
	defer cancel()
	events, err := store.New(box.Driver()).Events(ctx, conn)
	if err != nil {
		t.Fatalf("handofftest: reading the events: %v", err)
	}
	return events
}

// RequireEnqueued ends the test unless exactly one committed event is like want, and returns that event.
// It compares those of want's Topic, Key, Type, ID, ContentType, Cause, Headers and Payload that are set.
// JSON payloads are compared as values.
func RequireEnqueued[Tx any](t testing.TB, box *handoff.Outbox[Tx], want handoff.Event) handoff.Event {
	t.Helper()
	if err := event.EncodeError(&want); err != nil {
		t.Fatalf("handofftest: the wanted event: %v", err)
	}
	var (
		alike []handoff.Event
		all   strings.Builder
	)
	for _, e := range Enqueued(t, box) {
		if fmt.Fprintf(&all, "\n\t%s", summary(e)); isLike(e, want) {
			alike = append(alike, e)
		}
	}
	if len(alike) != 1 {
		t.Fatalf("%d events are like %s, want 1; enqueued:%s", len(alike), summary(want), all.String())
	}
	return alike[0]
}

func summary(e handoff.Event) string {
	return fmt.Sprintf("{topic %q, key %q, type %q, payload %#.200q}", e.Topic, e.Key, e.Type, e.Payload)
}

func isLike(got, want handoff.Event) bool {
	for _, pair := range [][2]string{
		{got.Topic, want.Topic}, {got.Key, want.Key}, {got.Type, want.Type}, {got.ID, want.ID},
		{event.MediaType(&got), want.ContentType}, {got.Cause, want.Cause},
	} {
		if pair[1] != "" && pair[0] != pair[1] {
			return false
		}
	}
	for name, value := range want.Headers {
		if found, ok := got.Headers[name]; !ok || found != value {
			return false
		}
	}
	return want.Payload == nil || bytes.Equal(got.Payload, want.Payload) ||
		json.Valid(got.Payload) && json.Valid(want.Payload) && reflect.DeepEqual(jsonValue(got.Payload), jsonValue(want.Payload))
}

// jsonValue keeps numbers as text, since large ids can be equal as floats.
func jsonValue(valid []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(valid))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return value
}

// A Courier stands in for the relay in a test. It delivers when it is told to, in order and on the test's goroutine,
// and stores nothing: it knows only what it has delivered itself.
type Courier struct {
	t      testing.TB
	read   func() []handoff.Event
	sink   transport.Sink
	topics []string
	done   map[int64]bool
	sends  int
}

// NewCourier returns a courier that takes the events of these topics, or of all, to sink.
// For an inbox consumer the sink is transport.Func(consumer.Apply).
func NewCourier[Tx any](t testing.TB, box *handoff.Outbox[Tx], sink transport.Sink, topics ...string) *Courier {
	return &Courier{t: t, read: func() []handoff.Event { return Enqueued(t, box) }, sink: sink, topics: topics, done: map[int64]bool{}}
}

// Deliver delivers what is pending, and what that enqueues in turn, and returns it. Delayed events go at once.
// It ends the test if the sink does not confirm an event.
func (c *Courier) Deliver() (delivered []handoff.Event) {
	c.t.Helper()
	const mostRounds = 100
	for range mostRounds {
		before := len(delivered)
		for _, e := range c.read() {
			if !c.done[e.Seq] && (len(c.topics) == 0 || slices.Contains(c.topics, e.Topic)) {
				c.send(e)
				c.done[e.Seq], delivered = true, append(delivered, e)
			}
		}
		if len(delivered) == before {
			return delivered
		}
	}
	c.t.Fatalf("handofftest: deliveries still enqueue events after %d rounds; give the courier only the topics that the sink takes", mostRounds)
	return nil
}

// DeliverTwice is Deliver, and then delivers the same events again, as a relay does after a crash.
func (c *Courier) DeliverTwice() []handoff.Event {
	c.t.Helper()
	delivered := c.Deliver()
	for _, e := range delivered {
		c.send(e)
	}
	return delivered
}

func (c *Courier) send(e handoff.Event) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.t.Context()), sinkPatience)
	defer cancel()
	c.sends++
	outcome := make(chan error, 1)
	// A new epoch each time, or a broker would drop the repeat before the consumer sees it.
	c.sink.Send(ctx, transport.Batch{
		Route: "handofftest", Epoch: strconv.Itoa(c.sends), Events: []*transport.Event{&e}, Report: func(_ int, err error) { outcome <- err },
	})
	select {
	case err := <-outcome:
		if err != nil {
			c.t.Fatalf("handofftest: delivering %s: %v", summary(e), err)
		}
	default:
		c.t.Fatalf("handofftest: delivering %s: the sink gave no outcome", summary(e))
	}
}
