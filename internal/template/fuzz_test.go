package template_test

import (
	"net/url"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/template"
	"github.com/handoff/handoff/transport"
)

func FuzzTextAroundAPlaceholderStaysText(f *testing.F) {
	for _, seed := range []string{"", "shop.", "{topic}", "{{key}}", "{", "}}}", "{ Header.X }", "\xff"} {
		f.Add(seed, "{id}")
	}
	double := strings.NewReplacer("{", "{{", "}", "}}")
	f.Fuzz(func(t *testing.T, text, key string) {
		parsed, err := template.Parse(double.Replace(text) + "{key}" + double.Replace(text))
		if got := parsed.Expand(&event.Event{Key: key}, nil); err != nil || got != text+key+text {
			t.Errorf("got %q, %v", got, err)
		}
		parsed, err = template.Parse(text)
		if got := parsed.Expand(&event.Event{}, nil); err == nil && parsed.IsLiteral() && double.Replace(got) != text {
			t.Errorf("without a placeholder it gave %q", got)
		}
	})
}

func FuzzMappingKeepsAValueInItsPlace(f *testing.F) {
	f.Add("Tenant", "id {key}", "a.b *>\r\n%2E")
	f.Add("Authorization: secret", "a\nb", "\u0085")
	f.Fuzz(func(t *testing.T, name, value, key string) {
		m, err := template.Compile(transport.Mapping{Target: "shop.{key}", Headers: map[string]string{name: value}}, template.Rules{
			CheckTarget: func(string) error { return nil }, Reserved: func(string) bool { return false },
			EscapeTarget: template.OneWord, EscapeHeader: template.TextLine,
		})
		if err != nil || !utf8.ValidString(key) {
			return
		}
		e := &event.Event{Topic: key, Key: key, ID: key}
		target, err := m.Target(e)
		word := strings.TrimPrefix(target, "shop.")
		if got, _ := url.PathUnescape(word); err != nil || got != key || strings.ContainsAny(word, ".*># \t\r\n") {
			t.Errorf("the target is %q, %v", target, err)
		}
		for _, h := range m.AppendHeaders(nil, e) {
			if strings.ContainsFunc(h.Name+h.Value, unicode.IsControl) || strings.ContainsAny(h.Name, ": ") {
				t.Errorf("%q is not one header line", h)
			}
		}
	})
}
