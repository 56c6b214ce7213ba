package relay

import (
	"context"
	"slices"

	"github.com/handoff/handoff/transport"
)

// A SendFunc is the Send of a [transport.Sink], and keeps its contract.
type SendFunc func(ctx context.Context, batch transport.Batch)

// A Middleware returns what a route calls in place of next. It is called once for each configured route.
// A replay sends through its route's sink, so batch.Route can differ from route.
type Middleware func(route string, next SendFunc) SendFunc

type wrapped struct {
	transport.Sink
	send SendFunc
}

func (w wrapped) Send(ctx context.Context, batch transport.Batch) { w.send(ctx, batch) }

func wrap(sink transport.Sink, route string, middleware []Middleware) transport.Sink {
	if sink == nil || len(middleware) == 0 {
		return sink
	}
	send := SendFunc(sink.Send)
	for _, around := range slices.Backward(middleware) {
		send = around(route, send)
	}
	return wrapped{sink, send}
}
