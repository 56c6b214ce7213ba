// Command app stands for an application on the SQLite file that it is given. It enqueues the events that are posted
// to /enqueue, and has a consumer at /hook that rejects each event with its payload as the error.
package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/sqldb"
	"github.com/handoff/handoff/db/sqlite"
	"github.com/handoff/handoff/inbox"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport/webhook"
)

func main() {
	ctx := context.Background()
	pool := must(sqlite.Open(ctx, os.Args[1]))
	box := handoff.New(sqldb.New(pool, db.SQLite))
	check(box.Migrate(ctx))

	receiver := must(webhook.NewReceiver(webhook.ReceiverOptions{Secrets: []string{os.Args[2]}}))
	consumer := must(inbox.New(box, "shipping", func(_ context.Context, _ *sql.Tx, e handoff.Event) error {
		return retry.Reject(errors.New(string(e.Payload)))
	}))
	go func() { log.Fatal(consumer.Run(ctx, receiver)) }()

	http.Handle("/hook", receiver)
	http.HandleFunc("POST /enqueue", func(_ http.ResponseWriter, r *http.Request) {
		var events []handoff.Event
		check(json.NewDecoder(r.Body).Decode(&events))
		tx := must(pool.BeginTx(ctx, nil))
		check(box.Enqueue(ctx, tx, events...))
		check(tx.Commit())
	})
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Printf("listening url=http://%s\n", listener.Addr())
	log.Fatal(http.Serve(listener, nil))
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
