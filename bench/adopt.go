package main

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/handoff/handoff/db/pgxdb"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/relay"
)

func init() {
	const indexed, bare = "Handoff, with the advised index", "Handoff, without an index"
	register(scenario{
		name: "adopt", rank: 65, title: "Adopt a table of a million published and 100,000 pending rows, to JetStream", columns: eventsPerSecond,
		contestants: []contestant{
			{indexed, func(t *trial) (figures, error) { return adoptTable(t, true) }},
			{bare, func(t *trial) (figures, error) { return adoptTable(t, false) }},
		},
		targets: []target{{what: "events/s with the index", value: figure(0, indexed), atLeast: 20_000}},
	})
}

func adoptTable(t *trial, index bool) (figures, error) {
	published, pending := t.scaled(1_000_000), t.scaled(100_000)
	d, err := t.prepared(usualLoad.describe("outbox_event", pending), func(d *database) error { return stockOwnTable(t.ctx, d, published, pending) })
	if err != nil {
		return nil, err
	}
	pool := pgxdb.New(d.Pool)
	if index {
		a, err := store.New(pool).Adopt(t.ctx, store.Table{})
		if err != nil {
			return nil, err
		}
		if _, err := d.Exec(t.ctx, a.MissingIndexes()[0]); err != nil {
			return nil, err
		}
	}
	// The tally fails the run at a number that is not pending.
	to, err := opener(toJetStream).forEvents(t, pending)
	if err != nil {
		return nil, err
	}
	f, err := drain(t, to, pending, func(ctx context.Context) error {
		return relay.Run(ctx, pool, relay.Config{Routes: []relay.Route{{Sink: to.sink}}, Adopt: []relay.Table{{Name: "outbox_event"}}, Logger: silence})
	})
	if err != nil {
		return nil, err
	}
	if err := d.expectRows(t.ctx, "outbox_event WHERE published_at IS NULL", 0); err != nil {
		return nil, err
	}
	return f, d.expectRows(t.ctx, "handoff_events", pending)
}

// stockOwnTable stores the published rows first, with the numbers after those of the pending ones.
func stockOwnTable(ctx context.Context, d *database, published, pending int) error {
	if _, err := handoffSystem.install(ctx, d, forThroughput); err != nil {
		return err
	}
	// json keeps the payload's bytes, in which the tally finds its number.
	if _, err := d.Exec(ctx, `CREATE TABLE outbox_event (event_id uuid NOT NULL, aggregate_type varchar(255), aggregate_id varchar(255),
		event_type varchar(255), payload json, published_at timestamp, retry_count int DEFAULT 0, created_at timestamp DEFAULT clock_timestamp())`); err != nil {
		return err
	}
	source, total := usualLoad.source(), published+pending
	if _, err := d.CopyFrom(ctx, pgx.Identifier{"outbox_event"},
		[]string{"event_id", "aggregate_type", "aggregate_id", "event_type", "payload", "published_at"},
		pgx.CopyFromSlice(total, func(i int) ([]any, error) {
			var publishedAt any
			if i < published {
				publishedAt = time.Now()
			}
			e := source((i + pending) % total)
			return []any{event.NewID(), e.Topic, e.Key, e.Type, e.Payload, publishedAt}, nil
		})); err != nil {
		return fmt.Errorf("filling outbox_event: %w", err)
	}
	if _, err := d.Exec(ctx, `ALTER TABLE outbox_event ADD PRIMARY KEY (event_id)`); err != nil {
		return err
	}
	return system{table: "outbox_event"}.vacuum(ctx, d)
}
