package webhook_test

import (
	"context"
	"encoding/base64"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/handoff/handoff/handofftest"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/webhook"
)

func secretOf(text string) string { return "whsec_" + base64.StdEncoding.EncodeToString([]byte(text)) }

// signed returns a request as the Standard Webhooks library signs it.
func signed(t *testing.T, secret, id string, at time.Time, body string) *http.Request {
	signer, err := standardwebhooks.NewWebhook(secret)
	testenv.Require(t, err)
	signature, err := signer.Sign(id, at, []byte(body))
	testenv.Require(t, err)
	r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", strings.NewReader(body))
	r.Header = http.Header{"Webhook-Id": {id}, "Webhook-Timestamp": {strconv.FormatInt(at.Unix(), 10)}, "Webhook-Signature": {signature}}
	return r
}

func answer(handler http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, r)
	return w
}

func TestReceiverSuite(t *testing.T) {
	handofftest.TestReceiver(t, func(t *testing.T) handofftest.ReceiverFixture {
		secrets := []string{secretOf("the suite's secret")}
		receiver, err := webhook.NewReceiver(webhook.ReceiverOptions{Secrets: secrets})
		testenv.Require(t, err)
		var open atomic.Int64
		url := serve(t, func(w http.ResponseWriter, r *http.Request) {
			open.Add(1)
			defer open.Add(-1)
			receiver.ServeHTTP(w, r)
		})
		return handofftest.ReceiverFixture{
			Open: func() transport.Receiver { return receiver },
			Sink: newSink(t, url, webhook.SinkOptions{Secrets: secrets}),
			Foreign: func(ctx context.Context, payload []byte) {
				for id := testenv.Name(); ctx.Err() == nil; {
					r := signed(t, secrets[0], id, time.Now(), string(payload))
					for _, name := range []string{"Authorization", "Cookie", "X-Api-Key", "X-Gitlab-Token"} {
						r.Header.Set(name, "hunter2secret")
					}
					if answer(receiver, r).Code == http.StatusNoContent {
						return
					}
				}
			},
			Unacknowledged: func() int { return int(open.Load()) },
			Secrets:        append(secrets, "hunter2secret"),
		}
	})
}

// receiving returns a running receiver that takes payloads of 100 bytes, and the events that it passes on.
func receiving(t *testing.T, options webhook.ReceiverOptions) (*webhook.Receiver, chan transport.Event) {
	receiver, err := webhook.NewReceiver(options)
	testenv.Require(t, err)
	events, ended := make(chan transport.Event, 1), make(chan error)
	go func() {
		ended <- receiver.Receive(t.Context(), transport.Intake{MaxPayload: 100, Take: func(_ context.Context, m transport.Message) error {
			events <- m.Event
			m.Done(nil)
			return nil
		}})
	}()
	t.Cleanup(func() {
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Errorf("Receive: %v", err)
		}
	})
	return receiver, events
}

func TestReceiverVerifiesWhatTheLibrarySigns(t *testing.T) {
	old, current, now := secretOf("old"), secretOf("current"), time.Now()
	receiver, events := receiving(t, webhook.ReceiverOptions{Secrets: []string{current, "\ufeff" + old + "\r\n"}})
	with := func(name, value string) *http.Request {
		r := signed(t, current, "msg_1", now, "{}")
		r.Header.Set(name, value)
		return r
	}
	changed := signed(t, current, "msg_1", now, "[]")
	changed.Header = with("Accept", "*/*").Header
	chunked := signed(t, current, "msg_1", now, strings.Repeat("x", 101))
	chunked.ContentLength = -1
	for name, c := range map[string]struct {
		request *http.Request
		status  int
		code    string
	}{
		"current secret":  {signed(t, current, "msg_1", now, "{}"), 204, ""},
		"old secret":      {signed(t, old, "msg_1", now, strings.Repeat("x", 100)), 204, ""},
		"unsigned ce-id":  {with("Ce-Id", "other"), 204, ""},
		"another secret":  {signed(t, secretOf("other"), "msg_1", now, "{}"), 401, "signature-invalid"},
		"changed body":    {changed, 401, "signature-invalid"},
		"changed id":      {with("Webhook-Id", "msg_2"), 401, "signature-invalid"},
		"no signature":    {with("Webhook-Signature", ""), 401, "signature-invalid"},
		"bad timestamp":   {with("Webhook-Timestamp", "noon"), 401, "signature-invalid"},
		"stale":           {signed(t, current, "msg_1", now.Add(-time.Hour), "{}"), 401, "signature-stale"},
		"from the future": {signed(t, current, "msg_1", now.Add(time.Hour), "{}"), 401, "signature-stale"},
		"dot in the id":   {signed(t, current, "msg.1", now, "{}"), 400, "id-invalid"},
		"too large":       {signed(t, current, "msg_1", now, strings.Repeat("x", 101)), 413, "body-too-large"},
		"chunked":         {chunked, 413, "body-too-large"},
		"GET":             {httptest.NewRequest(http.MethodGet, "/", nil), 405, "method-not-allowed"},
	} {
		w := answer(receiver, c.request)
		if w.Code != c.status || !strings.Contains(w.Body.String(), c.code) || (len(events) == 1) != (c.status == 204) {
			t.Errorf("%s: %d %s and %d events, want %d %s", name, w.Code, w.Body, len(events), c.status, c.code)
		}
		if len(events) == 1 {
			if e := <-events; e.ID != "msg_1" {
				t.Errorf("%s: the id is %q", name, e.ID)
			}
		}
	}
}

func TestReceiverFollowsARotationWithoutARestart(t *testing.T) {
	old, next := secretOf("old"), secretOf("next")
	present := old
	receiver, events := receiving(t, webhook.ReceiverOptions{RotatingSecrets: []transport.Secret{func() (string, error) { return present, nil }}})
	for _, c := range []struct {
		present, signer string
		status          int
	}{{next, old, 401}, {"", next, 503}, {next, next, 204}} {
		present = c.present
		if w := answer(receiver, signed(t, c.signer, "msg_1", time.Now(), "{}")); w.Code != c.status {
			t.Fatalf("got %d, want %d", w.Code, c.status)
		}
	}
	<-events
}

func TestReceiverTakesAnotherSignatureScheme(t *testing.T) {
	receiver, events := receiving(t, webhook.ReceiverOptions{
		Verify: func(r *http.Request, _ []byte) (string, error) {
			if r.URL.Path != "/good" {
				return "", errors.New("forged")
			}
			return r.URL.RawQuery, nil
		},
		Describe: func(e *transport.Event) { e.Key = string(e.Payload) },
	})
	for target, status := range map[string]int{"/bad?1": 401, "/good": 400, "/good?1": 204} {
		if w := answer(receiver, httptest.NewRequest(http.MethodPost, target, strings.NewReader("order-7"))); w.Code != status {
			t.Fatalf("%s: %d, want %d", target, w.Code, status)
		}
	}
	if e := <-events; e.ID != "1" || e.Key != "order-7" {
		t.Errorf("got %+v", e)
	}
}

func TestReceiverNeedsAWayToVerify(t *testing.T) {
	for _, secrets := range [][]string{nil, {""}, {"whsec_not base64!"}} {
		if _, err := webhook.NewReceiver(webhook.ReceiverOptions{Secrets: secrets}); err == nil || strings.Contains(err.Error(), "base64!") {
			t.Errorf("%q: %v", secrets, err)
		}
	}
}
