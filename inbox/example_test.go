package inbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/sqldb"
	"github.com/handoff/handoff/db/sqlite"
	"github.com/handoff/handoff/inbox"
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
	_, err = pool.ExecContext(ctx, "CREATE TABLE shipments (order_id TEXT)")
	check(err)

	warehouse, err := inbox.New(box, "warehouse", func(ctx context.Context, tx *sql.Tx, e handoff.Event) error {
		_, err := tx.ExecContext(ctx, "INSERT INTO shipments VALUES (?)", e.Key)
		return err
	})
	check(err)

	// A service calls warehouse.Run with a broker's receiver. Here one event arrives twice, by hand.
	e := handoff.Event{ID: "event-1", Topic: "orders", Key: "42", Type: "OrderCreated"}
	check(warehouse.Apply(ctx, e))
	check(warehouse.Apply(ctx, e))

	var shipments int
	check(pool.QueryRowContext(ctx, "SELECT count(*) FROM shipments").Scan(&shipments))
	fmt.Println("shipments:", shipments)
	// Output: shipments: 1
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
