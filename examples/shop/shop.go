// Package shop is a small shop built on Handoff, to be read and copied. "handoff demo" runs it.
//
// An order takes these steps, and none of them loses it or does it twice:
//
//	POST /api/orders   an idempotent handler stores the order and its event     orders.go
//	the relay          posts the event, signed, to the warehouse's webhook      shop.go
//	the webhook        fails on purpose, and loses an answer                    flaky.go
//	the inbox          ships the order, and enqueues an event that says so      warehouse.go
package shop

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/base64"
	"errors"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/sqldb"
	"github.com/handoff/handoff/db/sqlite"
	"github.com/handoff/handoff/idempotency"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/webhook"
)

// DatabaseFile is the name of the SQLite file in the shop's directory.
const DatabaseFile = "shop.db"

type shop struct {
	db  *sql.DB
	box *handoff.Outbox[*sql.Tx]
	// story gets a line for each step of each write, and logger what goes wrong.
	story  *log.Logger
	logger *slog.Logger
}

// Run serves the shop on listener until ctx ends, and closes the listener. It keeps its data in dir,
// and prints each step of each write to out.
func Run(ctx context.Context, listener net.Listener, dir string, out io.Writer) (err error) {
	defer func() { _ = listener.Close() }()
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	pool, err := sqlite.Open(ctx, filepath.Join(dir, DatabaseFile))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, pool.Close()) }()
	s := &shop{db: pool, box: handoff.New(sqldb.New(pool, db.SQLite))}
	s.story, s.logger = newLogs(out)
	if err := s.box.Migrate(ctx); err != nil {
		return err
	}
	if _, err := pool.ExecContext(ctx, ordersSchema+shipmentsSchema); err != nil {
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
	group.Go(func() error { return serve(ctx, listener, s.routes()) })
	return group.Wait()
}

func (s *shop) routes() http.Handler {
	options := idempotency.Options{Logger: s.logger}
	mux := http.NewServeMux()
	mux.Handle("POST /api/orders", s.narrate(idempotency.Handle(s.box, userOf, s.placeOrder, options)))
	mux.HandleFunc("GET /api/orders", s.listOrders)
	mux.Handle("GET /api/outcome", idempotency.Lookup(s.box, userOf, options))
	return mux
}

func (s *shop) runRelay(ctx context.Context, warehouseURL, secret string) error {
	sink, err := webhook.NewSink(warehouseURL, webhook.SinkOptions{Secrets: []string{secret}})
	if err != nil {
		return err
	}
	defer func() { _ = sink.Close() }()
	return relay.Run(ctx, s.box.Driver(), relay.Config{Logger: s.logger, Routes: []relay.Route{
		{
			Name: "warehouse", Topics: []string{"orders"}, From: relay.Beginning, Sink: anyPort{sink},
			Backoff: retry.Backoff{Initial: 200 * time.Millisecond, Max: 5 * time.Second},
		},
		{Name: "customers", Topics: []string{"shipments"}, From: relay.Beginning, Sink: transport.Func(s.tellCustomer)},
	}})
}

// anyPort hides that the warehouse has another port in each run. A route refuses to change its destination unasked.
type anyPort struct{ transport.Sink }

func (anyPort) Destination() string { return "http://127.0.0.1" }

// serve serves until ctx ends, and lets the requests under way finish.
func serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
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
	<-stopped
	return err
}
