package main

import (
	"context"
	"database/sql"

	wsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/sqldb"
)

func init() {
	register(scenario{
		name: "drain-mariadb", rank: 70, title: "Drain a backlog from MariaDB to JetStream", columns: eventsPerSecond,
		contestants: []contestant{
			{handoffName, func(t *trial) (figures, error) { return drainMariaDB(t, t.scaled(100_000), handoffOnMariaDB) }},
			{watermillName, func(t *trial) (figures, error) { return drainMariaDB(t, t.scaled(8000), watermillOnMariaDB) }},
		},
		targets: []target{{what: "Handoff ÷ Watermill", value: ratio(0, handoffName, watermillName), atLeast: 5}},
	})
}

// A mariaDBOutbox is an outbox whose tables exist.
type mariaDBOutbox struct {
	enqueue func(context.Context, *sql.Tx, ...handoff.Event) error
	relay   func(context.Context, *destination) error
}

func handoffOnMariaDB(ctx context.Context, pool *sql.DB) (mariaDBOutbox, error) {
	box := handoff.New(sqldb.New(pool, db.MySQL))
	return mariaDBOutbox{box.Enqueue, func(ctx context.Context, to *destination) error {
		return handoffRelay{pool: box.Driver(), sink: to.sink}.run(ctx)
	}}, box.Migrate(ctx)
}

func watermillOnMariaDB(ctx context.Context, pool *sql.DB) (mariaDBOutbox, error) {
	schema := wsql.DefaultMySQLSchema{SubscribeBatchSize: batchSize, GeneratePayloadType: func(string) string { return "LONGBLOB" }}
	w, err := newWatermill(wsql.BeginnerFromStdSQL(pool), schema, wsql.DefaultMySQLOffsetsAdapter{}, forThroughput)
	if err != nil {
		return mariaDBOutbox{}, err
	}
	return mariaDBOutbox{func(ctx context.Context, tx *sql.Tx, events ...handoff.Event) error {
		return watermillEnqueue(ctx, wsql.TxFromStdSQL(tx), schema, events)
	}, w.relay}, w.migrate(ctx)
}

func drainMariaDB(t *trial, n int, open func(context.Context, *sql.DB) (mariaDBOutbox, error)) (figures, error) {
	_, pool, err := newMariaDB(t)
	if err != nil {
		return nil, err
	}
	box, err := open(t.ctx, pool)
	if err != nil {
		return nil, err
	}
	events := usualLoad.source()
	for first := 0; first < n; first += batchSize {
		tx, err := pool.BeginTx(t.ctx, nil)
		if err != nil {
			return nil, err
		}
		if err := box.enqueue(t.ctx, tx, events.series(first, min(first+batchSize, n))...); err != nil {
			return nil, err
		}
		if err := tx.Commit(); err != nil {
			return nil, err
		}
	}
	to, err := opener(toJetStream).forEvents(t, n)
	if err != nil {
		return nil, err
	}
	f, err := t.rate(n, func() error {
		defer t.background(func(ctx context.Context) error { return box.relay(ctx, to) })()
		return to.wait(n)
	})
	if err != nil {
		return nil, err
	}
	return f, to.verify(n)
}
