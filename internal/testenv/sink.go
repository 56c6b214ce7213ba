package testenv

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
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

// Run returns n events of one topic and key, numbered from 1.
func Run(topic, key string, n int) []*event.Event {
	events := make([]*event.Event, n)
	for i := range events {
		events[i] = Event(topic)
		events[i].Key, events[i].Seq = key, int64(i+1)
	}
	return events
}

// WantPrefix fails the test unless, of each key's events, those up to some point are confirmed and stored
// in order, and none after it is either. It returns how many are confirmed.
func WantPrefix(t testing.TB, events []*event.Event, outcomes []error, stored []event.Event) (confirmed int) {
	t.Helper()
	want, got, failed, sent := map[string][]string{}, map[string][]string{}, map[string]bool{}, map[string]bool{}
	for i, e := range events {
		switch sent[e.ID] = true; {
		case outcomes[i] != nil:
			failed[e.Key] = true
		case failed[e.Key]:
			t.Errorf("key %q: event %d is confirmed after a failure", e.Key, e.Seq)
		default:
			want[e.Key] = append(want[e.Key], e.ID)
			confirmed++
		}
	}
	for _, e := range stored {
		if sent[e.ID] {
			got[e.Key] = append(got[e.Key], e.ID)
		}
	}
	if !maps.EqualFunc(got, want, slices.Equal) {
		t.Errorf("what is stored is not what was confirmed:\n got %v\nwant %v", got, want)
	}
	return confirmed
}

// Closing returns sink, unless err fails the test, and closes it when the test ends.
func Closing[S io.Closer](t testing.TB, sink S, err error) S {
	t.Helper()
	Require(t, err)
	t.Cleanup(func() { Require(t, sink.Close()) })
	return sink
}

// WithUser puts "user:password" into a URL that has none.
func WithUser(url, login string) string { return strings.Replace(url, "://", "://"+login+"@", 1) }

// Receive runs a receiver until take returns false or the receiver stops, and returns why it stopped.
// take owns each message.
func Receive(ctx context.Context, receiver transport.Receiver, take func(transport.Message) (more bool)) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return receiver.Receive(ctx, transport.Intake{Consumer: "billing", MaxPayload: event.DefaultMaxPayload,
		Take: func(_ context.Context, m transport.Message) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			if !take(m) {
				cancel()
			}
			return nil
		}})
}
