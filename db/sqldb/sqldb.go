// Package sqldb connects Handoff to a database through database/sql.
package sqldb

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"time"

	"github.com/handoff/handoff/db"
)

// New returns the driver for pool, which speaks dialect and stays the caller's to close.
func New(pool *sql.DB, dialect db.Dialect) db.Driver[*sql.Tx] {
	return driver{conn{pool}, pool, dialect}
}

type driver struct {
	conn
	pool    *sql.DB
	dialect db.Dialect
}

func (d driver) Dialect() db.Dialect   { return d.dialect }
func (driver) Conn(tx *sql.Tx) db.Conn { return conn{tx} }
func (driver) Native(tx db.Tx) *sql.Tx { return tx.(*transaction).tx }

func (d driver) Begin(ctx context.Context, isolation sql.IsolationLevel, first ...db.Statement) (db.Tx, error) {
	if d.dialect == db.SQLite {
		isolation = sql.LevelDefault // Always serializable.
	}
	tx, begin := &transaction{}, d.pool.BeginTx
	for _, statement := range first {
		if statement.Undo != nil {
			tx.undo = append(tx.undo, *statement.Undo)
		}
	}
	var err error
	if len(tx.undo) > 0 {
		if tx.held, err = d.pool.Conn(ctx); err != nil {
			return nil, err
		}
		begin = tx.held.BeginTx
	}
	if tx.tx, err = begin(ctx, &sql.TxOptions{Isolation: isolation}); err != nil {
		tx.release()
		return nil, err
	}
	tx.conn = conn{tx.tx}
	if err := tx.Run(ctx, first...); err != nil {
		tx.Rollback()
		return nil, err
	}
	return tx, nil
}

type transaction struct {
	conn
	tx *sql.Tx
	// held keeps the connection past the transaction, while there is something to undo.
	held *sql.Conn
	undo []db.Statement
}

func (t *transaction) Commit(ctx context.Context, last ...db.Statement) error {
	defer t.Rollback()
	if err := t.Run(ctx, last...); err != nil {
		return err
	}
	return t.tx.Commit()
}

func (t *transaction) Rollback() {
	_ = t.tx.Rollback() // A failed rollback discards the connection, which rolls back too.
	t.release()
}

const undoTimeout = 5 * time.Second

func (t *transaction) release() {
	if t.held == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), undoTimeout)
	defer cancel()
	if (conn{t.held}).Run(ctx, t.undo...) != nil {
		_ = t.held.Raw(func(any) error { return sqldriver.ErrBadConn })
	}
	_ = t.held.Close()
	t.held = nil
}

// querier is what pools and transactions have in common.
type querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

type conn struct{ querier }

func (c conn) Run(ctx context.Context, statements ...db.Statement) error {
	for _, statement := range statements {
		run := c.exec
		if statement.Row != nil {
			run = c.query
		}
		if err := run(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

func (c conn) exec(ctx context.Context, statement db.Statement) error {
	result, err := c.ExecContext(ctx, statement.SQL, statement.Args...)
	if err == nil && statement.Affected != nil {
		*statement.Affected, err = result.RowsAffected()
	}
	return err
}

func (c conn) query(ctx context.Context, statement db.Statement) error {
	rows, err := c.QueryContext(ctx, statement.SQL, statement.Args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := statement.Row(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
