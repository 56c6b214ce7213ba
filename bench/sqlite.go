package main

import (
	"database/sql"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/sqldb"
)

func init() {
	register(scenario{
		name: "sqlite", rank: 65, title: "Handoff on SQLite", columns: eventsPerSecond,
		contestants: []contestant{
			{"Handoff, a business transaction with one event, 8 writers", writeSQLite},
			{"Handoff, drain to JetStream", func(t *trial) (figures, error) { return drainSQLite(t, toJetStream) }},
			{"Handoff, drain to transport.Discard", func(t *trial) (figures, error) { return drainSQLite(t, toNothing) }},
		},
	})
}

func openSQLite(t *trial) (*sql.DB, *handoff.Outbox[*sql.Tx], error) {
	_, pool, err := newSQLite(t)
	if err != nil {
		return nil, nil, err
	}
	box := handoff.New(sqldb.New(pool, db.SQLite))
	return pool, box, box.Migrate(t.ctx)
}

func writeSQLite(t *trial) (figures, error) {
	pool, box, err := openSQLite(t)
	if err != nil {
		return nil, err
	}
	if _, err := pool.ExecContext(t.ctx, `CREATE TABLE orders (id integer PRIMARY KEY, reference text NOT NULL, total integer NOT NULL)`); err != nil {
		return nil, err
	}
	f, err := write(t, placeOrderWithSQL(pool, box))
	if err != nil {
		return nil, err
	}
	var rows int
	if err := pool.QueryRowContext(t.ctx, `SELECT count(*) FROM handoff_events`).Scan(&rows); err != nil {
		return nil, err
	}
	return f, expect("rows in handoff_events", rows, written(t))
}

func drainSQLite(t *trial, open opener) (figures, error) {
	pool, box, err := openSQLite(t)
	if err != nil {
		return nil, err
	}
	n := t.scaled(80_000)
	// The first events come from Go. The rest copy them, each with its own number and a new id.
	seed := min(n, usualLoad.keys)
	tx, err := pool.BeginTx(t.ctx, nil)
	if err != nil {
		return nil, err
	}
	defer tx.Rollback()
	if err := box.Enqueue(t.ctx, tx, usualLoad.source().series(0, seed)...); err != nil {
		return nil, err
	}
	if _, err := tx.ExecContext(t.ctx, `
		WITH RECURSIVE numbers (n) AS (SELECT $1 WHERE $1 < $2 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < $2)
		INSERT INTO handoff_events (topic, event_key, event_type, content_type, payload)
		SELECT topic, event_key, event_type, content_type, printf('%s%0*d%s', $3, $4, n, substr(payload, length($3) + $4 + 1))
		FROM numbers CROSS JOIN handoff_events ON seq = n % $1 + 1`, seed, n, numberPrefix, numberDigits); err != nil {
		return nil, err
	}
	if err := tx.Commit(); err != nil {
		return nil, err
	}
	if _, err := pool.ExecContext(t.ctx, `PRAGMA wal_checkpoint(TRUNCATE)`); err != nil {
		return nil, err
	}
	to, err := open.forEvents(t, n)
	if err != nil {
		return nil, err
	}
	return drain(t, to, n, handoffRelay{pool: box.Driver(), sink: to.sink}.run)
}
