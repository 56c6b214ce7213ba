package cloudevents

import (
	"cmp"
	"net/url"
	"strings"

	"github.com/handoff/handoff/internal/event"
)

// A Verbatim is the binding of a protocol whose headers hold any bytes, so that no value is percent-encoded.
type Verbatim struct {
	prefix, specVersion, id, source, eventType, time, sequence, subject, partitionKey string
	// contentType is empty where the message has a property for it.
	contentType string
}

// The verbatim bindings. CloudEvents defines none for Redis.
var (
	Kafka = verbatim("ce_", string(HTTP))
	AMQP  = verbatim("cloudEvents_", "")
	Redis = verbatim(prefix, string(HTTP))
)

func verbatim(own, contentType string) *Verbatim {
	name := func(attribute string) string { return own + attribute[len(prefix):] }
	return &Verbatim{
		own, name(specVersion), name(id), name(source), name(eventType), name(eventTime),
		name(sequence), name(subject), name(partitionKey), contentType,
	}
}

// Sequence is the name of the header that holds an event's number.
func (b *Verbatim) Sequence() string { return b.sequence }

// Reserves reports whether a header of that name would pass for an attribute. An event spells its extensions "ce-".
func (b *Verbatim) Reserves(name string) bool {
	return b.prefix != prefix && hasPrefixFold(name, b.prefix) || strings.EqualFold(name, string(HTTP))
}

// Append adds the attributes of e to headers, and then e's own headers.
func (b *Verbatim) Append(headers []Header, e *event.Event) []Header {
	from, at, seq := format(e, url.PathEscape(e.Topic))
	headers = append(headers,
		Header{b.specVersion, "1.0"}, Header{b.id, e.ID}, Header{b.source, from},
		Header{b.eventType, cmp.Or(e.Type, e.Topic)}, Header{b.time, at}, Header{b.sequence, seq},
	)
	if b.contentType != "" {
		headers = append(headers, Header{b.contentType, event.MediaType(e)})
	}
	if e.Key != "" {
		headers = append(headers, Header{b.subject, e.Key}, Header{b.partitionKey, e.Key})
	}
	for name, value := range e.Headers {
		if isAttribute(name) {
			name = b.prefix + strings.ToLower(name[len(prefix):])
		}
		headers = append(headers, Header{name, value})
	}
	return headers
}

// Read puts one header of a message into e, as [Decode] does.
func (b *Verbatim) Read(e *event.Event, name, value string) {
	if hasPrefixFold(name, b.prefix) {
		name = prefix + name[len(b.prefix):]
	}
	if name = strings.ToLower(name); !setAttribute(e, name, value) {
		addHeader(e, name, value)
	}
}
