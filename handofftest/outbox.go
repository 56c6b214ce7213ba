package handofftest

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/store"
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

func readLog[Tx any](t testing.TB, box *handoff.Outbox[Tx], conn db.Conn, topics ...string) []handoff.Event {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), sinkPatience)
	defer cancel()
	filter, err := store.Filter(topics)
	if err != nil {
		t.Fatalf("handofftest: %v", err)
	}
	events, err := store.New(box.Driver()).Events(ctx, conn, filter)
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
