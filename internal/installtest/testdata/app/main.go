// Command app is another module's program: it enqueues an event and relays it.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/sqldb"
	"github.com/handoff/handoff/db/sqlite"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/transport"
)

func main() {
	ctx, stop := context.WithTimeout(context.Background(), 2*time.Minute)
	defer stop()
	pool, err := sqlite.Open(ctx, "app.db")
	check(err)
	box := handoff.New(sqldb.New(pool, db.SQLite))
	check(box.Migrate(ctx))
	tx, err := pool.BeginTx(ctx, nil)
	check(err)
	check(box.Enqueue(ctx, tx, handoff.JSON("orders", "42", "OrderCreated", "tea")))
	check(tx.Commit())
	show := transport.Func(func(_ context.Context, e handoff.Event) error {
		fmt.Println(e.Topic, e.Key, string(e.Payload))
		stop()
		return nil
	})
	check(relay.Run(ctx, box.Driver(), relay.Config{Routes: []relay.Route{{Sink: show}}}))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
