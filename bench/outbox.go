package main

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/internal/event"
)

// An outbox is Handoff or a peer, on one database.
type outbox interface {
	migrate(ctx context.Context) error
	// enqueue stores the events the way that the system's users would.
	enqueue(ctx context.Context, tx pgx.Tx, events ...handoff.Event) error
	// relay delivers until ctx ends, and then stops cleanly.
	relay(ctx context.Context, to *destination) error
}

// A system is a kind of outbox.
type system struct {
	name string
	open func(*database, tuning) (outbox, error)
	// table holds the events, and serial numbers its rows.
	table, serial string
	// copyColumns, if set, let COPY fill a backlog. They take the id, topic, key, type, payload and, if there is a sixth, content type.
	copyColumns []string
}

var systems = []system{handoffSystem, watermillSystem, riverSystem, skipLockedSystem}

// A tuning is what a peer is set up for. Handoff ignores it.
type tuning int

const (
	forThroughput tuning = iota
	forLatency
)

// poll is the pause after a peer has found nothing.
func (tune tuning) poll() time.Duration {
	if tune == forLatency {
		return time.Millisecond
	}
	return 5 * time.Millisecond
}

// batchSize is the number of events that the batching peers read at once.
const batchSize = 1000

var (
	warnings = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	silence  = slog.New(slog.DiscardHandler)
)

// everySystem returns a contestant for each system.
func everySystem(run func(*trial, system) (figures, error)) []contestant {
	var all []contestant
	for _, s := range systems {
		all = append(all, contestant{s.name, func(t *trial) (figures, error) { return run(t, s) }})
	}
	return all
}

// install creates the system's tables in d.
func (s system) install(ctx context.Context, d *database, tune tuning) (outbox, error) {
	box, err := s.open(d, tune)
	if err != nil {
		return nil, err
	}
	return box, box.migrate(ctx)
}

// empty returns the system on a new database.
func (s system) empty(t *trial, tune tuning) (*database, outbox, error) {
	d, err := t.database()
	if err != nil {
		return nil, nil, err
	}
	box, err := s.install(t.ctx, d, tune)
	return d, box, err
}

// backlog returns a new database in which n events wait.
func (s system) backlog(t *trial, l load, n int) (*database, error) {
	return t.prepared(l.describe(s.table, n), func(d *database) error { return s.stock(t.ctx, d, l, n) })
}

// stock turns an empty database into one in which n events wait.
func (s system) stock(ctx context.Context, d *database, l load, n int) error {
	box, err := s.install(ctx, d, forThroughput)
	if err != nil {
		return err
	}
	if err := s.fill(ctx, d, box, l, n); err != nil {
		return err
	}
	return s.vacuum(ctx, d)
}

// vacuum gives the planner its statistics, and leaves autovacuum nothing to start on during a measurement.
func (s system) vacuum(ctx context.Context, d *database) error {
	_, err := d.Exec(ctx, "VACUUM ANALYZE "+s.table)
	return err
}

// fill stores the events with the numbers below n.
func (s system) fill(ctx context.Context, d *database, box outbox, l load, n int) error {
	events := l.source()
	if s.copyColumns != nil {
		_, err := d.CopyFrom(ctx, pgx.Identifier{s.table}, s.copyColumns, pgx.CopyFromSlice(n, func(number int) ([]any, error) {
			e := events(number)
			return []any{event.NewID(), e.Topic, e.Key, e.Type, e.Payload, e.ContentType}[:len(s.copyColumns)], nil
		}))
		return err
	}
	for first := 0; first < n; first += batchSize {
		if err := commit(ctx, d, box, events.series(first, min(first+batchSize, n))...); err != nil {
			return err
		}
	}
	return nil
}

// commit enqueues the events in a transaction of their own.
func commit(ctx context.Context, d *database, box outbox, events ...handoff.Event) error {
	return pgx.BeginFunc(ctx, d, func(tx pgx.Tx) error { return box.enqueue(ctx, tx, events...) })
}

// leaveOpen enqueues e in a transaction that stays open until the caller commits it.
func leaveOpen(t *trial, d *database, box outbox, e handoff.Event) (pgx.Tx, error) {
	tx, err := d.Begin(t.ctx)
	if err != nil {
		return nil, err
	}
	t.onClose(func() error { _ = tx.Rollback(context.Background()); return nil })
	return tx, box.enqueue(t.ctx, tx, e)
}

func startRelay(t *trial, box outbox, to *destination) (stop func()) {
	return t.background(func(ctx context.Context) error { return box.relay(ctx, to) })
}
