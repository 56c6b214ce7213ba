package checker

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/testenv"
)

// Writers contend for the first accounts. Each of the two after them has a slow writer of its own.
const contended = 10

// A bank is the application: it changes accounts, and records each change as a fact and, by plain SQL, as an event.
type bank struct {
	testenv.Database
	topic   string
	commits atomic.Int64
}

func newBank(t *testing.T, url, topic string) *bank {
	b := &bank{Database: testenv.Open(t, url), topic: topic}
	setup := []string{
		`CREATE TABLE accounts (id integer PRIMARY KEY, version bigint NOT NULL)`,
		`CREATE TABLE facts (id varchar(40) NOT NULL, account bigint NOT NULL, version bigint NOT NULL)`,
	}
	for id := range contended + 2 {
		setup = append(setup, fmt.Sprintf(`INSERT INTO accounts VALUES (%d, 0)`, id))
	}
	for _, sql := range setup {
		testenv.Require(t, b.Pool.Run(t.Context(), db.Statement{SQL: sql}))
	}
	return b
}

func (b *bank) change(ctx context.Context, tx db.Conn, account int64) error {
	f := fact{ID: testenv.Name(), Account: account}
	if err := tx.Run(ctx,
		db.Statement{SQL: fmt.Sprintf(`UPDATE accounts SET version = version + 1 WHERE id = %d`, account)},
		db.Statement{SQL: fmt.Sprintf(`SELECT version FROM accounts WHERE id = %d`, account), Row: func(row db.Row) error { return row.Scan(&f.Version) }},
	); err != nil {
		return err
	}
	payload, _ := json.Marshal(f)
	return tx.Run(ctx,
		db.Statement{SQL: fmt.Sprintf(`INSERT INTO handoff_events (topic, event_key, event_type, payload) VALUES ('%s', '%d', 'Changed', '%s')`, b.topic, account, payload)},
		db.Statement{SQL: fmt.Sprintf(`INSERT INTO facts VALUES ('%s', %d, %d)`, f.ID, account, f.Version)})
}

// write runs transactions until stop ends. Errors are part of the test: the facts tell what committed.
func (b *bank) write(stop context.Context, r *rand.Rand, transact func(context.Context, *rand.Rand) error) {
	for stop.Err() == nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(stop), time.Minute)
		if transact(ctx, r) == nil {
			b.commits.Add(1)
		}
		cancel()
		time.Sleep(time.Duration(r.IntN(8000)) * time.Microsecond) // Leaves the processor to the relays.
	}
}

func (b *bank) quick(ctx context.Context, r *rand.Rand) error {
	tx, err := b.Pool.Begin(ctx, 0)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	account := r.Int64N(contended)
	if r.IntN(4) == 0 { // Takes a transaction id before it waits for the account.
		if err := tx.Run(ctx, db.Statement{SQL: `INSERT INTO facts VALUES ('', -1, 0)`}); err != nil {
			return err
		}
	}
	for range 1 + r.IntN(3) {
		undone := r.IntN(8) == 0
		err := tx.Run(ctx, db.Statement{SQL: `SAVEPOINT s`})
		if err == nil {
			err = b.change(ctx, tx, account)
		}
		if err == nil && undone {
			err = tx.Run(ctx, db.Statement{SQL: `ROLLBACK TO SAVEPOINT s`})
		}
		if err != nil {
			return err
		}
	}
	if r.IntN(10) == 0 {
		return context.Canceled
	}
	return tx.Commit(ctx)
}

func (b *bank) longOpen(ctx context.Context, r *rand.Rand) error {
	tx, err := b.Pool.Begin(ctx, 0)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := b.change(ctx, tx, contended); err != nil {
		return err
	}
	if b.Dialect != db.SQLite { // It has one writer.
		time.Sleep(time.Duration(r.IntN(1500)) * time.Millisecond)
	}
	return tx.Commit(ctx)
}

// twoPhase leaves a transaction prepared, also across a restart. Its next call ends it.
func (b *bank) twoPhase(ctx context.Context, r *rand.Rand) error {
	if err := b.endPrepared(ctx, []string{"COMMIT", "COMMIT", "ROLLBACK"}[r.IntN(3)]); err != nil {
		return err
	}
	tx, err := b.Pool.Begin(ctx, 0)
	if err != nil {
		return err
	}
	if err = b.change(ctx, tx, contended+1); err == nil {
		err = tx.Run(ctx, db.Statement{SQL: `PREPARE TRANSACTION 'checker'`})
	}
	tx.Rollback()
	time.Sleep(time.Duration(r.IntN(1500)) * time.Millisecond)
	return err
}

func (b *bank) endPrepared(ctx context.Context, how string) error {
	if err := b.Pool.Run(ctx, db.Statement{SQL: how + ` PREPARED 'checker'`}); err != nil && !strings.Contains(err.Error(), "does not exist") {
		return err
	}
	return nil
}

func (b *bank) facts(t *testing.T) map[fact]bool {
	facts := map[fact]bool{}
	testenv.Require(t, b.Pool.Run(t.Context(), db.Statement{SQL: `SELECT id, account, version FROM facts WHERE account >= 0`, Row: func(row db.Row) error {
		var f fact
		err := row.Scan(&f.ID, &f.Account, &f.Version)
		facts[f] = true
		return err
	}}))
	return facts
}
