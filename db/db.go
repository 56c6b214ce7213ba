// Package db is the contract between Handoff and a database driver.
//
// Applications pick an adapter: [github.com/handoff/handoff/db/pgxdb] for pgx, or
// [github.com/handoff/handoff/db/sqldb] for database/sql. An adapter holds no queries.
package db

import (
	"context"
	"database/sql"
)

// A Dialect is a family of databases that share their SQL.
type Dialect string

// The supported dialects.
const (
	Postgres Dialect = "postgres"
	SQLite   Dialect = "sqlite"
	MySQL    Dialect = "mysql" // MariaDB too
)

// A Statement is one piece of SQL and the place for its results.
type Statement struct {
	// SQL uses the dialect's own placeholders.
	SQL string
	// Args hold only nil, bool, int64, string and []byte.
	Args []any
	// Row, if set, is called for each result row. Its error ends the run.
	Row func(Row) error
	// Affected, if set and Row is not, receives the number of rows that the statement changed.
	Affected *int64
	// Undo, if set, takes back what the statement did to the session. It runs on the same connection once the
	// transaction is over, and if it fails the connection is closed. Only statements for MySQL that are given to Begin have it.
	Undo *Statement
}

// A Row is one result row.
type Row interface {
	// Scan takes *int64, *bool, *string, *[]byte, the [sql.Scanner] types, and *[sql.RawBytes],
	// which is nil for NULL and valid until the Row function returns.
	Scan(dest ...any) error
}

// A Conn runs statements.
type Conn interface {
	// Run runs the statements in order, in one round trip where the driver can, and stops at the first
	// error. Outside a transaction, callers rely neither on atomicity nor on separate snapshots.
	Run(ctx context.Context, statements ...Statement) error
}

// A Pool is a database. Its Run is outside any transaction.
type Pool interface {
	Conn
	Dialect() Dialect
	// Begin opens a transaction and runs first in it, in one round trip where the driver can.
	// After an error nothing is left open. ctx must last as long as the transaction.
	Begin(ctx context.Context, isolation sql.IsolationLevel, first ...Statement) (Tx, error)
}

// A Tx is a transaction that Handoff opened.
type Tx interface {
	Conn
	// Commit runs last and commits, in one round trip where the driver can. If a statement fails, nothing
	// commits. A Row function's error may come too late to stop the commit. The transaction is over either way.
	Commit(ctx context.Context, last ...Statement) error
	// Rollback ends the transaction unless it is over already. It works after the context has ended.
	Rollback()
}

// A Driver is a Pool that also knows the application's transaction type T.
type Driver[T any] interface {
	Pool
	// Conn lets Handoff run statements in the application's transaction.
	Conn(tx T) Conn
	// Native lets the application work in a transaction that this driver's Begin returned.
	Native(tx Tx) T
}

// A LazyDriver is a Driver that can save a round trip. Being one is optional.
type LazyDriver[T any] interface {
	Driver[T]
	// LazyConn is Conn for statements without results. In a transaction that Begin returned, they may wait for its next use.
	LazyConn(tx T) Conn
}
