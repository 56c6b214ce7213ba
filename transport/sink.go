// Package transport is the contract between Handoff and a broker, webhook or function.
package transport

import (
	"context"

	"github.com/handoff/handoff/internal/event"
)

// Event is [github.com/handoff/handoff.Event].
type Event = event.Event

// A Sink takes a route's events to their destination.
//
// A sink reconnects by itself and for ever, and its constructor succeeds while the destination is down.
// Whoever made a sink closes it; the relay does not.
type Sink interface {
	// Send tries each event of the batch once and reports its outcome as soon as it is known. It returns when
	// all are reported, or soon after ctx ends; an event left unreported has failed with the context's error.
	// Send is called concurrently, and neither changes the batch nor uses it after returning.
	Send(ctx context.Context, batch Batch)
	// Limits says how much the sink takes at once.
	Limits() Limits
	// Destination names where events go, without secrets. It is stored with the route and shown in status.
	Destination() string
}

// Limits bound what the relay hands to a sink. Zero means 1.
type Limits struct {
	// Sends is the number of concurrent calls of Send.
	Sends int
	// Events is the number of events in a batch.
	Events int
	// PerKey is the number of events of one topic and key in a batch. A sink may go above 1 only if it
	// stores them in order and stores none after one that it did not confirm.
	PerKey int
}

// A Batch is the work of one call of Send.
type Batch struct {
	// Route is the name of the route that sends.
	Route string
	// Epoch is a short token that differs between routes and changes when a route starts over. A broker
	// that drops duplicates must be given an id that includes it, or it would swallow a wanted repeat.
	Epoch string
	// Events are valid, and have ID, Seq and Time set.
	Events []*Event
	// Report takes the outcome of Events[i], once, from any goroutine: nil when the destination has
	// the event for good, or an error that package retry can classify.
	Report func(i int, err error)
}
