package webhook

import (
	"net/http"
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/transport"
)

// These build and check requests, and send none.

func FuzzSignatureHoldsOnlyForWhatWasSigned(f *testing.F) {
	secrets := []string{"whsec_b2xk", "whsec_bmV3"}
	sink, err := NewSink("https://shop.example", SinkOptions{Secrets: secrets})
	if err != nil {
		f.Fatal(err)
	}
	receiver, err := NewReceiver(ReceiverOptions{Secrets: secrets[1:]})
	if err != nil {
		f.Fatal(err)
	}
	for _, other := range []string{"", "v1,", "v1,AAAA v2,", "1", "-9223372036854775808"} {
		f.Add("a.b %2E é", []byte("{}"), other)
	}
	f.Fuzz(func(t *testing.T, id string, body []byte, other string) {
		e := &transport.Event{ID: id, Topic: "orders", Payload: body}
		if id == "" || event.Validate(e, len(body)) != nil {
			return
		}
		r, err := sink.request(t.Context(), e)
		if err != nil {
			t.Fatal(err)
		}
		if got, refused := receiver.verify(r, body); refused != nil || got != id {
			t.Errorf("got the id %q, %v", got, refused)
		}
		if _, refused := receiver.verify(r, []byte(other)); refused == nil && other != string(body) {
			t.Error("another body passed")
		}
		for _, name := range []string{"Webhook-Id", "Webhook-Timestamp", "Webhook-Signature"} {
			signed, changed := r.Header.Get(name), &http.Request{Header: r.Header.Clone()}
			changed.Header.Set(name, other)
			if _, refused := receiver.verify(changed, body); refused == nil && !strings.Contains(other, signed) {
				t.Errorf("another %s passed", name)
			}
		}
	})
}

func FuzzValueStaysInItsPartOfTheURL(f *testing.F) {
	for _, key := range []string{"42", "", "..", "a/../b", "%2e%2e", "a?b#c&d=e", "é +"} {
		f.Add("hooks/é", key)
	}
	f.Fuzz(func(t *testing.T, folder, key string) {
		if strings.ContainsAny(folder, "?#{}") {
			return
		}
		sink, err := NewSink("https://shop.example/"+folder+"/{key}?key={key}", SinkOptions{})
		if err != nil {
			return
		}
		r, err := sink.request(t.Context(), &transport.Event{ID: "1", Topic: "orders", Key: key})
		if err != nil {
			return
		}
		u := r.URL
		before, last := path.Split(u.EscapedPath())
		gotFolder, _ := url.PathUnescape(before)
		wantFolder, _ := url.PathUnescape("/" + folder + "/")
		gotKey, _ := url.PathUnescape(last)
		if u.Host != "shop.example" || gotFolder != wantFolder || gotKey != key || strings.Trim(key, ".") == "" && len(key) < 3 ||
			u.Fragment != "" || len(u.Query()) != 1 || u.Query().Get("key") != key {
			t.Errorf("the URL is %s", u)
		}
	})
}
