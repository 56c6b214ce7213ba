package relay_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/sqldb"
	"github.com/handoff/handoff/db/sqlite"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/transport"
)

func Example() {
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	pool, err := sqlite.Open(ctx, filepath.Join(dir, "shop.db"))
	check(err)
	defer func() { check(pool.Close()) }()

	driver := sqldb.New(pool, db.SQLite)
	box := handoff.New(driver)
	check(box.Migrate(ctx))

	// The event commits with the application's own rows, or not at all.
	tx, err := pool.BeginTx(ctx, nil)
	check(err)
	defer tx.Rollback()
	check(box.Enqueue(ctx, tx, handoff.JSON("orders", "42", "OrderCreated", map[string]string{"item": "tea"})))
	check(tx.Commit())

	show := transport.Func(func(_ context.Context, e handoff.Event) error {
		fmt.Println(e.Topic, e.Key, e.Type, string(e.Payload))
		stop()
		return nil
	})
	check(relay.Run(ctx, driver, relay.Config{Routes: []relay.Route{{Sink: show}}, Logger: slog.New(slog.DiscardHandler)}))
	// Output: orders 42 OrderCreated {"item":"tea"}
}
