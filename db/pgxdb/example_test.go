package pgxdb_test

import (
	"context"
	"log"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db/pgxdb"
)

func ExampleNew() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, "postgres://localhost/shop")
	check(err)
	defer pool.Close()
	box := handoff.New(pgxdb.New(pool))
	check(box.Migrate(ctx))

	check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "UPDATE orders SET paid = true WHERE id = $1", 42); err != nil {
			return err
		}
		return box.Enqueue(ctx, tx, handoff.JSON("orders", "42", "OrderPaid", nil))
	}))
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
