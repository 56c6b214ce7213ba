package pgxdb

import (
	"context"
	"database/sql"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/handoff/handoff/db"
)

const rollbackTimeout = 5 * time.Second

// transaction sends BEGIN and COMMIT beside other statements, which saves a round trip on each.
type transaction struct {
	held   *pgxpool.Conn // nil once the transaction is over
	native nativeTx
}

func (d driver) Begin(ctx context.Context, isolation sql.IsolationLevel, first ...db.Statement) (db.Tx, error) {
	held, err := d.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	var options pgx.TxOptions
	if isolation != sql.LevelDefault {
		options.IsoLevel = pgx.TxIsoLevel(strings.ToLower(isolation.String()))
	}
	batch := &pgx.Batch{}
	batch.BeginTx(options)
	results := held.SendBatch(ctx, queue(batch, first))
	// Without first statements nothing has shown that the tables exist, which Enqueue must say at once.
	tx := &transaction{held, nativeTx{Tx: results.Tx(), exposed: len(first) == 0}}
	if err := results.Close(); err != nil {
		tx.Rollback()
		return nil, err
	}
	return tx, nil
}

func (t *transaction) Run(ctx context.Context, statements ...db.Statement) error {
	return t.native.run(ctx, statements...)
}

func (t *transaction) Commit(ctx context.Context, last ...db.Statement) error {
	defer t.Rollback()
	// PostgreSQL answers COMMIT in a failed transaction with a rollback and no error.
	if t.held != nil && t.held.Conn().PgConn().TxStatus() == 'E' {
		return pgx.ErrTxCommitRollback
	}
	return t.Run(ctx, append(last[:len(last):len(last)], db.Statement{SQL: "COMMIT"})...)
}

func (t *transaction) Rollback() {
	if t.held == nil {
		return
	}
	if t.held.Conn().PgConn().TxStatus() != 'I' {
		ctx, cancel := context.WithTimeout(context.Background(), rollbackTimeout)
		defer cancel()
		// If this fails, the pool destroys the connection, which rolls back too.
		_, _ = t.held.Exec(ctx, "ROLLBACK")
	}
	// A caller who kept the transaction must not reach a connection that now serves someone else.
	t.native = nativeTx{Tx: closedTx, exposed: true}
	t.held.Release()
	t.held = nil
}

var closedTx = func() pgx.Tx {
	batch := &pgx.Batch{}
	batch.BeginTx(pgx.TxOptions{})
	return pgx.FailedBatchResults(batch, pgx.ErrTxClosed).Tx()
}()
