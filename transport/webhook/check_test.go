package webhook_test

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/webhook"
)

func TestCheckShakesHandsAndMakesNoRequest(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("got a %s", r.Method) }))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	trusting, err := webhook.NewSink(server.URL, webhook.SinkOptions{Access: transport.Access{TLS: server.Client().Transport.(*http.Transport).TLSClientConfig}})
	testenv.WantFindings(t, testenv.Closing(t, trusting, err), "orders", "unchecked: takes connections")
	wary, err := webhook.NewSink(server.URL+"/s3cret", webhook.SinkOptions{})
	if _, err = testenv.Closing(t, wary, err).Check(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "certificate") || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("with an unknown certificate: %v", err)
	}
}
