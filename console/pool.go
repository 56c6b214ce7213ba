package console

import (
	"context"
	"database/sql"

	"github.com/handoff/handoff/db"
)

// A markedPool returns only internal errors.
type markedPool struct{ db.Pool }

func (p markedPool) Run(ctx context.Context, statements ...db.Statement) error {
	return mark(p.Pool.Run(ctx, statements...))
}

func (p markedPool) Begin(ctx context.Context, isolation sql.IsolationLevel, first ...db.Statement) (db.Tx, error) {
	tx, err := p.Pool.Begin(ctx, isolation, first...)
	if err != nil {
		return nil, mark(err)
	}
	return markedTx{tx}, nil
}

type markedTx struct{ db.Tx }

func (t markedTx) Run(ctx context.Context, statements ...db.Statement) error {
	return mark(t.Tx.Run(ctx, statements...))
}

func (t markedTx) Commit(ctx context.Context, last ...db.Statement) error {
	return mark(t.Tx.Commit(ctx, last...))
}
