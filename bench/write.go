package main

import (
	"context"
	"database/sql"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib" // The driver "pgx".
	"golang.org/x/sync/errgroup"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/sqldb"
)

const (
	writers = 8
	// warmUp transactions open the connections and prepare their statements before a measurement.
	warmUp       = 25 * writers
	transactions = 6000

	createOrders = `CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, reference text NOT NULL, total bigint NOT NULL)`
	insertOrder  = `INSERT INTO orders (reference, total) VALUES ($1, 4990)`

	noEventName = "no event"
)

func init() {
	perSecond := []string{"transactions/s"}
	noSlower := target{what: "Handoff ÷ the fastest peer", value: ratio(0, handoffName, watermillName, riverName, skipLockedName), atLeast: 1}
	register(scenario{
		name: "write-alone", rank: 20, title: "A business transaction with one event, 8 writers, no relay", columns: perSecond,
		contestants: append(everySystem(writeAlone),
			contestant{"Handoff, plain SQL", writeWithPlainSQL},
			contestant{"Handoff, database/sql", writeWithDatabaseSQL},
			contestant{noEventName, writeNoEvent}),
		targets: []target{noSlower, {what: "Handoff ÷ no event", value: ratio(0, handoffName, noEventName)}},
	}, scenario{
		name: "write-relayed", rank: 21, title: "A business transaction with one event, 8 writers, each relay delivering to JetStream",
		columns: []string{"transactions/s", "% delivered when the writers end"}, contestants: everySystem(writeRelayed),
		targets: []target{noSlower},
	}, scenario{
		name: "write-bulk", rank: 22, title: "Enqueue 1,000 events in one call, 1 writer", columns: eventsPerSecond,
		contestants: everySystem(writeBulk),
	})
}

// concurrently calls work with each number from first up to, and without, end.
func concurrently(ctx context.Context, workers, first, end int, work func(ctx context.Context, number int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	var taken atomic.Int64
	for range workers {
		group.Go(func() error {
			for {
				number := first + int(taken.Add(1)) - 1
				if number >= end {
					return nil
				}
				if err := work(ctx, number); err != nil {
					return err
				}
			}
		})
	}
	return group.Wait()
}

// A transaction commits an order with its event.
type transaction func(context.Context, handoff.Event) error

type enqueuer func(context.Context, pgx.Tx, ...handoff.Event) error

func placeOrder(d *database, enqueue enqueuer) transaction {
	return func(ctx context.Context, e handoff.Event) error {
		return pgx.BeginFunc(ctx, d, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, insertOrder, e.Key); err != nil {
				return err
			}
			return enqueue(ctx, tx, e)
		})
	}
}

func placeOrderWithSQL(pool *sql.DB, box *handoff.Outbox[*sql.Tx]) transaction {
	return func(ctx context.Context, e handoff.Event) error {
		tx, err := pool.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback()
		if _, err := tx.ExecContext(ctx, insertOrder, e.Key); err != nil {
			return err
		}
		if err := box.Enqueue(ctx, tx, e); err != nil {
			return err
		}
		return tx.Commit()
	}
}

// shop returns the system on a new database that also has the table of orders.
func shop(t *trial, s system, tune tuning) (*database, outbox, error) {
	d, box, err := s.empty(t, tune)
	if err == nil {
		_, err = d.Exec(t.ctx, createOrders)
	}
	return d, box, err
}

// written is the number of transactions that write commits.
func written(t *trial) int { return warmUp + t.scaled(transactions) }

// write measures the writers' transactions in a second.
func write(t *trial, one transaction) (figures, error) {
	events := usualLoad.source()
	work := func(ctx context.Context, number int) error { return one(ctx, events(number)) }
	if err := concurrently(t.ctx, writers, 0, warmUp, work); err != nil {
		return nil, err
	}
	return t.rate(written(t)-warmUp, func() error { return concurrently(t.ctx, writers, warmUp, written(t), work) })
}

// writeInto is write that then finds a row in the table for each transaction.
func writeInto(t *trial, d *database, table string, one transaction) (figures, error) {
	f, err := write(t, one)
	if err != nil {
		return nil, err
	}
	return f, d.expectRows(t.ctx, table, written(t))
}

func writeAlone(t *trial, s system) (figures, error) {
	d, box, err := shop(t, s, forThroughput)
	if err != nil {
		return nil, err
	}
	return writeInto(t, d, s.table, placeOrder(d, box.enqueue))
}

func writeNoEvent(t *trial) (figures, error) {
	d, _, err := shop(t, handoffSystem, forThroughput)
	if err != nil {
		return nil, err
	}
	return writeInto(t, d, "orders", placeOrder(d, func(context.Context, pgx.Tx, ...handoff.Event) error { return nil }))
}

func writeWithPlainSQL(t *trial) (figures, error) {
	d, _, err := shop(t, handoffSystem, forThroughput)
	if err != nil {
		return nil, err
	}
	return writeInto(t, d, handoffSystem.table, placeOrder(d, func(ctx context.Context, tx pgx.Tx, events ...handoff.Event) error {
		e := &events[0]
		_, err := tx.Exec(ctx, `INSERT INTO handoff_events (topic, event_key, event_type, payload) VALUES ($1, $2, $3, $4)`,
			e.Topic, e.Key, e.Type, string(e.Payload))
		return err
	}))
}

func writeWithDatabaseSQL(t *trial) (figures, error) {
	d, _, err := shop(t, handoffSystem, forThroughput)
	if err != nil {
		return nil, err
	}
	pool, err := sql.Open("pgx", d.url)
	if err != nil {
		return nil, err
	}
	t.onClose(pool.Close)
	pool.SetMaxIdleConns(writers)
	return writeInto(t, d, handoffSystem.table, placeOrderWithSQL(pool, handoff.New(sqldb.New(pool, db.Postgres))))
}

func writeRelayed(t *trial, s system) (figures, error) {
	d, box, err := shop(t, s, forThroughput)
	if err != nil {
		return nil, err
	}
	to, err := opener(toJetStream).forEvents(t, written(t))
	if err != nil {
		return nil, err
	}
	startRelay(t, box, to)
	f, err := write(t, placeOrder(d, box.enqueue))
	if err != nil {
		return nil, err
	}
	// A relay that falls behind leaves its writers more of the machine.
	f = append(f, 100*float64(to.arrived())/float64(written(t)))
	return f, to.verify(written(t))
}

func writeBulk(t *trial, s system) (figures, error) {
	d, box, err := s.empty(t, forThroughput)
	if err != nil {
		return nil, err
	}
	calls, events := t.scaled(20), usualLoad.source().series(0, 1000)
	call := func(ctx context.Context, _ int) error { return commit(ctx, d, box, events...) }
	if err := call(t.ctx, 0); err != nil {
		return nil, err
	}
	f, err := t.rate(calls*len(events), func() error { return concurrently(t.ctx, 1, 0, calls, call) })
	if err != nil {
		return nil, err
	}
	return f, d.expectRows(t.ctx, s.table, (1+calls)*len(events))
}
