package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

const (
	deadEvents = 100_000
	deadID     = "00000000-0000-4000-8000-invoices7"
	oldID      = "00000000-0000-4000-8000-orders7"
)

// makeIncident fills the log with invoices that are dead on the route "billing", and with n orders after them, none of
// which the route "archive" has delivered. No relay runs either. The index is as a running relay would have left it.
func makeIncident(t *trial, pool db.Pool, n int) error {
	s := store.New(pool)
	if _, err := s.Migrate(t.ctx); err != nil {
		return err
	}
	if err := s.Register(t.ctx, store.NewRoute{
		Definition: store.Definition{Name: "archive", Kind: store.LogRoute, Topics: "*", Destination: "discard:"},
	}); err != nil {
		return err
	}
	if err := insertSeries(t.ctx, pool, "invoices", `concat('invoice-', i)`, deadEvents); err != nil {
		return err
	}
	stop := t.background(func(ctx context.Context) error {
		return relay.Run(ctx, pool, relay.Config{Logger: silence, Routes: []relay.Route{{
			Name: "billing", Topics: []string{"invoices"},
			Sink: transport.Func(func(_ context.Context, e transport.Event) error {
				return retry.Reject(fmt.Errorf("answered 422 Unprocessable Entity: %s has no %s", e.Key, []string{"total", "currency", "payer"}[e.Seq%3]))
			}),
		}}})
	})
	if err := t.await("dead events", deadEvents, func() (int, error) {
		parked, err := s.ParkedCounts(t.ctx)
		return int(parked["billing"].Dead), err
	}); err != nil {
		return err
	}
	stop()
	if err := insertSeries(t.ctx, pool, topic, fmt.Sprintf(`concat('order-', i %% %d)`, usualLoad.keys), n); err != nil {
		return err
	}
	for indexer, more := s.Indexer(), true; more; {
		_, unnumbered, err := s.Number(t.ctx)
		if err == nil {
			more, err = indexer.Step(t.ctx)
		}
		if more = more || unnumbered; err != nil {
			return err
		}
	}
	if pool.Dialect() == db.Postgres {
		return pool.Run(t.ctx, db.Statement{SQL: `VACUUM ANALYZE`})
	}
	return nil
}

// insertSeries adds n events in plain SQL that every database takes. key is an expression over their number i.
func insertSeries(ctx context.Context, pool db.Pool, topic, key string, n int) error {
	const side = 300
	payload := `{"note":"` + strings.Repeat("x", usualLoad.bytes-len(`{"note":""}`)) + `"}`
	for first := 0; first < n; first += side * side {
		if err := pool.Run(ctx, db.Statement{SQL: fmt.Sprintf(`INSERT INTO handoff_events (event_id, topic, event_key, event_type, content_type, payload)
			WITH RECURSIVE d(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM d WHERE i + 1 < %[1]d), n(i) AS (SELECT %[2]d + a.i * %[1]d + b.i FROM d a, d b)
			SELECT concat('00000000-0000-4000-8000-%[3]s', i), '%[3]s', %[4]s, '%[5]s', '%[6]s', '%[7]s' FROM n WHERE i < %[8]d`,
			side, first, topic, key, eventType, contentType, payload, n)}); err != nil {
			return err
		}
	}
	return nil
}
