// Package metrics exports what Handoff does to Prometheus. Every name starts with "handoff_", and no label holds
// a topic, key, payload or error text.
//
// A [Metrics] is a collector, and its methods are the hooks of the relay, the idempotent handlers and the inbox.
package metrics

import (
	"cmp"
	"log/slog"
	"net/http"
	"runtime"
	"runtime/debug"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/idempotency"
	"github.com/handoff/handoff/inbox"
)

// Options configure the metrics. Zero values are the defaults.
type Options struct {
	// Database, if set, adds the state of all its routes and consumers, whichever process runs them. However
	// many scrapes come, it is read at most once a second, on one connection and for at most 5 seconds.
	Database db.Pool
	// Logger is told why the database did not answer. The default is [slog.Default].
	Logger *slog.Logger
	// Version is what handoff_build_info calls Handoff's version. The default is the one that Go has recorded.
	Version string
}

// Metrics is a [prometheus.Collector]. Register it, or serve [Metrics.Handler]. It is safe for concurrent use.
type Metrics struct {
	sent, requests, consumed *prometheus.CounterVec
	sendTime, lag            *prometheus.HistogramVec
	parts                    []prometheus.Collector
}

// New returns metrics that are registered nowhere. It does no I/O.
func New(options Options) *Metrics {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string, longer ...float64) *prometheus.HistogramVec {
		buckets := append([]float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30}, longer...)
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, []string{"route"})
	}
	m := &Metrics{
		sent:     counter("handoff_relay_events_total", "Attempts at events that this process has made, by outcome.", "route", "outcome"),
		requests: counter("handoff_idempotent_requests_total", "Protected HTTP requests, by outcome.", "outcome"),
		consumed: counter("handoff_inbox_events_total", "Events that this process has received or retried, by outcome.", "consumer", "outcome"),
		sendTime: histogram("handoff_relay_send_duration_seconds", "How long the destination took for a batch."),
		lag:      histogram("handoff_relay_lag_seconds", "The time from an event's enqueuing to the end of the send that confirmed it.", 60, 300, 1800, 3600, 21600),
	}
	m.parts = []prometheus.Collector{m.sent, m.requests, m.consumed, m.sendTime, m.lag, buildInfo(cmp.Or(options.Version, moduleVersion(), "unknown"))}
	if options.Database != nil {
		m.parts = append(m.parts, newDatabase(options.Database, cmp.Or(options.Logger, slog.Default())))
	}
	return m
}

// ObserveRequest is for [idempotency.Options.Observe].
func (m *Metrics) ObserveRequest(_ *http.Request, outcome idempotency.Outcome) {
	m.requests.WithLabelValues(string(outcome)).Inc()
}

// ObserveInbox is for [inbox.Options.Observe].
func (m *Metrics) ObserveInbox(consumer string, outcome inbox.Outcome, events int) {
	m.consumed.WithLabelValues(consumer, string(outcome)).Add(float64(events))
}

// Describe implements [prometheus.Collector].
func (m *Metrics) Describe(descriptions chan<- *prometheus.Desc) {
	for _, part := range m.parts {
		part.Describe(descriptions)
	}
}

// Collect implements [prometheus.Collector].
func (m *Metrics) Collect(samples chan<- prometheus.Metric) {
	for _, part := range m.parts {
		part.Collect(samples)
	}
}

// Handler serves the metrics, with the process's CPU time and memory, for a program that has no registry.
func (m *Metrics) Handler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(m, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{Namespace: "handoff"}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 64})
}

func moduleVersion() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		// Handoff is the main module of its binary, and a dependency of any other program.
		modules := append([]*debug.Module{&build.Main}, build.Deps...)
		if i := slices.IndexFunc(modules, func(m *debug.Module) bool { return m.Path == "github.com/handoff/handoff" }); i >= 0 {
			return modules[i].Version
		}
	}
	return ""
}

func buildInfo(version string) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "handoff_build_info", Help: "Always 1, with the versions of Handoff and Go.",
		ConstLabels: prometheus.Labels{"version": version, "goversion": runtime.Version()},
	}, func() float64 { return 1 })
}
