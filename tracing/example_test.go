package tracing_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/sqldb"
	"github.com/handoff/handoff/db/sqlite"
	"github.com/handoff/handoff/inbox"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/tracing"
	"github.com/handoff/handoff/transport"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	dir := must(os.MkdirTemp("", "example"))
	defer func() { _ = os.RemoveAll(dir) }()
	pool := must(sqlite.Open(ctx, filepath.Join(dir, "shop.db")))
	defer func() { _ = pool.Close() }()
	box := handoff.New(sqldb.New(pool, db.SQLite))
	must(0, box.Migrate(ctx))

	provider := sdk.NewTracerProvider()
	tracer := tracing.New(tracing.Options{Provider: provider})
	box.ContextHeaders = tracer.Headers

	// In a server, middleware such as otelhttp starts this span.
	request, span := provider.Tracer("shop").Start(ctx, "POST /orders")
	tx := must(pool.BeginTx(request, nil))
	defer tx.Rollback()
	must(0, box.Enqueue(request, tx, handoff.JSON("orders", "42", "OrderCreated", "tea")))
	must(0, tx.Commit())
	span.End()

	consumer := must(inbox.New(box, "billing", func(ctx context.Context, _ *sql.Tx, e handoff.Event) error {
		fmt.Println(e.Type, "is in the request's trace:", trace.SpanContextFromContext(ctx).TraceID() == span.SpanContext().TraceID())
		stop()
		return nil
	}, inbox.Options{Around: tracer.Consume}))

	must(0, relay.Run(ctx, box.Driver(), relay.Config{
		Routes:     []relay.Route{{Sink: transport.Func(consumer.Apply)}},
		Middleware: []relay.Middleware{tracer.Relay},
	}))
	// Output: OrderCreated is in the request's trace: true
}
