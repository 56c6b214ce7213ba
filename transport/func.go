package transport

import "context"

// Func is a sink that calls a function for each event: up to 64 keys at once, each key in order.
// The function returns nil to confirm, or an error as package retry describes, and honours its context.
type Func func(ctx context.Context, e Event) error

// Send implements [Sink].
func (f Func) Send(ctx context.Context, batch Batch) {
	for i, e := range batch.Events {
		batch.Report(i, f(ctx, *e))
	}
}

// Limits implements [Sink]. A batch is one event, so that a slow call holds up no other key.
func (Func) Limits() Limits { return Limits{Sends: 64} }

// Destination implements [Sink].
func (Func) Destination() string { return "func:" }

// Discard is a sink that confirms every event and sends it nowhere.
// A topic that no route matches ends up dead; route it here to say that this is meant.
var Discard Sink = discard{}

type discard struct{}

func (discard) Send(_ context.Context, batch Batch) {
	for i := range batch.Events {
		batch.Report(i, nil)
	}
}

func (discard) Limits() Limits      { return Limits{Sends: 2, Events: 4096, PerKey: 4096} }
func (discard) Destination() string { return "discard:" }
