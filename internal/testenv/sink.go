package testenv

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

// Event returns an event as the relay hands it to a sink.
func Event(topic string) *event.Event {
	return &event.Event{
		Topic: topic, Key: "order-1", Type: "OrderCreated", Payload: []byte(`{"item": "tea"}`),
		ID: event.NewID(), Seq: 42, Time: time.Date(2026, 3, 1, 12, 0, 0, 123456000, time.UTC),
	}
}

// Send hands the events to sink as one batch, and returns their outcomes.
func Send(ctx context.Context, sink transport.Sink, events ...*event.Event) []error {
	outcomes := make([]error, len(events))
	for i := range outcomes {
		outcomes[i] = errUnreported
	}
	sink.Send(ctx, transport.Batch{Route: "billing", Epoch: "e1", Events: events, Report: func(i int, err error) { outcomes[i] = err }})
	return outcomes
}

var errUnreported = errors.New("not reported")

// WantOutcome fails the test unless err stands for the outcome and its text holds each of the phrases.
func WantOutcome(t testing.TB, err error, want retry.Outcome, phrases ...string) {
	t.Helper()
	if got, _ := retry.Classify(err); got != want {
		t.Fatalf("the outcome is %v (%v), want %v", got, err, want)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("the error %q lacks %q", err, phrase)
		}
	}
}
