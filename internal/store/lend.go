package store

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/handoff/handoff/db"
)

// A handler may keep an error to itself. PostgreSQL then refuses the commit. But MySQL, after a deadlock, and SQLite
// roll the transaction back and let the connection go on. There a savepoint shows whether it is still the same one.

// beginLent opens a transaction that a user's handler will work in.
func (s *Store) beginLent(ctx context.Context, isolation sql.IsolationLevel, first ...db.Statement) (db.Tx, error) {
	if s.name == db.MySQL {
		// Or each statement after the deadlock would commit by itself.
		first = append(first, db.Statement{
			SQL:  `SET @handoff_autocommit = @@session.autocommit, SESSION autocommit = 0`,
			Undo: &db.Statement{SQL: `SET SESSION autocommit = coalesce(@handoff_autocommit, @@session.autocommit), @handoff_autocommit = NULL`},
		})
	}
	if s.name != db.Postgres {
		first = append(first, db.Statement{SQL: `SAVEPOINT handoff`})
	}
	tx, err := s.pool.Begin(ctx, isolation, first...)
	return tx, explainMissing(err)
}

// CommitLent runs last and commits, unless the transaction has ended under its handler.
func (s *Store) CommitLent(ctx context.Context, tx db.Tx, last ...db.Statement) error {
	if s.name != db.Postgres {
		if err := tx.Run(ctx, db.Statement{SQL: `RELEASE SAVEPOINT handoff`}); err != nil {
			tx.Rollback()
			return fmt.Errorf("the transaction has ended, perhaps for an error that a handler did not return: %w", err)
		}
	}
	return tx.Commit(ctx, last...)
}
