package store

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/lanes"
)

// payloadSize is the size of a row's payload, which is known without reading it.
const payloadSize = `(coalesce(octet_length(payload), 0) + coalesce(octet_length(payload_bytes), 0))`

// A content receives contentColumns. Anything may have been inserted with plain SQL.
type content struct {
	id, topic, key, eventType, contentType, cause, headers, text, binary sql.RawBytes
}

func (c *content) dest() []any {
	return []any{&c.id, &c.topic, &c.key, &c.eventType, &c.contentType, &c.cause, &c.headers, &c.text, &c.binary}
}

// selectContent is contentColumns, with the payload left out if it has more than most bytes or is not wanted.
func selectContent(most int64, wanted fragment) fragment {
	return splice(`event_id, topic, event_key, event_type, content_type, cause, headers,
		CASE WHEN octet_length(payload) <= ? AND ? THEN payload END, CASE WHEN octet_length(payload_bytes) <= ? AND ? THEN payload_bytes END`,
		most, wanted, most, wanted)
}

// errErased is for a copy that was parked in the middle of an erasure.
var errErased = errors.New("the event was erased, so it cannot be sent; skip it")

// itemOverhead is about what an item costs beside its event's bytes.
const itemOverhead = 400

// item copies the scanned row, whose payload has size bytes but may have been left out.
func (c *content) item(seq, createdAt, size int64, maxPayload int) *lanes.Item {
	item := &lanes.Item{}
	e := &item.Event
	e.Seq, e.Time = seq, timeOf(createdAt)
	// One allocation for all the names.
	joined := append(append(append(make([]byte, 0, 256), c.id...), c.topic...), c.key...)
	names := string(append(append(append(joined, c.eventType...), c.contentType...), c.cause...))
	next := func(column sql.RawBytes) (name string) {
		name, names = names[:len(column)], names[len(column):]
		return name
	}
	e.ID, e.Topic, e.Key = next(c.id), next(c.topic), next(c.key)
	e.Type, e.ContentType, e.Cause = next(c.eventType), next(c.contentType), next(c.cause)
	if len(c.headers) > 0 {
		e.Headers, item.Invalid = parseHeaders(c.headers)
	}
	item.Size = event.Size(e) + itemOverhead
	switch {
	case size > int64(maxPayload):
		item.Invalid = event.TooLarge(int(size), maxPayload)
		return item
	case item.Invalid != nil:
	case c.erased(size):
		item.Invalid = errErased
	case e.ID == "":
		item.Invalid = fmt.Errorf("%w: the id is empty", event.ErrInvalid)
	default:
		item.Invalid = event.Validate(e, maxPayload)
	}
	item.Size += int(size)
	c.copyPayload(item)
	return item
}

func (c *content) copyPayload(item *lanes.Item) {
	if len(c.text) > 0 && len(c.binary) > 0 {
		item.Invalid = fmt.Errorf("%w: both payload and payload_bytes are set", event.ErrInvalid)
	}
	payload := c.text
	if len(c.binary) > 0 {
		payload = c.binary
	}
	if len(payload) > 0 {
		item.Payload = make([]byte, len(payload))
		copy(item.Payload, payload)
	}
}

// parseHeaders reads a JSON object. Numbers and booleans become their text, and null leaves a header out.
func parseHeaders(encoded []byte) (map[string]string, error) {
	var values map[string]json.RawMessage
	if json.Unmarshal(encoded, &values) != nil {
		return nil, fmt.Errorf("%w: the headers are not a JSON object", event.ErrInvalid)
	}
	headers := make(map[string]string, len(values))
	for name, value := range values {
		switch value[0] {
		case 'n':
		case '{', '[':
			return nil, fmt.Errorf("%w: the header %.64q is not a string, number or boolean", event.ErrInvalid, name)
		case '"':
			var text string
			_ = json.Unmarshal(value, &text) // Parsed as a string above.
			headers[name] = text
		default:
			headers[name] = string(value)
		}
	}
	return headers, nil
}
