package idempotency

import (
	"bytes"
	"net/http"
	"reflect"
	"regexp"
	"strings"
	"testing"
)

func FuzzKeyIsTheSameBareAndQuoted(f *testing.F) {
	for _, seed := range []string{"abc", `"abc"`, `"a\"b\\"`, `"a\b"`, `""`, `"a`, `"a"b`, "a b", "é", strings.Repeat("k", maxKey+1)} {
		f.Add(seed)
	}
	valid, escape := regexp.MustCompile(`^[!-~]{1,255}$`), strings.NewReplacer(`"`, `\"`, `\`, `\\`)
	quote := func(key string) string { return `"` + escape.Replace(key) + `"` }
	f.Fuzz(func(t *testing.T, text string) {
		if key, ok := parseKey(quote(text)); ok != valid.MatchString(text) || ok && key != text {
			t.Errorf("in quotes: %q, %v", key, ok)
		}
		key, ok := parseKey(text)
		if !strings.HasPrefix(text, `"`) && ok != valid.MatchString(text) || ok && text != key && text != quote(key) {
			t.Errorf("as it is: %q, %v", key, ok)
		}
	})
}

func FuzzStoredResponseIsReadBackOrRefused(f *testing.F) {
	whole := (&response{status: http.StatusCreated, header: http.Header{"Link": {"a", ""}}, body: []byte("{}")}).encode()
	for n := range len(whole) + 1 {
		f.Add(whole[:n])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if a, err := decode(data); err == nil && (a.status < 200 || a.status > 999 || !bytes.HasSuffix(data, a.body)) {
			t.Errorf("decoded %+v", a)
		}
		want := &response{status: 200 + len(data)%800, header: http.Header{"X" + string(data): {string(data), ""}}, body: append(data[:len(data):len(data)], 0)}
		if got, err := decode(want.encode()); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v, want %+v", got, err, want)
		}
	})
}
