// Package store holds every query of Handoff, once, and what differs between dialects.
package store

import (
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/handoff/handoff/db"
)

// A Store is Handoff's tables in one database.
type Store struct {
	pool db.Pool
	*dialect
	insertOneEvent string
	nextFullLook   atomic.Pointer[time.Time] // of [Store.Number]
}

// New returns the store in pool. It panics on a dialect that package db does not name.
func New(pool db.Pool) *Store {
	d, err := dialectOf(pool.Dialect())
	if err != nil {
		panic("handoff: " + err.Error())
	}
	return &Store{pool: pool, dialect: d, insertOneEvent: d.placeholders(d.insertEvents() + `VALUES (` + placeholderList(10) + `)`)}
}

// Pool returns the database.
func (s *Store) Pool() db.Pool { return s.pool }

// LateRows reports whether a lower sequence number can appear after a higher one.
func (s *Store) LateRows() bool { return s.holders != "" }

// A fragment is SQL with ? for each argument. Passed as an argument itself, it is spliced in.
type fragment struct {
	sql  string
	args []any
}

// raw returns SQL that has no arguments and never holds a user's text.
func raw(sql string) fragment { return fragment{sql: sql} }

// statement builds a statement from SQL with ? for each argument or fragment.
func (s *Store) statement(query string, args ...any) db.Statement {
	f := splice(query, args...)
	return db.Statement{SQL: s.placeholders(f.sql), Args: f.args}
}

// scanning returns the statement with each of its rows scanned into dest.
func scanning(statement db.Statement, dest ...any) db.Statement {
	statement.Row = func(row db.Row) error { return row.Scan(dest...) }
	return statement
}

// eachRow is scanning that calls then after each row.
func eachRow(statement db.Statement, then func(), dest ...any) db.Statement {
	statement.Row = func(row db.Row) error {
		if err := row.Scan(dest...); err != nil {
			return err
		}
		then()
		return nil
	}
	return statement
}

// counting returns the statement with the number of rows it changes stored in affected.
func counting(statement db.Statement, affected *int64) db.Statement {
	statement.Affected = affected
	return statement
}

// begin opens a transaction of Handoff's own. first must start with a write, which is what SQLite locks on.
func (s *Store) begin(ctx context.Context, first ...db.Statement) (db.Tx, error) {
	if s.settings.SQL != "" {
		first = append([]db.Statement{s.settings}, first...)
	}
	return s.pool.Begin(ctx, sql.LevelReadCommitted, first...)
}

// write runs the statements in a transaction of their own.
func (s *Store) write(ctx context.Context, statements ...db.Statement) error {
	tx, err := s.begin(ctx)
	if err != nil {
		return err
	}
	return tx.Commit(ctx, statements...)
}

// read runs queries, in a transaction only where they need its settings.
func (s *Store) read(ctx context.Context, queries func(db.Conn) error) error {
	if !s.steersPlanner {
		return queries(s.pool)
	}
	tx, err := s.begin(ctx)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := queries(tx); err != nil {
		return err
	}
	return tx.Commit(ctx)
}

// Now returns the time on the database's clock.
func (s *Store) Now(ctx context.Context) (time.Time, error) {
	now, err := s.nowMicros(ctx)
	return timeOf(now), err
}

func (s *Store) nowMicros(ctx context.Context) (now int64, err error) {
	if err := s.pool.Run(ctx, scanning(s.statement(`SELECT ?`, s.now), &now)); err != nil {
		return 0, fmt.Errorf("reading the database's clock: %w", err)
	}
	return now, nil
}

// timeOf turns stored microseconds into a time. 0 stands for never.
func timeOf(micros int64) time.Time {
	if micros == 0 {
		return time.Time{}
	}
	return time.UnixMicro(micros).UTC()
}

// nullable stores empty text as NULL.
func nullable(text string) any {
	if text == "" {
		return nil
	}
	return text
}
