package webhook_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"log/slog"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/sqldb"
	"github.com/handoff/handoff/db/sqlite"
	"github.com/handoff/handoff/inbox"
	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/webhook"
)

// A signed event goes from a sink to a consumer. In a service, the relay calls Send.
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
	secrets := []string{"whsec_bWFrZSB5b3VyIG93biBzZWNyZXQ="}

	receiver, err := webhook.NewReceiver(webhook.ReceiverOptions{Secrets: secrets})
	check(err)
	server := httptest.NewServer(receiver)
	defer server.Close()
	billing, err := inbox.New(box, "billing", func(_ context.Context, _ *sql.Tx, e handoff.Event) error {
		fmt.Println("applied", e.Type, e.Key)
		return nil
	}, inbox.Options{Logger: slog.New(slog.DiscardHandler)})
	check(err)
	running, stop := context.WithCancel(ctx)
	stopped := make(chan error)
	go func() { stopped <- billing.Run(running, receiver) }()

	sink, err := webhook.NewSink(server.URL, webhook.SinkOptions{Secrets: secrets})
	check(err)
	defer func() { check(sink.Close()) }()
	e := &handoff.Event{ID: "event-1", Topic: "orders", Key: "42", Type: "OrderCreated", Time: time.Now()}
	for confirmed := false; !confirmed; {
		sink.Send(ctx, transport.Batch{Events: []*handoff.Event{e}, Report: func(_ int, err error) { confirmed = err == nil }})
	}

	stop()
	check(<-stopped)
	// Output: applied OrderCreated 42
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
