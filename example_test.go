package handoff_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/sqldb"
	"github.com/handoff/handoff/db/sqlite"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	pool, err := sqlite.Open(ctx, filepath.Join(dir, "shop.db"))
	check(err)
	defer func() { check(pool.Close()) }()
	box := handoff.New(sqldb.New(pool, db.SQLite))
	check(box.Migrate(ctx))

	for _, paid := range []bool{true, false} {
		tx, err := pool.BeginTx(ctx, nil)
		check(err)
		// The application's own writes go here, in tx.
		check(box.Enqueue(ctx, tx, handoff.JSON("orders", "42", "OrderCreated", map[string]bool{"paid": paid})))
		if paid {
			check(tx.Commit())
		} else {
			check(tx.Rollback())
		}
	}

	var events int
	var payload string
	check(pool.QueryRowContext(ctx, "SELECT count(*), max(payload) FROM handoff_events").Scan(&events, &payload))
	fmt.Println(events, payload)
	// Output: 1 {"paid":true}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
