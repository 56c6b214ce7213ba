package template_test

import (
	"strings"
	"testing"

	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/template"
)

func TestValuesStayText(t *testing.T) {
	e := &event.Event{Topic: "shop.orders", Key: "a.b *>#%$주\n", ID: "{topic}", Headers: map[string]string{"Tenant": "x.y"}}
	for text, want := range map[string]string{
		"":                     "",
		"{topic}.{type}":       "shop.orders.shop.orders",
		"k.{ Key }":            "k.a%2Eb%20%2A%3E%23%25%24주%0A",
		"{{{id}}}":             "{{topic}}",
		"{{key}}":              "{key}",
		"{header.tenant}/주문":   "x%2Ey/주문",
		"[{header.not-there}]": "[]",
	} {
		parsed, err := template.Parse(text)
		if got := parsed.Expand(e, template.OneWord); err != nil || got != want {
			t.Errorf("%q gives %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestBadTemplateIsRefusedWithoutItsText(t *testing.T) {
	for _, text := range []string{"{hunter2}", "hunter2{", "}hunter2", "{}", "{header.}", "{to{key}pic}"} {
		if _, err := template.Parse(text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", text, err)
		}
	}
}
