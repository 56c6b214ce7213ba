package event

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// Limits, in bytes.
const (
	// MaxName bounds the id, topic, key, type, content type and cause.
	MaxName = 255
	// MaxHeaders bounds the names and values of an event's headers together.
	MaxHeaders = 8 << 10
	// DefaultMaxPayload bounds the payload unless configured otherwise.
	DefaultMaxPayload = 1 << 20
)

// ErrInvalid is wrapped by every error that refuses an event for its own content.
var ErrInvalid = errors.New("invalid event")

// reservedHeaders carry the event's own fields.
var reservedHeaders = []string{
	"content-type", "ce-specversion", "ce-id", "ce-source", "ce-type", "ce-time",
	"ce-subject", "ce-partitionkey", "ce-sequence", "ce-datacontenttype",
}

// Validate reports why e can be neither stored nor sent. The error never quotes a payload or a header's value.
func Validate(e *Event, maxPayload int) error {
	if e.encodeErr != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, e.encodeErr)
	}
	if e.Topic == "" {
		return invalid("the topic is empty")
	}
	for _, field := range [...]struct{ name, value string }{
		{"topic", e.Topic}, {"key", e.Key}, {"type", e.Type}, {"id", e.ID},
		{"content type", e.ContentType}, {"cause", e.Cause},
	} {
		if len(field.value) > MaxName {
			return invalid("the %s has %d bytes, over the limit of %d", field.name, len(field.value), MaxName)
		}
		if !IsText(field.value) {
			return invalid("the %s is not UTF-8 text, or holds a NUL", field.name)
		}
	}
	for i := range len(e.ContentType) {
		if c := e.ContentType[i]; c < ' ' || c > '~' {
			return invalid("the content type %q is not printable ASCII", e.ContentType)
		}
	}
	if len(e.Payload) > maxPayload {
		return TooLarge(len(e.Payload), maxPayload)
	}
	if !e.DeliverAt.IsZero() && (e.DeliverAt.Year() < 1970 || e.DeliverAt.Year() > 9998) {
		return invalid("the delivery time is outside the years 1970 to 9998")
	}
	return validateHeaders(e.Headers)
}

// TooLarge is the error for a payload of size bytes under the given limit.
func TooLarge(size, limit int) error {
	return invalid("the payload has %d bytes, over the limit of %d; send a reference, or raise the payload limit", size, limit)
}

// IsText reports whether every database can keep s in a text column.
func IsText(s string) bool {
	return utf8.ValidString(s) && strings.IndexByte(s, 0) < 0
}

func validateHeaders(headers map[string]string) error {
	if len(headers) == 0 {
		return nil
	}
	size := 0
	seen := make(map[string]bool, len(headers))
	for name, value := range headers {
		if size += len(name) + len(value); size > MaxHeaders {
			return invalid("the headers are over the limit of %d bytes", MaxHeaders)
		}
		lower := strings.ToLower(name)
		switch {
		case name == "" || strings.ContainsFunc(name, outsideToken):
			return invalid("the header name %.64q may hold only ASCII letters, digits, '-', '_' and '.'", name)
		case slices.Contains(reservedHeaders, lower):
			return invalid("the header %q is reserved; set the event's own field", name)
		case seen[lower]:
			return invalid("the header %q is given twice, in different letter case", lower)
		case !utf8.ValidString(value):
			return invalid("the value of the header %q is not UTF-8 text", name)
		}
		seen[lower] = true
	}
	return nil
}

func outsideToken(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_' && r != '.'
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}
