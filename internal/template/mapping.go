package template

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

// Rules are what one broker allows.
type Rules struct {
	// CheckTarget says why nothing can be sent to a target.
	CheckTarget func(target string) error
	// Reserved reports whether a header steers the broker or belongs to the sink.
	Reserved func(name string) bool
	// MaxHeaderName, if set, bounds the name of an event's header.
	MaxHeaderName int
	// EscapeTarget and EscapeHeader may be nil.
	EscapeTarget, EscapeHeader Escape
}

// A Mapping is a [transport.Mapping] that is ready for use.
type Mapping struct {
	rules   Rules
	target  Template
	targets map[string]Template
	headers Headers
}

// Compile checks a mapping against a broker's rules.
func Compile(source transport.Mapping, rules Rules) (m *Mapping, err error) {
	m = &Mapping{rules: rules, targets: map[string]Template{}}
	if m.target, err = m.parseTarget(cmp.Or(source.Target, "{topic}")); err != nil {
		return nil, fmt.Errorf("the target %.64q: %w", source.Target, err)
	}
	for topic, text := range source.Targets {
		if m.targets[topic], err = m.parseTarget(text); err != nil {
			return nil, fmt.Errorf("the target %.64q of the topic %q: %w", text, topic, err)
		}
	}
	m.headers, err = ParseHeaders(source.Headers, rules.Reserved)
	return m, err
}

func (m *Mapping) parseTarget(text string) (Template, error) {
	t, err := Parse(text)
	if err != nil {
		return nil, err
	}
	return t, m.rules.CheckTarget(t.Expand(t.Sample(), nil))
}

// SplitsKeys reports whether events of one topic and key can have different targets.
func (m *Mapping) SplitsKeys() bool {
	return slices.ContainsFunc(append(slices.Collect(maps.Values(m.targets)), m.target),
		func(t Template) bool { return t.Uses(Type, ID, Header) })
}

// Target returns where e goes, or rejects e for its target or its headers.
func (m *Mapping) Target(e *event.Event) (string, error) {
	t, ok := m.targets[e.Topic]
	if !ok {
		t = m.target
	}
	target := t.Expand(e, m.rules.EscapeTarget)
	if err := m.rules.CheckTarget(target); err != nil {
		return "", retry.Reject(fmt.Errorf("cannot send to %.64q: %w; give the topic %q another target", target, err, e.Topic))
	}
	for name := range e.Headers {
		if most := m.rules.MaxHeaderName; most > 0 && len(name) > most {
			return "", retry.Reject(fmt.Errorf("the name of the header %.64q is over the destination's limit of %d bytes", name, most))
		}
	}
	return target, retry.Reject(m.headers.Check(e, m.rules.Reserved))
}

// AppendHeaders adds the route's headers for e.
func (m *Mapping) AppendHeaders(headers []cloudevents.Header, e *event.Event) []cloudevents.Header {
	return m.headers.Append(headers, e, m.rules.EscapeHeader)
}

// Headers are a route's own headers, by name.
type Headers []header

type header struct {
	name  string
	value Template
}

// ParseHeaders reads a route's headers. Its errors quote no value, which may be a secret.
func ParseHeaders(source map[string]string, reserved func(name string) bool) (headers Headers, err error) {
	for _, name := range slices.Sorted(maps.Keys(source)) {
		value := strings.TrimSpace(source[name]) // A value from a file ends in a newline.
		switch {
		case !headerName.MatchString(name):
			// It may be a whole "Name: secret" line.
			return nil, errHeaderName
		case reserved(name) || strings.HasPrefix(strings.ToLower(name), "ce-"):
			return nil, fmt.Errorf("the header %q is set by the sink or steers the destination; remove it from the options", name)
		case strings.ContainsFunc(value, unicode.IsControl):
			return nil, fmt.Errorf("the value of the header %q holds a line break or another control character", name)
		case headers.Has(name):
			return nil, fmt.Errorf("the header %q is given twice; keep one", name)
		}
		h := header{name: name}
		if h.value, err = Parse(value); err != nil {
			return nil, fmt.Errorf("the header %q: %w", name, err)
		}
		headers = append(headers, h)
	}
	return headers, nil
}

var (
	headerName    = regexp.MustCompile(`^[-_.0-9A-Za-z]{1,255}$`)
	errHeaderName = errors.New("a header's name must be 1 to 255 ASCII letters, digits, hyphens, underscores and dots")
)

// Has reports whether the route sets a header, in any letter case.
func (h Headers) Has(name string) bool {
	return slices.ContainsFunc(h, func(own header) bool { return strings.EqualFold(own.name, name) })
}

// Check refuses an event that sets a reserved header, or one of the route's.
func (h Headers) Check(e *event.Event, reserved func(name string) bool) error {
	for name := range e.Headers {
		if reserved(name) || h.Has(name) {
			return fmt.Errorf("an event cannot set the header %.64q, which steers the destination or belongs to the route; rename it", name)
		}
	}
	return nil
}

// Append adds the headers for e.
func (h Headers) Append(headers []cloudevents.Header, e *event.Event, escape Escape) []cloudevents.Header {
	for _, own := range h {
		headers = append(headers, cloudevents.Header{Name: own.name, Value: own.value.Expand(e, escape)})
	}
	return headers
}

// TextLine is the [Escape] for a header in a protocol whose headers are lines of text.
func TextLine(_ Field, value string) string { return cloudevents.EscapeText(value) }

// OneWord is the [Escape] for a target of words between dots. A topic or type may be several words;
// any other value is one, with what would end it or be a wildcard percent-encoded.
func OneWord(field Field, value string) string {
	special := func(r rune) bool {
		return strings.ContainsRune(".*>#%$", r) || unicode.IsSpace(r) || unicode.IsControl(r)
	}
	if field == Topic || field == Type || !strings.ContainsFunc(value, special) {
		return value
	}
	var word []byte
	for _, r := range value {
		if !special(r) {
			word = append(word, string(r)...)
			continue
		}
		for _, c := range []byte(string(r)) {
			word = fmt.Appendf(word, "%%%02X", c)
		}
	}
	return string(word)
}
