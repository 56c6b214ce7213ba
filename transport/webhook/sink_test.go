package webhook_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/handoff/handoff/handofftest"
	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/webhook"
)

const (
	oldSecret = "whsec_b2xkIHNlY3JldCBvZiB0aGUgdGVzdHM="
	newSecret = "whsec_bmV3IHNlY3JldCBvZiB0aGUgdGVzdHM="
)

func TestMain(m *testing.M) { testenv.Main(m) }

func newSink(t *testing.T, url string, options webhook.SinkOptions) *webhook.Sink {
	t.Helper()
	sink, err := webhook.NewSink(url, options)
	testenv.Require(t, err)
	t.Cleanup(func() { testenv.Require(t, sink.Close()) })
	return sink
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// withSecrets hides a secret in each part of a URL that can hold one.
func withSecrets(url string) string {
	return strings.Replace(url, "://", "://user:hunter2@", 1) + "/hooks/Xhunter2?token=hunter2"
}

func send(t *testing.T, sink transport.Sink) error {
	t.Helper()
	err := testenv.Send(t.Context(), sink, testenv.Event("orders"))[0]
	if err != nil && strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the error holds a secret: %v", err)
	}
	return err
}

// capture returns the request that a sink makes for e.
func capture(t *testing.T, e *transport.Event, options webhook.SinkOptions) *http.Request {
	t.Helper()
	requests := make(chan *http.Request, 1)
	url := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r = r.Clone(t.Context())
		r.Body = io.NopCloser(bytes.NewReader(body))
		requests <- r
	})
	testenv.Require(t, testenv.Send(t.Context(), newSink(t, withSecrets(url), options), e)[0])
	return <-requests
}

func TestSinkSuite(t *testing.T) {
	handofftest.TestSink(t, func(t *testing.T) handofftest.SinkFixture {
		const limit = 2 << 20
		var (
			mu       sync.Mutex
			received []transport.Event
			hang     sync.RWMutex
			server   *httptest.Server
		)
		addr, err := testenv.FreeAddr()
		testenv.Require(t, err)
		start := func() {
			listener, err := net.Listen("tcp", addr)
			testenv.Require(t, err)
			server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				hang.RLock()
				defer hang.RUnlock()
				body, err := io.ReadAll(r.Body)
				if err != nil || len(body) >= limit {
					w.WriteHeader(http.StatusRequestEntityTooLarge)
					return
				}
				e, _ := cloudevents.Decode(r.Header, body, func(name string) bool {
					return strings.HasPrefix(name, "webhook-") ||
						slices.Contains([]string{"authorization", "content-length", "idempotency-key", "user-agent"}, name)
				})
				mu.Lock()
				defer mu.Unlock()
				received = append(received, e)
			}))
			_ = server.Listener.Close()
			server.Listener = listener
			server.Start()
		}
		start()
		t.Cleanup(func() { server.Close() })
		return handofftest.SinkFixture{
			Sink: newSink(t, withSecrets(server.URL), webhook.SinkOptions{Secrets: []string{newSecret}, Timeout: time.Hour}),
			Received: func() []transport.Event {
				mu.Lock()
				defer mu.Unlock()
				return slices.Clone(received)
			},
			Stop:     func() func() { server.Close(); return start },
			Hang:     func() func() { hang.Lock(); return hang.Unlock },
			Oversize: limit, Secrets: []string{"hunter2", newSecret},
		}
	})
}

func TestStandardWebhooksLibraryVerifiesWithEitherSecret(t *testing.T) {
	e := testenv.Event("orders")
	e.ID = "order.1/주"
	r := capture(t, e, webhook.SinkOptions{Secrets: []string{oldSecret, "\ufeff" + newSecret + "\r\n"}})
	for secret, valid := range map[string]bool{oldSecret: true, newSecret: true, "whsec_b3RoZXI=": false} {
		verifier, err := standardwebhooks.NewWebhook(secret)
		testenv.Require(t, err)
		if err := verifier.Verify(e.Payload, r.Header); (err == nil) != valid {
			t.Errorf("%s: %v", secret, err)
		}
	}
	for _, name := range []string{"webhook-id", "Idempotency-Key"} {
		if got := r.Header.Get(name); got != "order%2E1/%EC%A3%BC" {
			t.Errorf("%s = %q", name, got)
		}
	}
}

func TestCloudEventsSDKReadsTheRequest(t *testing.T) {
	e := testenv.Event("orders")
	e.Headers = map[string]string{"ce-tenant": "acme"}
	got, err := cehttp.NewEventFromHTTPRequest(capture(t, e, webhook.SinkOptions{}))
	testenv.Require(t, err)
	testenv.Require(t, got.Validate())
	if got.ID() != e.ID || got.Source() != "/orders" || got.Type() != e.Type || got.Subject() != e.Key || !got.Time().Equal(e.Time) ||
		got.DataContentType() != "application/json" || !bytes.Equal(got.Data(), e.Payload) ||
		fmt.Sprint(got.Extensions()) != "map[partitionkey:order-1 sequence:0000000000000000042 tenant:acme]" {
		t.Errorf("the SDK read %v", got)
	}
}

func TestRequestCarriesTheURLAndTheStaticHeaders(t *testing.T) {
	e := testenv.Event("orders")
	e.ID = strings.Repeat("한", 85)
	r := capture(t, e, webhook.SinkOptions{Headers: map[string]string{"x-api-key": "100%\n", "host": "shop.example"}})
	user, password, _ := r.BasicAuth()
	if r.Method != http.MethodPost || r.RequestURI != "/hooks/Xhunter2?token=hunter2" || user != "user" || password != "hunter2" ||
		r.Host != "shop.example" || r.Header.Get("X-Api-Key") != "100%" {
		t.Errorf("the request is %s %s %s %v", r.Method, r.Host, r.RequestURI, r.Header)
	}
	if r.Header.Values("webhook-signature") != nil || len(r.Header.Get("Idempotency-Key")) != 64 {
		t.Errorf("want no signature, and a long id hashed: %v", r.Header)
	}
}

func TestAnswersAreClassifiedAndNeverEchoed(t *testing.T) {
	var code, requests atomic.Int64
	sink := newSink(t, withSecrets(serve(t, func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		w.Header().Set("Location", "/elsewhere?hunter2")
		w.Header().Set("Retry-After", "7")
		w.WriteHeader(int(code.Load()))
		fmt.Fprint(w, "no handler for ", r.RequestURI)
	})), webhook.SinkOptions{})
	for want, codes := range map[retry.Outcome][]int64{
		retry.Confirmed: {200, 202, 204}, retry.Failed: {408, 409, 425, 429, 500, 503},
		retry.Rejected: {400, 413, 422}, retry.Outage: {301, 302, 307, 308, 401, 403, 404, 410},
	} {
		for _, c := range codes {
			code.Store(c)
			requests.Store(0)
			err := send(t, sink)
			got, delay := retry.Classify(err)
			if got != want || (delay == 7*time.Second) != (want == retry.Failed) || requests.Load() != 1 {
				t.Errorf("%d: %v after %v in %d requests (%v), want %v", c, got, delay, requests.Load(), err, want)
			}
		}
	}
}

func TestSteeringHeadersAreRejected(t *testing.T) {
	url := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("a request was made") })
	sink := newSink(t, url, webhook.SinkOptions{Headers: map[string]string{"X-Api-Key": "k"}})
	for _, name := range []string{
		"Host", "AUTHORIZATION", "content-length", "Webhook-Id", "webhook-signature", "Idempotency-Key", "Connection",
		"Transfer-Encoding", "TE", "Upgrade", "Proxy-Authorization", "Cookie", "X-Forwarded-For", "x-api-key",
	} {
		e := testenv.Event("orders")
		e.Headers = map[string]string{name: "1"}
		testenv.WantOutcome(t, testenv.Send(t.Context(), sink, e)[0], retry.Rejected, name)
	}
}

func TestTimeoutSpendsAnAttempt(t *testing.T) {
	url := serve(t, func(http.ResponseWriter, *http.Request) { <-t.Context().Done() })
	sink := newSink(t, withSecrets(url), webhook.SinkOptions{Timeout: 200 * time.Millisecond})
	var err error
	testenv.Eventually(t, "a request to connect in time", func() bool {
		err = send(t, sink)
		return !errors.Is(err, retry.ErrUnreachable)
	})
	testenv.WantOutcome(t, err, retry.Failed, "no answer in 200ms")
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("%v is no timeout", err)
	}
}

func TestBrokenAnswerSpendsAnAttempt(t *testing.T) {
	for _, answer := range []string{"", "hunter2\r\n\r\n", "HTTP/1.1 500 hunter2\r\n\r\n", "HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", 1<<20)} {
		url := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(conn, answer)
			_ = conn.Close()
		})
		testenv.WantOutcome(t, send(t, newSink(t, withSecrets(url), webhook.SinkOptions{})), retry.Failed)
	}
}

func TestEndlessOrStalledBodyDoesNotHoldAConfirmation(t *testing.T) {
	for _, endless := range []bool{true, false} {
		url := serve(t, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			_ = http.NewResponseController(w).Flush()
			for endless && r.Context().Err() == nil {
				_, _ = w.Write(make([]byte, 4096))
			}
			<-r.Context().Done()
		})
		testenv.Require(t, send(t, newSink(t, url, webhook.SinkOptions{Timeout: time.Hour})))
	}
}

func TestConcurrentSendsKeepTheirConnections(t *testing.T) {
	var (
		arrived sync.WaitGroup
		peers   sync.Map
	)
	sink := newSink(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		peers.Store(r.RemoteAddr, true)
		arrived.Done()
		arrived.Wait()
		fmt.Fprint(w, "thanks")
	}), webhook.SinkOptions{Timeout: time.Minute})
	const rounds, sends = 4, 64
	for range rounds {
		var senders sync.WaitGroup
		arrived.Add(sink.Limits().Sends)
		for range sink.Limits().Sends {
			senders.Go(func() {
				if err := send(t, sink); err != nil {
					t.Error(err)
				}
			})
		}
		senders.Wait()
	}
	connections := 0
	for range peers.Range {
		connections++
	}
	// net/http gives up a connection now and then when the machine is loaded.
	if connections < sends || connections > 3*sends {
		t.Errorf("%d rounds of %d requests took %d connections", rounds, sends, connections)
	}
}

func TestUntrustedCertificateIsAnOutage(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	if err := send(t, newSink(t, withSecrets(server.URL), webhook.SinkOptions{})); !errors.Is(err, retry.ErrUnreachable) {
		t.Errorf("got %v, want an unreachable destination", err)
	}
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	testenv.Require(t, send(t, newSink(t, server.URL, webhook.SinkOptions{Access: transport.Access{TLS: &tls.Config{RootCAs: roots}}})))
}

func TestBadConfigurationIsRefusedWithoutItsSecret(t *testing.T) {
	refused := func(url string, options webhook.SinkOptions) {
		t.Helper()
		if _, err := webhook.NewSink(url, options); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q with %+v: %v", url, options, err)
		}
	}
	for _, url := range []string{"", "localhost/hunter2", "ftp://u:hunter2@localhost", "http://u:hunter2/x@localhost", "http:///hunter2", "http://localhost/hunter2%"} {
		refused(url, webhook.SinkOptions{})
	}
	for _, options := range []webhook.SinkOptions{{Secrets: []string{""}}, {Secrets: []string{"whsec_hunter2!"}}, {Timeout: -1}, {Concurrency: -1}} {
		refused("http://localhost", options)
	}
	for name, value := range map[string]string{"X-Key: hunter2": "", "X-Key": "hunter2\r\nX: y", "ce-id": "1", "Content-Length": "1", "authorization": "hunter2"} {
		refused("http://u:p@localhost", webhook.SinkOptions{Headers: map[string]string{name: value}})
	}
}
