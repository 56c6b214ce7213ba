// Package cloudevents turns an event into the headers of CloudEvents 1.0 in binary mode, and back.
package cloudevents

import (
	"cmp"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/handoff/handoff/internal/event"
)

const (
	prefix       = "ce-"
	specVersion  = "ce-specversion"
	id           = "ce-id"
	source       = "ce-source"
	eventType    = "ce-type"
	eventTime    = "ce-time"
	subject      = "ce-subject"
	partitionKey = "ce-partitionkey"
	sequence     = "ce-sequence"

	// zeros pad a sequence to the digits of the largest int64, because CloudEvents compares it as text.
	zeros = "0000000000000000000"
)

// A Binding is a protocol's name for the content type, the one attribute on which protocols differ.
type Binding string

// The bindings.
const (
	HTTP Binding = "content-type"
	NATS Binding = "ce-datacontenttype"
)

// A Header is one name and value. From a [Binding], both are printable ASCII.
type Header struct{ Name, Value string }

// Append adds the attributes of e to headers, and then e's own headers.
func (b Binding) Append(headers []Header, e *event.Event) []Header {
	from, at, seq := format(e, Escape(url.PathEscape(e.Topic)))
	mediaType := event.MediaType(e)
	if b != HTTP {
		mediaType = EscapeText(mediaType)
	}
	headers = append(headers,
		Header{specVersion, "1.0"},
		Header{id, Escape(e.ID)},
		Header{source, from},
		Header{eventType, Escape(cmp.Or(e.Type, e.Topic))},
		Header{eventTime, at},
		Header{sequence, seq},
		Header{string(b), mediaType},
	)
	if e.Key != "" {
		key := Escape(e.Key)
		headers = append(headers, Header{subject, key}, Header{partitionKey, key})
	}
	for name, value := range e.Headers {
		if !isTraceContext(name) || !isPlain(value) {
			value = escape(value, !isAttribute(name))
		}
		headers = append(headers, Header{name, value})
	}
	return headers
}

// format returns the source, time and sequence, which share one allocation.
func format(e *event.Event, escapedTopic string) (from, at, seq string) {
	var scratch [128]byte
	text := append(append(scratch[:0], '/'), escapedTopic...)
	sourceEnd := len(text)
	text = e.Time.UTC().AppendFormat(text, time.RFC3339Nano)
	timeEnd := len(text)
	var digits [len(zeros)]byte
	number := strconv.AppendInt(digits[:0], max(e.Seq, 0), 10)
	all := string(append(append(text, zeros[len(number):]...), number...))
	return all[:sourceEnd], all[sourceEnd:timeEnd], all[timeEnd:]
}

func isAttribute(name string) bool { return hasPrefixFold(name, prefix) }

// isTraceContext reports whether a header is one of W3C's that may hold a '%', which their readers expect unchanged.
func isTraceContext(name string) bool {
	return strings.EqualFold(name, "tracestate") || strings.EqualFold(name, "baggage")
}

func isPlain(value string) bool {
	return !strings.ContainsFunc(value, func(c rune) bool { return c < ' ' || c > '~' })
}

func hasPrefixFold(name, prefix string) bool {
	return len(name) >= len(prefix) && strings.EqualFold(name[:len(prefix)], prefix)
}

// Decode returns the event that a message stands for, and whether the message is a binary-mode CloudEvent.
// It takes an http.Header or a nats.Header, in any letter case, and reads the first value of each name.
//
// The event's Headers are those that are no attribute of its own, under lower-case names, except where
// drop, given that name, says that the header belongs to the transport. drop may be nil.
//
// Nothing in a message is an error. What it lacks stays zero, for the receiver to fill in, and the receiver
// validates the result. Values are percent-decoded only in a CloudEvent. A source that is not of the form
// "/topic" is the topic as it stands.
func Decode(headers map[string][]string, payload []byte, drop func(name string) bool) (e event.Event, isCloudEvent bool) {
	for name := range headers {
		isCloudEvent = isCloudEvent || strings.EqualFold(name, specVersion)
	}
	e.Payload = payload
	for name, values := range headers {
		if len(values) == 0 {
			continue
		}
		name, value := strings.ToLower(name), values[0]
		if isCloudEvent && isAttribute(name) {
			value = unquote(value)
		}
		if isCloudEvent && name != string(HTTP) && !isTraceContext(name) {
			value = Unescape(value)
		}
		if setAttribute(&e, name, value) || drop != nil && drop(name) {
			continue
		}
		addHeader(&e, name, value)
	}
	return e, isCloudEvent
}

func addHeader(e *event.Event, name, value string) {
	if e.Headers == nil {
		e.Headers = map[string]string{}
	}
	e.Headers[name] = value
}

func setAttribute(e *event.Event, name, value string) bool {
	switch name {
	case specVersion:
	case id:
		e.ID = value
	case source:
		e.Topic = value
		if topic, ok := strings.CutPrefix(value, "/"); ok && topic != "" && !strings.Contains(topic, "/") {
			e.Topic = Unescape(topic)
		}
	case eventType:
		e.Type = value
	case eventTime:
		e.Time, _ = time.Parse(time.RFC3339Nano, value)
	case sequence:
		if seq, err := strconv.ParseInt(value, 10, 64); err == nil {
			e.Seq = max(seq, 0)
		}
	case partitionKey:
		e.Key = cmp.Or(value, e.Key)
	case subject:
		e.Key = cmp.Or(e.Key, value)
	case string(NATS):
		e.ContentType = cmp.Or(value, e.ContentType)
	case string(HTTP):
		e.ContentType = cmp.Or(e.ContentType, value)
	default:
		return false
	}
	return true
}
