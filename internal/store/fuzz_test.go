package store

import (
	"encoding/json"
	"errors"
	"maps"
	"testing"
	"time"

	"github.com/handoff/handoff/internal/event"
)

func FuzzHeadersFromPlainSQLAreReadOrInvalid(f *testing.F) {
	for _, seed := range []string{`{"a":"b"}`, ` { "a" : 1e9, "b": null, "c": true } `, `{"a":{}}`, `{"a":"\ud800"}`, `{"a":"1","A":"2"}`, `[]`, `null`, `{`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, column []byte) {
		item := (&content{id: []byte("1"), topic: []byte("t"), headers: column}).item(1, 1, 0, 1)
		if item.Invalid != nil {
			if !errors.Is(item.Invalid, event.ErrInvalid) {
				t.Errorf("%v does not mark the event as invalid", item.Invalid)
			}
			return
		}
		stored, _ := json.Marshal(item.Headers)
		if again, err := parseHeaders(stored); err != nil || !maps.Equal(again, item.Headers) || len(column) > 0 && !json.Valid(column) {
			t.Errorf("%q reads back as %q, %v", item.Headers, again, err)
		}
	})
}

func FuzzStartMeansTheTimeThatItNames(f *testing.F) {
	for _, seed := range []string{"", "NOW", "beginning", "2030-01-31t18:00:00.5+09:00", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "2030-01-31"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		start, err := ParseStart(text)
		if start.Said != (err == nil && text != "") || start.Now && !start.Time.IsZero() {
			t.Fatalf("got %+v, %v", start, err)
		}
		if year := start.Time.UTC().Year(); year < 0 || year > 9999 {
			return
		}
		if again, err := ParseStart(start.Time.UTC().Format(time.RFC3339Nano)); err != nil || !again.Time.Equal(start.Time) {
			t.Errorf("%v reads back as %v, %v", start.Time, again.Time, err)
		}
	})
}
