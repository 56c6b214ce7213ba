// Package shop is a small shop built on Handoff, to be read and copied. "handoff demo" runs it.
//
// A write takes these steps, and none of them loses it or does it twice:
//
//	the browser   stores a command, and sends it until it is confirmed    page/commands.ts
//	the API       commits the rows, the event and the response together   orders.go, products.go
//	the relay     posts the event, signed, to the warehouse's webhook     shop.go
//	the inbox     applies the event once, and ships each order            warehouse.go
package shop

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/base64"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/sqldb"
	"github.com/handoff/handoff/examples/shop/page"
	"github.com/handoff/handoff/idempotency"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/webhook"
)

// Options are all optional.
type Options struct {
	Logger *slog.Logger
	// Mail stands for sending an email.
	Mail func(text string)
	// AroundShop and AroundWarehouse are middleware for the two servers.
	AroundShop, AroundWarehouse func(http.Handler) http.Handler
}

type shop struct {
	Options
	db  *sql.DB
	box *handoff.Outbox[*sql.Tx]
}

// Run serves the shop on listener until ctx ends. The pool is a SQLite database's.
func Run(ctx context.Context, listener net.Listener, pool *sql.DB, options Options) error {
	s := &shop{Options: options, db: pool, box: handoff.New(sqldb.New(pool, db.SQLite))}
	s.Logger = cmp.Or(s.Logger, slog.Default())
	if err := s.box.Migrate(ctx); err != nil {
		return err
	}
	if _, err := pool.ExecContext(ctx, ordersSchema+productsSchema+warehouseSchema); err != nil {
		return err
	}

	// In production the warehouse is another service, and both read the secret from their configuration.
	secret := "whsec_" + base64.StdEncoding.EncodeToString([]byte(rand.Text()))
	warehouse, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer func() { _ = warehouse.Close() }()

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.runWarehouse(ctx, warehouse, secret) })
	group.Go(func() error { return s.runRelay(ctx, "http://"+warehouse.Addr().String(), secret) })
	group.Go(func() error { return serve(ctx, listener, s.routes(), s.AroundShop) })
	return group.Wait()
}

func (s *shop) routes() http.Handler {
	options := idempotency.Options{Logger: s.Logger}
	once := func(handler idempotency.Handler[*sql.Tx]) http.Handler {
		return idempotency.Handle(s.box, UserOf, handler, options)
	}
	mux := http.NewServeMux()
	mux.Handle("POST /api/orders", once(s.placeOrder))
	mux.Handle("PUT /api/orders/{id}/note", once(s.setNote))
	mux.Handle("PUT /api/products/{id}/like", once(s.setLike))
	mux.Handle("POST /api/products/{id}/comments", once(s.addComment))
	mux.Handle("GET /api/lookup", idempotency.Lookup(s.box, UserOf, options))
	mux.Handle("GET /api/orders", s.read(s.listOrders))
	mux.Handle("GET /api/products", s.read(s.listProducts))
	mux.Handle("GET /api/comments", s.read(s.listComments))
	mux.Handle("GET /api/totals", s.read(s.totals))
	mux.Handle("GET /api/bestsellers", s.read(s.bestsellers))
	mux.Handle("GET /api/activity", s.read(s.listActivity))
	mux.Handle("POST /api/login", s.read(login))
	mux.Handle("GET /{file}", page.Handler())
	mux.Handle("GET /{$}", page.Handler())
	return mux
}

func (s *shop) runRelay(ctx context.Context, warehouseURL, secret string) error {
	sink, err := webhook.NewSink(warehouseURL, webhook.SinkOptions{Secrets: []string{secret}})
	if err != nil {
		return err
	}
	defer func() { _ = sink.Close() }()
	return relay.Run(ctx, s.box.Driver(), relay.Config{Logger: s.Logger, Routes: []relay.Route{
		{
			Name: "warehouse", Topics: []string{"orders", "likes", "comments"}, From: relay.Beginning, Sink: anyPort{sink},
			Backoff: retry.Backoff{Initial: 200 * time.Millisecond, Max: 5 * time.Second},
		},
		{Name: "customers", Topics: []string{"shipments"}, From: relay.Beginning, Sink: transport.Func(s.tellCustomer)},
	}})
}

// anyPort hides that the warehouse has another port in each run. A route refuses to change its destination unasked.
type anyPort struct{ transport.Sink }

func (anyPort) Destination() string { return "http://127.0.0.1" }

// serve serves until ctx ends, and lets the requests under way finish.
func serve(ctx context.Context, listener net.Listener, handler http.Handler, around func(http.Handler) http.Handler) error {
	if around != nil {
		handler = around(handler)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	stopped := make(chan error, 1)
	go func() { stopped <- server.Serve(listener) }()
	select {
	case err := <-stopped:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	_ = server.Shutdown(grace) // What is cut off rolls back, and its client tries again.
	err := server.Close()
	if served := <-stopped; !errors.Is(served, http.ErrServerClosed) {
		return served
	}
	return err
}
