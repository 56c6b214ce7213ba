// Package sqlite opens a SQLite file, in pure Go, with the settings that Handoff's promises need.
package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"time"

	engine "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"
)

const (
	// busyTimeout bounds the wait for the write lock. waitWhenBusy says the same to SQLite.
	busyTimeout  = 30 * time.Second
	waitWhenBusy = "PRAGMA busy_timeout = 30000"
	failWhenBusy = "PRAGMA busy_timeout = 0"
)

// Open opens or creates the database file at path, with a write-ahead log, synchronous=FULL and foreign
// keys. Transactions take the write lock when they begin, and wait their turn for up to 30 seconds.
// Pass the result to sqldb.New with db.SQLite.
func Open(ctx context.Context, path string) (*sql.DB, error) {
	if path == "" || path == ":memory:" {
		return nil, errors.New("sqlite: the database needs the path of a file")
	}
	name := "file:" + (&url.URL{Path: path}).EscapedPath() +
		"?_txlock=immediate&_pragma=busy_timeout(30000)&_pragma=synchronous(FULL)&_pragma=foreign_keys(ON)"
	pool := sql.OpenDB(&connector{name: name, turn: make(chan struct{}, 1)})
	pool.SetMaxIdleConns(16)
	pool.SetConnMaxIdleTime(time.Minute)
	// SQLite does not wait by itself when two processes switch a new file to WAL.
	err := whileBusy(ctx, func() error {
		_, err := pool.ExecContext(ctx, "PRAGMA journal_mode = WAL")
		return err
	})
	if err != nil {
		_ = pool.Close()
		return nil, fmt.Errorf("sqlite: cannot open %s: %w", path, err)
	}
	return pool, nil
}

type connector struct {
	name string
	// turn queues this pool's writers. SQLite's own waiting is sleep and retry, which starves some for seconds.
	turn chan struct{}
}

func (*connector) Driver() driver.Driver { return &engine.Driver{} }

func (c *connector) Connect(context.Context) (driver.Conn, error) {
	opened, err := c.Driver().Open(c.name)
	if err != nil {
		return nil, err
	}
	return &conn{opened.(engineConn), c.turn}, nil
}

type engineConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.SessionResetter
	driver.Validator
}

type conn struct {
	engineConn
	turn chan struct{}
}

func (c *conn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	if options.ReadOnly {
		return c.engineConn.BeginTx(ctx, options)
	}
	select {
	case c.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(busyTimeout):
		return nil, errors.New("sqlite: another transaction has held the write lock for 30 seconds")
	}
	tx, err := c.lock(ctx, options)
	if err != nil {
		<-c.turn
		return nil, err
	}
	return transaction{tx, c.turn}, nil
}

// lock waits for other processes in Go, where the wait can be cancelled and the tries stay frequent.
func (c *conn) lock(ctx context.Context, options driver.TxOptions) (tx driver.Tx, err error) {
	steady := context.WithoutCancel(ctx)
	if _, err := c.ExecContext(steady, failWhenBusy, nil); err != nil {
		return nil, err
	}
	defer func() { _, _ = c.ExecContext(steady, waitWhenBusy, nil) }()
	err = whileBusy(ctx, func() error {
		tx, err = c.engineConn.BeginTx(steady, options)
		return err
	})
	return tx, err
}

func whileBusy(ctx context.Context, try func() error) error {
	for start := time.Now(); ; {
		err := try()
		failure, ok := errors.AsType[*engine.Error](err)
		if !ok || failure.Code()&0xff != codes.SQLITE_BUSY || time.Since(start) > busyTimeout {
			return err
		}
		select {
		case <-time.After(rand.N(time.Millisecond)): //nolint:gosec // Jitter needs no secrecy.
		case <-ctx.Done():
			return fmt.Errorf("sqlite: waiting for the write lock: %w", ctx.Err())
		}
	}
}

type transaction struct {
	driver.Tx
	turn chan struct{}
}

func (t transaction) Commit() error {
	defer func() { <-t.turn }()
	return t.Tx.Commit()
}

func (t transaction) Rollback() error {
	defer func() { <-t.turn }()
	return t.Tx.Rollback()
}
