package metrics_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/metrics"
	"github.com/handoff/handoff/transport"
)

func Example() {
	m := metrics.New(metrics.Options{}) // With a Database it also tells each route's backlog.
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", m.Handler()) // Or prometheus.MustRegister(m).

	// A program passes on the hooks that it needs:
	//
	//	relay.Config{Middleware: []relay.Middleware{m.Relay}}
	//	idempotency.Options{Observe: m.ObserveRequest}
	//	inbox.Options{Observe: m.ObserveInbox}
	//
	// The relay then sends like this.
	send := m.Relay("audit", transport.Discard.Send)
	send(context.Background(), transport.Batch{Route: "audit", Events: []*handoff.Event{{Topic: "orders"}}, Report: func(int, error) {}})

	scrape := httptest.NewRecorder()
	mux.ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, "handoff_relay_events_total") {
			fmt.Print(line)
		}
	}
	// Output:
	// handoff_relay_events_total{outcome="confirmed",route="audit"} 1
	// handoff_relay_events_total{outcome="failed",route="audit"} 0
	// handoff_relay_events_total{outcome="outage",route="audit"} 0
	// handoff_relay_events_total{outcome="rejected",route="audit"} 0
}
