package metrics

import (
	"context"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/cached"
	"github.com/handoff/handoff/internal/store"
)

// readTimeout is half of Prometheus's default for a scrape, so that a silent database costs only its own series.
const readTimeout = 5 * time.Second

type routeSeries struct {
	*prometheus.Desc
	kind  prometheus.ValueType
	value func(r admin.RouteStatus) float64
}

func routeGauge(name, help string, value func(r admin.RouteStatus) float64) routeSeries {
	return routeSeries{prometheus.NewDesc(name, help, []string{"route", "kind"}, nil), prometheus.GaugeValue, value}
}

func (s routeSeries) asCounter() routeSeries {
	s.kind = prometheus.CounterValue
	return s
}

var perRoute = []routeSeries{
	routeGauge("handoff_route_backlog_events", "Undelivered events, with the parked and without the delayed ones.",
		func(r admin.RouteStatus) float64 { return float64(r.Backlog) }),
	routeGauge("handoff_route_oldest_age_seconds", "The age of the oldest undelivered event, or 0.",
		func(r admin.RouteStatus) float64 { return r.OldestSeconds }),
	routeGauge("handoff_route_parked_events", "Events that have failed or wait behind one of their key, with the dead ones.",
		func(r admin.RouteStatus) float64 { return float64(r.Parked) }),
	routeGauge("handoff_route_dead_events", "Events that wait for a person to retry or skip them.",
		func(r admin.RouteStatus) float64 { return float64(r.Dead) }),
	routeGauge("handoff_route_held_keys", "Keys whose first event is failing or dead.",
		func(r admin.RouteStatus) float64 { return float64(r.HeldKeys) }),
	routeGauge("handoff_route_delayed_events", "Events that wait for their delivery time.",
		func(r admin.RouteStatus) float64 { return float64(r.Delayed) }),
	routeGauge("handoff_route_delivered_events_total", "Events that any process has delivered. For a consumer, only those that had been parked.",
		func(r admin.RouteStatus) float64 { return float64(r.Delivered) }).asCounter(),
	routeGauge("handoff_route_paused", "1 if a person has paused the route.",
		func(r admin.RouteStatus) float64 { return oneIf(r.Paused) }),
	routeGauge("handoff_route_owned", "1 if a process holds the route's lease.",
		func(r admin.RouteStatus) float64 { return oneIf(r.Owner != "") }),
	routeGauge("handoff_route_stuck", "1 if anything holds the route up, even a failure that will be retried.",
		func(r admin.RouteStatus) float64 { return oneIf(r.Stuck != "") }),
	routeGauge("handoff_route_needs_attention", "1 if the route needs a person.",
		func(r admin.RouteStatus) float64 { return oneIf(r.Attention) }),
}

var (
	databaseUp   = prometheus.NewDesc("handoff_database_up", "1 if the database gave the state of the routes in time.", nil, nil)
	unrouted     = prometheus.NewDesc("handoff_unrouted_events", "Events that are dead because no route takes their topic.", nil, nil)
	transactions = prometheus.NewDesc("handoff_long_transactions", "Transactions that have been open for long, and may hold events that no route can see yet.", nil, nil)
	replayEvents = prometheus.NewDesc("handoff_replay_backlog_events", "Events that all replays together have yet to deliver.", nil, nil)
	replaysStuck = prometheus.NewDesc("handoff_replays_needing_attention", "Replays that need a person.", nil, nil)
	tablePending = prometheus.NewDesc("handoff_table_pending_rows", "Rows of an adopted table that are not in the log yet.", []string{"table"}, nil)
	tableStuck   = prometheus.NewDesc("handoff_table_stuck", "1 if anything holds an adopted table up.", []string{"table"}, nil)
)

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// A database collects what "handoff status" shows.
type database struct {
	status func() (admin.Status, error)
}

func newDatabase(pool db.Pool, logger *slog.Logger) database {
	s, failing := store.New(pool), false
	return database{cached.Func(time.Second, readTimeout, func(ctx context.Context) (admin.Status, error) {
		status, err := admin.ReadStatus(ctx, s)
		if err != nil && !failing {
			logger.Warn("the metrics lack the state of the routes until the database answers", "error", err)
		}
		failing = err != nil
		return status, err
	})}
}

func (database) Describe(descriptions chan<- *prometheus.Desc) {
	for _, series := range perRoute {
		descriptions <- series.Desc
	}
	for _, d := range []*prometheus.Desc{databaseUp, unrouted, transactions, replayEvents, replaysStuck, tablePending, tableStuck} {
		descriptions <- d
	}
}

// Collect leaves out what it does not know, since a stale or zero backlog would pass for good news.
func (d database) Collect(samples chan<- prometheus.Metric) {
	gauge := func(description *prometheus.Desc, value float64, labels ...string) {
		samples <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value, labels...)
	}
	status, err := d.status()
	if gauge(databaseUp, oneIf(err == nil)); err != nil {
		return
	}
	gauge(unrouted, float64(status.Unrouted))
	gauge(transactions, float64(len(status.Transactions)))
	var toReplay, stuckReplays float64
	for _, r := range status.Routes {
		if r.Kind == string(store.ReplayRoute) { // Each has a new name, which would be a new series.
			toReplay, stuckReplays = toReplay+float64(r.Backlog), stuckReplays+oneIf(r.Attention)
			continue
		}
		for _, series := range perRoute {
			samples <- prometheus.MustNewConstMetric(series.Desc, series.kind, series.value(r), r.Name, r.Kind)
		}
	}
	gauge(replayEvents, toReplay)
	gauge(replaysStuck, stuckReplays)
	for _, t := range status.Tables {
		gauge(tablePending, float64(t.Pending), t.Name)
		gauge(tableStuck, oneIf(t.Stuck != ""), t.Name)
	}
}
