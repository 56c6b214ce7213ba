package sqldb_test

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

// For a server, open the pool with sql.Open and any driver, and name db.Postgres or db.MySQL.
func ExampleNew() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	pool, err := sqlite.Open(ctx, filepath.Join(dir, "shop.db"))
	check(err)
	defer func() { check(pool.Close()) }()
	box := handoff.New(sqldb.New(pool, db.SQLite))
	check(box.Migrate(ctx))

	tx, err := pool.BeginTx(ctx, nil)
	check(err)
	defer tx.Rollback()
	check(box.Enqueue(ctx, tx, handoff.JSON("orders", "42", "OrderCreated", "tea")))
	fmt.Println(box.Driver().Dialect(), tx.Commit())
	// Output: sqlite <nil>
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
