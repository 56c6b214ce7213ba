package main

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/internal/event"
)

const skipLockedName = "SKIP LOCKED"

var (
	skipLockedColumns = []string{"event_id", "topic", "event_key", "event_type", "payload"}
	skipLockedSystem  = system{
		name: skipLockedName, table: "outbox", serial: "id", copyColumns: skipLockedColumns,
		open: func(d *database, tune tuning) (outbox, error) { return skipLocked{d, tune.poll()}, nil },
	}
)

// skipLocked is the textbook outbox. It has one relay, since a second would break a key's order.
type skipLocked struct {
	database *database
	poll     time.Duration
}

func (s skipLocked) migrate(ctx context.Context) error {
	_, err := s.database.Exec(ctx, `
		CREATE TABLE outbox (
			id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
			created_at   timestamptz NOT NULL DEFAULT now(),
			published_at timestamptz,
			event_id     text NOT NULL,
			topic        text NOT NULL,
			event_key    text NOT NULL,
			event_type   text NOT NULL,
			payload      bytea NOT NULL
		);
		CREATE INDEX outbox_pending ON outbox (id) WHERE published_at IS NULL`)
	return err
}

func (skipLocked) enqueue(ctx context.Context, tx pgx.Tx, events ...handoff.Event) (err error) {
	row := func(i int) ([]any, error) {
		e := &events[i]
		return []any{event.NewID(), e.Topic, e.Key, e.Type, e.Payload}, nil
	}
	if len(events) == 1 {
		values, _ := row(0)
		_, err = tx.Exec(ctx, `INSERT INTO outbox (event_id, topic, event_key, event_type, payload) VALUES ($1, $2, $3, $4, $5)`, values...)
	} else {
		_, err = tx.CopyFrom(ctx, pgx.Identifier{"outbox"}, skipLockedColumns, pgx.CopyFromSlice(len(events), row))
	}
	return err
}

func (s skipLocked) relay(ctx context.Context, to *destination) error {
	conn, err := pgx.Connect(ctx, s.database.url)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(context.WithoutCancel(ctx)) }()
	// A plan that was cached while the table was small must not scan it. A mark lost in a crash only repeats events.
	if _, err := conn.Exec(ctx, `SET enable_seqscan = off; SET jit = off; SET synchronous_commit = off`); err != nil {
		return err
	}
	for ctx.Err() == nil {
		var sent int
		// A stop lets the batch finish.
		if err := pgx.BeginFunc(to.trial.ctx, conn, func(tx pgx.Tx) (err error) {
			sent, err = publishPending(to.trial.ctx, tx, to)
			return err
		}); err != nil {
			return err
		}
		if sent == 0 {
			_ = sleep(ctx, s.poll) // The loop's condition sees the stop.
		}
	}
	return nil
}

func publishPending(ctx context.Context, tx pgx.Tx, to *destination) (int, error) {
	rows, err := tx.Query(ctx, `SELECT id, created_at, event_id, topic, event_key, event_type, payload FROM outbox
		WHERE published_at IS NULL ORDER BY id LIMIT $1 FOR UPDATE SKIP LOCKED`, batchSize)
	if err != nil {
		return 0, err
	}
	var (
		events []handoff.Event
		ids    []int64
		e      = handoff.Event{ContentType: contentType}
	)
	if _, err := pgx.ForEachRow(rows, []any{&e.Seq, &e.Time, &e.ID, &e.Topic, &e.Key, &e.Type, &e.Payload}, func() error {
		events, ids = append(events, e), append(ids, e.Seq)
		return nil
	}); err != nil || len(events) == 0 {
		return 0, err
	}
	if err := to.sendAll(ctx, events); err != nil {
		return 0, err
	}
	_, err = tx.Exec(ctx, `UPDATE outbox SET published_at = now() WHERE id = ANY($1)`, ids)
	return len(events), err
}
