// Package gormdb connects Handoff to a database through GORM.
package gormdb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/sqldb"
)

// ErrNoTransaction is the error for a handle that is not a transaction. GORM has one type for both,
// and an event stored outside the transaction would outlive its rollback.
var ErrNoTransaction = errors.New("gormdb: the handle is not a transaction; pass the tx that db.Transaction or db.Begin gives")

// New returns the driver for a handle that gorm.Open returned, which stays the caller's to close.
func New(handle *gorm.DB) (db.Driver[*gorm.DB], error) {
	dialect := db.Dialect(handle.Name())
	if !slices.Contains([]db.Dialect{db.Postgres, db.MySQL, db.SQLite}, dialect) {
		return nil, fmt.Errorf("gormdb: Handoff does not support the dialect %q", dialect)
	}
	pool, err := handle.DB()
	if err != nil {
		return nil, fmt.Errorf("gormdb: %w", err)
	}
	return driver{sqldb.New(pool, dialect), handle}, nil
}

type driver struct {
	db.Driver[*sql.Tx]
	handle *gorm.DB
}

func (d driver) Conn(handle *gorm.DB) db.Conn {
	if handle == nil || handle.Statement == nil {
		return refusal{ErrNoTransaction}
	}
	pool := handle.Statement.ConnPool
	if prepared, ok := pool.(*gorm.PreparedStmtTX); ok {
		pool = prepared.Tx
	}
	if tx, ok := pool.(*sql.Tx); ok && tx != nil {
		return d.Driver.Conn(tx)
	}
	return refusal{errors.Join(ErrNoTransaction, handle.Error)}
}

func (d driver) Native(tx db.Tx) *gorm.DB {
	// Giving a context makes the session copy its statement, so the shared handle stays as it is.
	session := d.handle.Session(&gorm.Session{NewDB: true, Context: context.Background()})
	session.Statement.ConnPool = d.Driver.Native(tx)
	return session
}

type refusal struct{ err error }

func (r refusal) Run(context.Context, ...db.Statement) error { return r.err }
