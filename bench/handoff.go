package main

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/cdc"
	"github.com/handoff/handoff/cdc/postgres"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/pgxdb"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/transport"
)

const handoffName = "Handoff"

// defaultRoute is the name of a route that was given none.
const defaultRoute = "default"

var handoffSystem = system{
	name: handoffName, table: "handoff_events", serial: "seq",
	copyColumns: []string{"event_id", "topic", "event_key", "event_type", "payload", "content_type"},
	open: func(d *database, _ tuning) (outbox, error) {
		return handoffOutbox{box: handoff.New(pgxdb.New(d.Pool))}, nil
	},
}

const cdcName = "Handoff, CDC"

var cdcSystem = func() system {
	s := handoffSystem
	s.name, s.open = cdcName, func(d *database, _ tuning) (outbox, error) {
		source, err := postgres.New(d.url)
		return handoffOutbox{handoff.New(pgxdb.New(d.Pool)), source}, err
	}
	return s
}()

type handoffOutbox struct {
	box    *handoff.Outbox[pgx.Tx]
	source cdc.Source
}

func (h handoffOutbox) migrate(ctx context.Context) error { return h.box.Migrate(ctx) }

func (h handoffOutbox) enqueue(ctx context.Context, tx pgx.Tx, events ...handoff.Event) error {
	return h.box.Enqueue(ctx, tx, events...)
}

func (h handoffOutbox) relay(ctx context.Context, to *destination) error {
	return handoffRelay{pool: h.box.Driver(), sink: to.sink, source: h.source}.run(ctx)
}

// A handoffRelay is the embedded relay with one route. Its zero values are Handoff's defaults.
type handoffRelay struct {
	pool      db.Pool
	sink      transport.Sink
	source    cdc.Source
	retention time.Duration
	// silent is for a run that kills events on purpose.
	silent bool
}

func (r handoffRelay) run(ctx context.Context) error {
	config := relay.Config{Routes: []relay.Route{{Sink: r.sink}}, Source: r.source, Retention: r.retention, Logger: warnings}
	if r.silent {
		config.Logger = silence
	}
	return relay.Run(ctx, r.pool, config)
}
