package cloudevents_test

import (
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/event"
)

func FuzzAnyHeaderSurvivesEveryBinding(f *testing.F) {
	for _, name := range []string{"note", "CE-Note", "ce-", "ce_id", "cloudEvents_id", "ce-ID"} {
		f.Add("a/b %41", name, `"é" 100%`)
	}
	f.Fuzz(func(t *testing.T, text, name, value string) {
		sent := event.Event{ID: text, Topic: text, Key: text, Type: text, ContentType: "a/b", Headers: map[string]string{name: value}, Time: time.Unix(1, 2).UTC()}
		if event.Validate(&sent, 0) != nil {
			return
		}
		want := sent
		want.Headers = map[string]string{strings.ToLower(name): value}
		for _, binding := range []*cloudevents.Verbatim{cloudevents.Kafka, cloudevents.AMQP, cloudevents.Redis} {
			got := event.Event{ContentType: sent.ContentType}
			for _, h := range binding.Append(nil, &sent) {
				binding.Read(&got, h.Name, h.Value)
			}
			if !binding.Reserves(name) && !reflect.DeepEqual(got, want) {
				t.Errorf("%s: got %+v, want %+v", binding.Sequence(), got, want)
			}
		}
		headers := map[string][]string{}
		for _, h := range cloudevents.HTTP.Append(nil, &sent) {
			headers[h.Name] = []string{h.Value}
		}
		if got, _ := cloudevents.Decode(headers, nil, nil); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func FuzzDecodingKeepsTextValid(f *testing.F) {
	for _, name := range []string{"Ce-Id", "ce-source", "ce-sequence", "ce-time", "ce-subject", "Note"} {
		for _, value := range []string{`"a\"`, "/%25FF", "-1"} {
			f.Add(name, value)
		}
	}
	f.Fuzz(func(t *testing.T, name, value string) {
		e, _ := cloudevents.Decode(map[string][]string{"ce-specversion": {"1.0"}, name: {value}}, nil, nil)
		all := e.ID + e.Topic + e.Key + e.Type + e.ContentType + e.Headers[strings.ToLower(name)]
		if e.Seq < 0 || len(all) > len(value) || utf8.ValidString(value) && !utf8.ValidString(all) {
			t.Errorf("decoded %+v", e)
		}
	})
}
