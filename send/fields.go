package send

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/theory/jsonpath"
)

const formType = "application/x-www-form-urlencoded"

func withoutBOM(data []byte) []byte { return bytes.TrimPrefix(data, []byte("\ufeff")) }

func guessType(body []byte) string {
	if start := bytes.TrimSpace(withoutBOM(body)); bytes.HasPrefix(start, []byte("{")) || bytes.HasPrefix(start, []byte("[")) {
		return "application/json"
	}
	return formType
}

var jsonType = regexp.MustCompile(`(?i)^[^;]*[/+]json\s*(;|$)`)

func isHTML(data []byte) bool {
	return strings.HasPrefix(http.DetectContentType(withoutBOM(data)), "text/html")
}

// parseJSON keeps numbers as they are written. Its errors continue a sentence.
func parseJSON(data []byte) (value any, err error) {
	data = withoutBOM(data)
	if isHTML(data) {
		return nil, errors.New("is an HTML page where JSON was expected")
	}
	if !utf8.Valid(data) {
		return nil, errors.New("is not in UTF-8, as JSON must be")
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage))); ok {
		return nil, fmt.Errorf("is not valid JSON: line %d: %w", 1+bytes.Count(data[:syntax.Offset], []byte("\n")), syntax)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err = decoder.Decode(&value)
	return value, err
}

// parseBody returns the fields of a JSON or form body, and nil for any other.
func parseBody(contentType string, body []byte) (any, error) {
	switch {
	case len(body) == 0:
	case jsonType.MatchString(contentType):
		value, err := parseJSON(body)
		if err != nil {
			return nil, fmt.Errorf("the body %w", err)
		}
		return value, nil
	case strings.HasPrefix(contentType, formType):
		if isHTML(body) {
			return nil, errors.New("the body is an HTML page where JSON or a form was expected; if that is meant, give its Content-Type")
		}
		form, _ := url.ParseQuery(string(body)) // What cannot be read is still sent.
		fields := map[string]any{}
		for name, values := range form {
			if fields[name] = values[0]; len(values) > 1 {
				all := make([]any, len(values))
				for i, value := range values {
					all[i] = value
				}
				fields[name] = all
			}
		}
		return fields, nil
	}
	return nil, nil
}

// parsePath also takes a path without its "$.".
func parsePath(text string) (*jsonpath.Path, error) {
	if text = strings.TrimSpace(text); !strings.HasPrefix(text, "$") {
		text = "$." + text
	}
	path, err := jsonpath.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%q is no JSONPath like $.post.title or $['a-b']: %w", text, err)
	}
	return path, nil
}

// pick returns what a path selects: the value, or an array if the path can select several.
func pick(path *jsonpath.Path, document any) (value any, found bool) {
	nodes := path.Select(document)
	switch {
	case path.Query().Singular() == nil:
		return append([]any{}, nodes...), len(nodes) > 0
	case len(nodes) == 0:
		return nil, false
	}
	return nodes[0], true
}

// textOf returns a string or number as text, and nothing for other values.
func textOf(value any, _ bool) string {
	switch value.(type) {
	case string, json.Number:
		return fmt.Sprint(value)
	}
	return ""
}

func textAt(path string, document any) (string, error) {
	parsed, err := parsePath(path)
	if err != nil {
		return "", err
	}
	text := textOf(pick(parsed, document))
	if strings.Trim(text, ".") == "" {
		return "", errors.New("that is no text or number")
	}
	return text, nil
}

// A field is a value of the request, and how to find and compare it in what the server shows.
type field struct {
	name, mode string
	remote     *jsonpath.Path
	sent       any
}

// fieldSyntax is [MODE:]PATH[=PATH], where = may also stand inside brackets.
var fieldSyntax = regexp.MustCompile(`^(?:(\w+):)?((?:[^=\[]|\[[^\]]*\]+)+)(?:=(.+))?$`)

var comparisons = map[string]func(sent, shown any) bool{
	"exact":   equal,
	"prefix":  func(sent, shown any) bool { return begins(shown, sent) },
	"excerpt": begins,
	"set": func(sent, shown any) bool {
		a, isList := sent.([]any)
		b, isListToo := shown.([]any)
		return isList && isListToo && maps.Equal(setOf(a), setOf(b))
	},
}

func parseFields(texts []string, sent any) ([]field, error) {
	var fields []field
	for _, text := range texts {
		parts := fieldSyntax.FindStringSubmatch(strings.TrimSpace(text))
		if parts == nil {
			return nil, fmt.Errorf("the field %q is not of the form [MODE:]PATH[=PATH]", text)
		}
		f := field{name: strings.TrimSpace(cmp.Or(parts[3], parts[2])), mode: strings.ToLower(cmp.Or(parts[1], "exact"))}
		own, err := parsePath(parts[2])
		if err == nil {
			f.remote, err = parsePath(f.name)
		}
		if err != nil {
			return nil, err
		}
		var found bool
		switch f.sent, found = pick(own, sent); {
		case comparisons[f.mode] == nil:
			return nil, fmt.Errorf("the field %q has an unknown mode; use exact, prefix, excerpt or set", text)
		case !found:
			return nil, fmt.Errorf("the body has no field %s to compare", parts[2])
		case !comparisons[f.mode](f.sent, f.sent):
			return nil, fmt.Errorf("the field %q cannot be compared so: a set needs an array, and a prefix or excerpt needs text", text)
		}
		fields = append(fields, f)
	}
	return fields, nil
}

func begins(whole, start any) bool {
	a, _ := whole.(string)
	b, _ := start.(string)
	return b != "" && strings.HasPrefix(a, b)
}

func equal(a, b any) bool { return canonical(a) == canonical(b) }

func setOf(values []any) map[string]bool {
	set := map[string]bool{}
	for _, value := range values {
		set[canonical(value)] = true
	}
	return set
}

// canonical writes a value as JSON, so that equal values give equal text. Whole numbers keep every digit.
func canonical(value any) string {
	var tidy func(any) any
	tidy = func(value any) any {
		switch v := value.(type) {
		case json.Number:
			if number, err := v.Float64(); err == nil && strings.ContainsAny(v.String(), ".eE") {
				return number
			}
		case []any:
			v = slices.Clone(v)
			for i := range v {
				v[i] = tidy(v[i])
			}
			return v
		case map[string]any:
			v = maps.Clone(v)
			for name := range v {
				v[name] = tidy(v[name])
			}
			return v
		}
		return value
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(tidy(value)) // It came from JSON.
	return strings.TrimSpace(text.String())
}

func (f field) holds(item any) bool {
	shown, found := pick(f.remote, item)
	// A path that can select several gives an empty array for none.
	return (found || shown != nil) && comparisons[f.mode](f.sent, shown)
}

func allHold(fields []field, item any) bool {
	return !slices.ContainsFunc(fields, func(f field) bool { return !f.holds(item) })
}

func mismatches(fields []field, item any) (all []Mismatch) {
	for _, f := range fields {
		if f.holds(item) {
			continue
		}
		actual := "missing"
		if shown, found := pick(f.remote, item); found {
			actual = canonical(shown)
		}
		expected, actual := fromDifference(canonical(f.sent), actual)
		all = append(all, Mismatch{f.name, clip(expected), clip(actual)})
	}
	return all
}
