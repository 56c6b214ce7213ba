package relay

import (
	"context"
	"strings"
	"testing"

	"github.com/handoff/handoff/transport"
)

func TestMiddlewareRunsInOrderAndKeepsTheLimits(t *testing.T) {
	var steps []string
	noting := func(name string) Middleware {
		return func(route string, next SendFunc) SendFunc {
			return func(ctx context.Context, batch transport.Batch) {
				steps = append(steps, name+" "+route)
				next(ctx, batch)
			}
		}
	}
	sink := wrap(transport.Discard, "bus", []Middleware{noting("outer"), noting("inner")})
	sink.Send(t.Context(), transport.Batch{Events: []*transport.Event{{}}, Report: func(int, error) { steps = append(steps, "sent") }})
	if got := strings.Join(steps, ", "); got != "outer bus, inner bus, sent" {
		t.Errorf("got %q", got)
	}
	if sink.Limits() != transport.Discard.Limits() {
		t.Error("the wrapper hides the sink's limits")
	}
	if wrap(transport.Discard, "bus", nil) != transport.Discard || wrap(nil, "bus", []Middleware{noting("unused")}) != nil {
		t.Error("a sink without middleware, or a missing one, was wrapped")
	}
}
