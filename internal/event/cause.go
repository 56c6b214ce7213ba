package event

import (
	"context"
	"iter"
	"sync"
)

type causeKey struct{}

// An origin is a request or consumed event while it is being handled.
type origin struct {
	cause string
	mu    sync.Mutex
	keys  map[[2]string]bool
}

// WithCause returns a context under which enqueued events get this cause.
func WithCause(ctx context.Context, cause string) context.Context {
	return context.WithValue(ctx, causeKey{}, &origin{cause: cause})
}

// Attribute gives e the context's cause unless it has one, and notes its key for [KeysOf].
func Attribute(ctx context.Context, e *Event) {
	o, _ := ctx.Value(causeKey{}).(*origin)
	if o == nil {
		return
	}
	if e.Cause == "" {
		e.Cause = o.cause
	}
	if e.Key == "" {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.keys == nil {
		o.keys = map[[2]string]bool{}
	}
	o.keys[[2]string{e.Topic, e.Key}] = true
}

// KeysOf yields the topic and key of what was enqueued under the context's cause, each pair once.
func KeysOf(ctx context.Context) iter.Seq2[string, string] {
	return func(yield func(topic, key string) bool) {
		o, _ := ctx.Value(causeKey{}).(*origin)
		if o == nil {
			return
		}
		o.mu.Lock()
		defer o.mu.Unlock()
		for pair := range o.keys {
			if !yield(pair[0], pair[1]) {
				return
			}
		}
	}
}
