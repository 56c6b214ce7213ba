package redact_test

import (
	"net/url"
	"testing"

	"github.com/handoff/handoff/internal/redact"
)

func TestURLKeepsOnlyWhatIsSurelyNoSecret(t *testing.T) {
	for raw, want := range map[string]string{
		"nats://token@localhost:4222":                               "nats://localhost:4222",
		"https://user:pass@shop.example/?token=abc#abc":             "https://shop.example",
		"https://shop.example/api/v2/order-events/":                 "https://shop.example/api/v2/order-events",
		"https://chat.example/services/T000/B000/x9YzAbC":           "https://chat.example/services/***/***/***",
		"https://shop.example/0b9e4c1a-7f7e-4a39-9d5c-3f1f0c6f2a11": "https://shop.example/***",
		"https://shop.example/abcdefghijklmnopq/in":                 "https://shop.example/***/in",
		"http://[::1]:8080/a%0Ab":                                   "http://[::1]:8080/***",
	} {
		u, err := url.Parse(raw)
		if err != nil {
			t.Fatal(err)
		}
		if got := redact.URL(u); got != want {
			t.Errorf("%s: got %s, want %s", raw, got, want)
		}
	}
}
