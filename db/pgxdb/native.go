package pgxdb

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/handoff/handoff/db"
)

// nativeTx is the application's view of a transaction. Ending it early would part the effect from its claim.
//
// An Enqueue waits here and goes out with the commit, which saves a round trip. Every other use sends it
// first, so the application's queries and savepoints find it where it was called.
type nativeTx struct {
	pgx.Tx
	waiting []db.Statement
	// exposed says that nothing may wait, as when the application has another way to the connection.
	exposed bool
	// lost is why waiting statements may not have run. The transaction must then not commit.
	lost error
}

var errNotYours = errors.New("pgxdb: Handoff ends this transaction; return from the handler instead")

func (*nativeTx) Commit(context.Context) error   { return errNotYours }
func (*nativeTx) Rollback(context.Context) error { return errNotYours }

// run sends what waits, and the statements.
func (t *nativeTx) run(ctx context.Context, statements ...db.Statement) error {
	if t.lost != nil {
		return t.lost
	}
	if t.waiting == nil {
		return conn{t.Tx}.Run(ctx, statements...)
	}
	statements, t.waiting = append(t.waiting, statements...), nil
	t.lost = conn{t.Tx}.Run(ctx, statements...)
	return t.lost
}

type lazyConn struct{ *nativeTx }

func (t lazyConn) Run(ctx context.Context, statements ...db.Statement) error {
	if t.exposed || t.waiting != nil || t.lost != nil || ctx.Err() != nil || t.Tx.Conn().PgConn().TxStatus() != 'T' {
		return t.run(ctx, statements...)
	}
	for _, statement := range statements {
		statement.Args = slices.Clone(statement.Args)
		for i, arg := range statement.Args {
			if payload, ok := arg.([]byte); ok {
				statement.Args[i] = bytes.Clone(payload) // The caller may use it again.
			}
		}
		t.waiting = append(t.waiting, statement)
	}
	return nil
}

// flushed returns the transaction with nothing waiting. A failure shows in the commit at the latest.
func (t *nativeTx) flushed(ctx context.Context) pgx.Tx {
	_ = t.run(ctx)
	return t.Tx
}

// expose is flushed for a caller who gets another way to the connection.
func (t *nativeTx) expose(ctx context.Context) pgx.Tx {
	ctx, cancel := context.WithTimeout(ctx, rollbackTimeout)
	defer cancel()
	t.exposed = true
	return t.flushed(ctx)
}

func (t *nativeTx) Begin(ctx context.Context) (pgx.Tx, error) { return t.expose(ctx).Begin(ctx) }
func (t *nativeTx) Conn() *pgx.Conn                           { return t.expose(context.Background()).Conn() }
func (t *nativeTx) LargeObjects() pgx.LargeObjects {
	return t.expose(context.Background()).LargeObjects()
}

func (t *nativeTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return t.flushed(ctx).Exec(ctx, sql, args...)
}

func (t *nativeTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return t.flushed(ctx).Query(ctx, sql, args...)
}

func (t *nativeTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return t.flushed(ctx).QueryRow(ctx, sql, args...)
}

func (t *nativeTx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	return t.flushed(ctx).SendBatch(ctx, batch)
}

func (t *nativeTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error) {
	return t.flushed(ctx).CopyFrom(ctx, table, columns, rows)
}
