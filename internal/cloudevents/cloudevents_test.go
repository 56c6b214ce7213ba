package cloudevents_test

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/event"
)

func FuzzTextSurvivesTheRoundTrip(f *testing.F) {
	for _, seed := range []string{"orders", " a b ", "주문\r\n", "100%", "%41", `"quoted"`, "a/b", "/", "a+b", "\x7f", " "} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want := event.Event{
			ID: text, Topic: text, Key: text, Type: text, ContentType: `text/x; a="100%41"`, Payload: []byte(text),
			Headers: map[string]string{"note": text, "ce-note": text}, Seq: 1<<63 - 1, Time: time.Unix(1, 2).UTC(),
		}
		if event.Validate(&want, event.DefaultMaxPayload) != nil {
			return
		}
		for _, binding := range []cloudevents.Binding{cloudevents.HTTP, cloudevents.NATS} {
			headers := map[string][]string{}
			for _, h := range binding.Append(nil, &want) {
				if strings.ContainsFunc(h.Value, func(r rune) bool { return r < ' ' || r > '~' }) || strings.TrimSpace(h.Value) != h.Value {
					t.Errorf("%s: %q is not safe in a header", h.Name, h.Value)
				}
				headers[h.Name] = []string{h.Value}
			}
			if got, ok := cloudevents.Decode(headers, want.Payload, nil); !ok || !reflect.DeepEqual(got, want) {
				t.Errorf("got %+v, want %+v", got, want)
			}
		}
	})
}

func TestWireFormat(t *testing.T) {
	e := event.Event{
		ID: "1", Topic: "big orders", Payload: []byte("text"), Seq: 7, Headers: map[string]string{"Note": `a "b" é`},
		Time: time.Date(2026, 3, 1, 9, 0, 0, 0, time.FixedZone("KST", 9*3600)),
	}
	var got []string
	for _, h := range cloudevents.HTTP.Append(nil, &e) {
		got = append(got, h.Name+": "+h.Value)
	}
	want := []string{
		"ce-specversion: 1.0", "ce-id: 1", "ce-source: /big%2520orders", "ce-type: big%20orders", "ce-time: 2026-03-01T00:00:00Z",
		"ce-sequence: 0000000000000000007", "content-type: text/plain; charset=utf-8", `Note: a "b" %C3%A9`,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func TestForeignMessagesAreRead(t *testing.T) {
	for _, test := range []struct {
		headers      map[string][]string
		want         event.Event
		isCloudEvent bool
	}{
		{nil, event.Event{}, false},
		{
			map[string][]string{"Content-Type": {"text/csv"}, "Note": {"a%20b"}, "Authorization": {"secret"}, "None": {}},
			event.Event{ContentType: "text/csv", Headers: map[string]string{"note": "a%20b"}}, false,
		},
		{
			map[string][]string{
				"CE-SpecVersion": {"1.0"}, "Ce-Id": {`"a \"b\""`}, "Ce-Source": {"https://shop.example/a"}, "Ce-Type": {"100%"},
				"Ce-Subject": {"subject"}, "Ce-Partitionkey": {"%c3%a9"}, "Ce-Time": {"noon"}, "Ce-Sequence": {"first"}, "Ce-Raw": {"%C0%A0"},
			},
			event.Event{ID: `a "b"`, Topic: "https://shop.example/a", Type: "100%", Key: "é", Headers: map[string]string{"ce-raw": "%C0%A0"}}, true,
		},
	} {
		got, isCloudEvent := cloudevents.Decode(test.headers, nil, func(name string) bool { return name == "authorization" })
		if !reflect.DeepEqual(got, test.want) || isCloudEvent != test.isCloudEvent {
			t.Errorf("%v: got %+v, %v", test.headers, got, isCloudEvent)
		}
	}
}

func TestPlainEventTakesOneAllocation(t *testing.T) {
	e := event.Event{ID: event.NewID(), Topic: "orders", Key: "1", ContentType: "application/json", Seq: 1 << 40, Time: time.Now()}
	headers := make([]cloudevents.Header, 0, 16)
	if n := testing.AllocsPerRun(100, func() { cloudevents.NATS.Append(headers, &e) }); n > 1 {
		t.Errorf("%v allocations", n)
	}
}
