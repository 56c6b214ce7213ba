// Package event holds the leaf types that every other package shares.
package event

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"
	"unicode/utf8"
)

// An Event is one fact on its way from a transaction to a destination. Only Topic is required.
type Event struct {
	// Topic is the aggregate type, such as "orders". Routes filter on it.
	Topic string
	// Key is the aggregate id. Events of one topic and key stay in order; keyless ones have no order.
	Key string
	// Type says what happened, such as "OrderCreated".
	Type string
	// Payload is the body. It arrives byte for byte.
	Payload []byte
	// ContentType is the payload's media type. When empty it is taken from the payload:
	// JSON, plain text or bytes.
	ContentType string
	// Headers travel with the event.
	Headers map[string]string
	// ID is what receivers claim. It defaults to a random UUID.
	ID string
	// DeliverAt holds the event back until this time on the database's clock.
	// A delayed event is outside its key's order.
	DeliverAt time.Time
	// DedupeKey makes Enqueue safe to repeat. Within a topic, another event with this key adds nothing
	// if it is the same, and is a conflict if not. The key does not travel with the event.
	DedupeKey string

	// Seq is the event's number in the log. Enqueue ignores it.
	Seq int64
	// Time is when the event was enqueued or, if it was delayed, came due, on the database's clock. Enqueue ignores it.
	Time time.Time
	// Cause names the request or consumed event that led to this one.
	Cause string

	// encodeErr lets JSON return a single value; Validate reports it.
	encodeErr error
}

// JSON returns an event whose payload is value, encoded as JSON.
func JSON(topic, key, eventType string, value any) Event {
	e := Event{Topic: topic, Key: key, Type: eventType, ContentType: "application/json"}
	if e.Payload, e.encodeErr = json.Marshal(value); e.encodeErr != nil {
		e.encodeErr = fmt.Errorf("the payload cannot be encoded as JSON: %w", e.encodeErr)
	}
	return e
}

// MediaType returns e.ContentType, or the type that the payload shows when none was given.
func MediaType(e *Event) string {
	switch {
	case e.ContentType != "":
		return e.ContentType
	case json.Valid(e.Payload):
		return "application/json"
	case utf8.Valid(e.Payload):
		return "text/plain; charset=utf-8"
	default:
		return "application/octet-stream"
	}
}

// Size estimates the memory that e holds, for bounding buffers in bytes.
func Size(e *Event) int {
	const perHeader = 48
	n := len(e.ID) + len(e.Topic) + len(e.Key) + len(e.Type) + len(e.Payload)
	for name, value := range e.Headers {
		n += len(name) + len(value) + perHeader
	}
	return n
}

// NewID returns a random (version 4) UUID.
func NewID() string {
	var raw [16]byte
	_, _ = rand.Read(raw[:]) // Documented never to fail.
	raw[6] = raw[6]&0x0f | 0x40
	raw[8] = raw[8]&0x3f | 0x80
	h := hex.EncodeToString(raw[:])
	return h[:8] + "-" + h[8:12] + "-" + h[12:16] + "-" + h[16:20] + "-" + h[20:]
}

// EncodeError returns why [JSON] could not make e's payload, or nil.
func EncodeError(e *Event) error { return e.encodeErr }
