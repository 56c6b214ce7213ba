package send

import (
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata"

	"golang.org/x/net/http2"
)

func TestSlot(t *testing.T) {
	for _, c := range []struct{ schedule, zone, now, want string }{
		{"0 18 * * *", "Asia/Seoul", "2030-01-31T17:59:59+09:00", "2030-01-30 1800"},
		{"0 18 * * *", "Asia/Seoul", "2030-01-31T18:00:00+09:00", "2030-01-31 1800"},
		{"0 18 * * *", "Asia/Seoul", "2030-02-01T00:10:00+09:00", "2030-01-31 1800"},
		{"30 2 * * *", "America/New_York", "2030-03-10T01:59:00-05:00", "2030-03-09 0230"},
		{"30 2 * * *", "America/New_York", "2030-03-10T03:00:00-04:00", "2030-03-10 0230"},
		{"30 1 * * *", "America/New_York", "2030-11-03T01:30:00-04:00", "2030-11-03 0130"},
		{"30 1 * * *", "America/New_York", "2030-11-03T01:10:00-05:00", "2030-11-03 0130"},
		{"30 1 * * *", "America/New_York", "2030-11-03T01:30:00-05:00", "2030-11-03 0130"},
		{"@daily", "America/Santiago", "2030-09-08T01:00:00-03:00", "2030-09-08 0000"},
		{"0 9 * * 7", "UTC", "2030-01-31T00:00:00Z", "2030-01-27 0900"},
		{"0 9 * * 5-7", "UTC", "2030-01-31T00:00:00Z", "2030-01-27 0900"},
		{"0 9 * * MON-FRI", "UTC", "2030-01-27T12:00:00Z", "2030-01-25 0900"},
		{"0 0 29 2 *", "UTC", "2032-02-28T00:00:00Z", "2028-02-29 0000"},
		{"0 0 31 2 *", "UTC", "2030-01-31T00:00:00Z", "{date} {time}"},
		{"@every 1h", "UTC", "2030-01-31T00:00:00Z", "{date} {time}"},
		{"TZ=UTC", "UTC", "2030-01-31T00:00:00Z", "{date} {time}"},
	} {
		zone, _ := time.LoadLocation(c.zone)
		now, _ := time.Parse(time.RFC3339, c.now)
		slot, err := Slot(c.schedule, now.In(zone))
		if got := Expand("{date} {time}", slot); got != c.want || (err != nil) != slot.IsZero() {
			t.Errorf("%v: got %s, %v", c, got, err)
		}
	}
}

func TestFieldsCompare(t *testing.T) {
	sent, _ := parseJSON([]byte(`{"t":"Hello","n":1,"big":9007199254740993,"tags":["a","b"],"none":[],"nil":null}`))
	for _, c := range []struct {
		field, shown string
		holds        bool
	}{
		{"t", `{"t":"hello"}`, false},
		{"t=title.rendered", `{"title":{"rendered":"Hello"}}`, true},
		{"n", `{"n":1.0}`, true},
		{"n", `{"n":"1"}`, false},
		{"big", `{"big":9007199254740992}`, false},
		{"nil", `{}`, false},
		{"prefix:t", `{"t":"Hello you"}`, true},
		{"prefix:t", `{"t":"Hel"}`, false},
		{"excerpt:t", `{"t":"Hel"}`, true},
		{"excerpt:t", `{"t":""}`, false},
		{"tags", `{"tags":["b","a"]}`, false},
		{"set:tags", `{"tags":["b","a","c"]}`, false},
		{"set:tags=$.tags[?@.on==true].name", `{"tags":[{"name":"b","on":true},{"name":"c"},{"name":"a","on":true}]}`, true},
		{"set:none=tags[*].name", `{"tags":[]}`, true},
	} {
		fields, err := parseFields([]string{c.field}, sent)
		shown, _ := parseJSON([]byte(c.shown))
		if err != nil || allHold(fields, shown) != c.holds {
			t.Errorf("%v: %v", c, err)
		}
	}
}

func TestNoByteLeavesAfterTheLeaseRanOut(t *testing.T) {
	var arrived atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { arrived.Add(1) }))
	defer server.Close()
	l, c := &lease{ttl: time.Hour}, &client{timeout: time.Minute}
	for _, age := range []time.Duration{0, 2 * time.Hour} {
		l.asked.Store(new(time.Now().Add(-age)))
		_, err := c.exchange(t.Context(), forOneWrite(Options{}.transport(), l.held), http.MethodPost, server.URL, http.Header{}, nil)
		if (err == nil) != (age == 0) || arrived.Load() != 1 {
			t.Errorf("with a lease %v old: %v, and %d requests so far", age, err, arrived.Load())
		}
	}
}

func TestRepeatedSecretParameterKeepsEachValue(t *testing.T) {
	d, err := Job{URL: "http://localhost/?tag_key=a&tag_key=b", Key: "k"}.draft()
	if err != nil {
		t.Fatal(err)
	}
	sent := d.Request.URL
	for name, credential := range d.credentials {
		value, _ := credential.Value(t.Context())
		sent = strings.ReplaceAll(sent, name, value)
	}
	if !strings.HasSuffix(sent, "?tag_key=a&tag_key=b") || strings.Contains(d.Request.URL, "=a") {
		t.Errorf("%s is sent as %s", d.Request.URL, sent)
	}
}

// net/http sends a request again when HTTP/2 resets its stream like this, though the server may have applied it.
func TestOneWriteIsOneRequestAfterAStreamReset(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewUnstartedServer(nil)
	server.EnableHTTP2 = true
	server.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){"h2": func(_ *http.Server, conn *tls.Conn, _ http.Handler) {
		_, err := io.ReadFull(conn, make([]byte, len(http2.ClientPreface)))
		framer := http2.NewFramer(conn, conn)
		for err = errors.Join(err, framer.WriteSettings()); err == nil; {
			var frame http2.Frame
			if frame, err = framer.ReadFrame(); err == nil && frame.Header().Type == http2.FrameHeaders {
				requests.Add(1)
				err = framer.WriteRSTStream(frame.Header().StreamID, http2.ErrCodeProtocol)
			}
		}
	}}
	server.StartTLS()
	defer server.Close()
	options, c := Options{TLS: server.Client().Transport.(*http.Transport).TLSClientConfig}, &client{timeout: 20 * time.Second}
	a, err := c.exchange(t.Context(), forOneWrite(options.transport(), func() bool { return true }), http.MethodPost, server.URL, http.Header{}, nil)
	if err == nil || !a.leavesDoubt() || requests.Load() != 1 {
		t.Errorf("%d requests were sent, with %+v and %v", requests.Load(), a, err)
	}
}
