package webhook_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/webhook"
)

func TestKeyStaysInItsSegmentAndItsHeader(t *testing.T) {
	requests := make(chan *http.Request, 1)
	url := serve(t, func(_ http.ResponseWriter, r *http.Request) { requests <- r.Clone(t.Context()) })
	sink := newSink(t, url+"/주문 [1]/{key}/events?key={key}&fixed=1", webhook.SinkOptions{Headers: map[string]string{"X-Key": "is {key}"}})
	e := testenv.Event("orders")
	for key, escaped := range map[string]string{
		"a/b": "a%2Fb", "a?fixed=2#": "a%3Ffixed%3D2%23", "@other.example": "%40other.example", "%2e%2e": "%252e%252e", "a +\r\nb": "a%20%2B%0D%0Ab", "a..b": "a..b",
	} {
		e.Key = key
		testenv.Require(t, testenv.Send(t.Context(), sink, e)[0])
		r := <-requests
		if want := "/%EC%A3%BC%EB%AC%B8%20%5B1%5D/" + escaped + "/events?key=" + escaped + "&fixed=1"; r.RequestURI != want {
			t.Errorf("key %q went to %s, want %s", key, r.RequestURI, want)
		}
		if got := r.Header.Get("X-Key"); key == "a +\r\nb" && got != "is a +%0D%0Ab" {
			t.Errorf("the header is %q", got)
		}
	}
	for _, e.Key = range []string{"", ".", "..", "../admin", `a\..\b`, "..;x"} {
		testenv.WantOutcome(t, testenv.Send(t.Context(), sink, e)[0], retry.Rejected, "path")
	}
}

func TestNoPlaceholderCanPickTheHost(t *testing.T) {
	for _, url := range []string{"http://{key}/", "http://localhost{key}", "http://localhost:{key}/", "http://{key}@localhost", "{key}://localhost", "http://localhost/{kye}"} {
		if _, err := webhook.NewSink(url, webhook.SinkOptions{}); err == nil || !strings.Contains(err.Error(), "placeholders") {
			t.Errorf("%s: %v", url, err)
		}
	}
	if _, err := webhook.NewSink("http://localhost", webhook.SinkOptions{Headers: map[string]string{"Host": "{key}"}}); err == nil {
		t.Error("a Host with a placeholder was accepted")
	}
}

func TestTLSAndRotation(t *testing.T) {
	files := testenv.Certificates(t)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "relay" || password != "pw" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	server.TLS, server.Config.ErrorLog = testenv.ServerTLS(t, files), log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	testenv.CheckAccess(t, files, "pw", "orders", func(access transport.Access) transport.Sink {
		return newSink(t, testenv.WithUser(server.URL, "relay"), webhook.SinkOptions{Access: access})
	})
}

func TestSigningSecretAndTokenRotateWithoutARestart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "secret")
	save := func(text string) { testenv.Require(t, os.WriteFile(path, []byte(text), 0o600)) }
	verifier, err := standardwebhooks.NewWebhook(newSecret)
	testenv.Require(t, err)
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); verifier.Verify(body, r.Header) != nil || r.Header.Get("X-Token") != newSecret {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	save(oldSecret)
	secret := transport.SecretFile(path)
	sink := newSink(t, url, webhook.SinkOptions{RotatingSecrets: []transport.Secret{secret}, SecretHeaders: map[string]transport.Secret{"X-Token": secret}})
	testenv.WantOutage(t, send(t, sink), false, "401")
	save("")
	testenv.WantOutage(t, send(t, sink), true, "is empty")
	save(newSecret + "\n")
	testenv.Require(t, send(t, sink))
}

// The refusal races with the request, and often shows only as a broken connection.
func TestRefusedCertificateStaysAnOutage(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.StartTLS()
	t.Cleanup(server.Close)
	sink := newSink(t, server.URL, webhook.SinkOptions{Access: transport.Access{TLS: server.Client().Transport.(*http.Transport).TLSClientConfig}})
	e := testenv.Event("orders")
	e.Payload = make([]byte, 200_000)
	testenv.Eventually(t, "the refusal", func() bool {
		return strings.Contains(fmt.Sprint(testenv.Send(t.Context(), sink, e)), "certificate required")
	})
	for range 100 {
		testenv.WantOutage(t, testenv.Send(t.Context(), sink, e)[0], true)
	}
}
