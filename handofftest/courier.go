package handofftest

import (
	"context"
	"strconv"
	"testing"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/transport"
)

// A Courier stands in for the relay in a test. It delivers when it is told to, in order and on the test's goroutine,
// and stores nothing: it knows only what it has delivered itself.
type Courier struct {
	t     testing.TB
	read  func() []handoff.Event
	sink  transport.Sink
	done  map[int64]bool
	sends int
}

// NewCourier returns a courier that takes the events of these topics, or of all, to sink. They are patterns, like a route's.
// For an inbox consumer the sink is transport.Func(consumer.Apply).
func NewCourier[Tx any](t testing.TB, box *handoff.Outbox[Tx], sink transport.Sink, topics ...string) *Courier {
	return &Courier{t: t, read: func() []handoff.Event { return readLog(t, box, box.Driver(), topics...) }, sink: sink, done: map[int64]bool{}}
}

// Deliver delivers what is pending, and what that enqueues in turn, and returns it. Delayed events go at once.
// It ends the test if the sink does not confirm an event.
func (c *Courier) Deliver() (delivered []handoff.Event) {
	c.t.Helper()
	const mostRounds = 100
	for range mostRounds {
		before := len(delivered)
		for _, e := range c.read() {
			if !c.done[e.Seq] {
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
