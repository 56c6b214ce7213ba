// Package template fills a route's templates with an event's fields.
package template

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/handoff/handoff/internal/event"
)

// A Field is a part of an event that a placeholder stands for.
type Field int

// The fields.
const (
	literal Field = iota
	Topic
	Key
	Type
	ID
	Header
)

var fields = map[string]Field{"topic": Topic, "key": Key, "type": Type, "id": ID}

type part struct {
	field Field
	// text is the literal, or the header's name.
	text string
}

// A Template is text with placeholders.
type Template []part

var token = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}|[{}]|[^{}]+`)

// errSyntax quotes nothing, since a header's template may be a secret.
var errSyntax = errors.New("the placeholders are {topic}, {key}, {type}, {id} and {header.NAME}; write {{ and }} for braces")

// Parse reads a template.
func Parse(text string) (t Template, err error) {
	for _, piece := range token.FindAllString(text, -1) {
		name := strings.ToLower(strings.Trim(piece, "{} "))
		header, isHeader := strings.CutPrefix(name, "header.")
		switch {
		case piece == "{{" || piece == "}}":
			t = append(t, part{literal, piece[:1]})
		case !strings.ContainsAny(piece, "{}"):
			t = append(t, part{literal, piece})
		case isHeader && header != "":
			t = append(t, part{Header, header})
		case fields[name] != literal:
			t = append(t, part{field: fields[name]})
		default:
			return nil, errSyntax
		}
	}
	return t, nil
}

// Uses reports whether the template has a placeholder for one of the fields.
func (t Template) Uses(fields ...Field) bool {
	return slices.ContainsFunc(t, func(p part) bool { return slices.Contains(fields, p.field) })
}

// IsLiteral reports whether the template has no placeholder.
func (t Template) IsLiteral() bool { return !t.Uses(Topic, Key, Type, ID, Header) }

// An Escape keeps a field's value from meaning more than text where it is put.
type Escape func(field Field, value string) string

// Expand fills in e's fields. A value is never read as a template. escape may be nil.
func (t Template) Expand(e *event.Event, escape Escape) string {
	if len(t) == 1 {
		return t[0].expand(e, escape)
	}
	var scratch [128]byte
	text := scratch[:0]
	for _, p := range t {
		text = append(text, p.expand(e, escape)...)
	}
	return string(text)
}

func (p part) expand(e *event.Event, escape Escape) (value string) {
	switch p.field {
	case literal:
		return p.text
	case Topic:
		value = e.Topic
	case Key:
		value = e.Key
	case Type:
		value = cmp.Or(e.Type, e.Topic)
	case ID:
		value = e.ID
	case Header:
		for name, text := range e.Headers {
			if strings.EqualFold(name, p.text) {
				value = text
			}
		}
	}
	if escape == nil {
		return value
	}
	return escape(p.field, value)
}

// Sample is an event with a harmless value in each field that t uses, for checking the text around them.
func (t Template) Sample() *event.Event {
	e := &event.Event{Topic: "topic", Key: "key", Type: "type", ID: "id", Headers: map[string]string{}}
	for _, p := range t {
		if p.field == Header {
			e.Headers[p.text] = "header"
		}
	}
	return e
}
