package handofftest_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/handoff/handoff/handofftest"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

func TestFuncPassesTheSinkSuite(t *testing.T) {
	handofftest.TestSink(t, func(*testing.T) handofftest.SinkFixture {
		const oversize = 2 << 20
		var (
			mu         sync.Mutex
			received   []transport.Event
			down, hung atomic.Bool
		)
		toggle := func(state *atomic.Bool) func() func() {
			return func() func() {
				state.Store(true)
				return func() { state.Store(false) }
			}
		}
		return handofftest.SinkFixture{
			Sink: transport.Func(func(ctx context.Context, e transport.Event) error {
				switch {
				case down.Load():
					return retry.Unreachable(errors.New("down"))
				case hung.Load():
					<-ctx.Done()
					return ctx.Err()
				case len(e.Payload) >= oversize:
					return retry.Reject(errors.New("too large"))
				}
				mu.Lock()
				defer mu.Unlock()
				received = append(received, e)
				return nil
			}),
			Received: func() []transport.Event {
				mu.Lock()
				defer mu.Unlock()
				return slices.Clone(received)
			},
			Stop: toggle(&down), Hang: toggle(&hung), Oversize: oversize,
		}
	})
}
