package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/handoff/handoff/internal/cached"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/metrics"
	"github.com/handoff/handoff/relay"
)

const (
	// listenConnections are apart from the routes', so that no request can keep a route waiting.
	listenConnections = 4
	// pingTimeout is how long /readyz waits for the database.
	pingTimeout = 2 * time.Second
	// drainTimeout is how long a stop waits for the requests under way.
	drainTimeout = 2 * time.Second
)

// listen opens the address of a --listen flag.
func listen(ctx context.Context, address string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		if operation, ok := errors.AsType[*net.OpError](err); ok {
			err = operation.Err
		}
		return nil, fmt.Errorf("cannot serve on %s: %w; choose another address, such as --listen 127.0.0.1:0 for any free port", address, err)
	}
	return listener, nil
}

// serve answers on cfg.Listen until stop is called, and adds its hooks to the relay's configuration.
// When ctx ends it only stops being ready, so that the relay can be watched while it finishes its sends.
func serve(ctx context.Context, cfg config, routes *relay.Config) (stop func(), err error) {
	pool, closePool, err := openDatabase(ctx, string(cfg.DB), access{connections: listenConnections, asWritten: cfg.dbAsWritten})
	if err != nil {
		return nil, err
	}
	listener, err := listen(ctx, string(cfg.Listen))
	if err != nil {
		closePool()
		return nil, err
	}
	options, err := consoleOptions(cfg, listener, routes.Logger)
	if err != nil {
		closePool()
		return nil, errors.Join(err, listener.Close())
	}
	var stored atomic.Bool
	m := metrics.New(metrics.Options{Database: pool, Logger: routes.Logger, Version: version})
	routes.Middleware, routes.Ready = append(routes.Middleware, m.Relay), func() { stored.Store(true) }

	mux := http.NewServeMux()
	mountConsole(mux, pool, options)
	mux.Handle("GET /metrics", m.Handler())
	// It checks nothing: a restart cures no outage of the database or a destination.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.Handle("GET /readyz", readiness(ctx, &stored, store.New(pool)))

	stopServer := startServer(listener, mux, routes.Logger)
	return func() {
		stopServer()
		closePool()
	}, nil
}

// readiness names the reason for a 503, and no error, since anyone may ask.
func readiness(running context.Context, stored *atomic.Bool, s *store.Store) http.HandlerFunc {
	ping := cached.Func(time.Second, pingTimeout, s.Now)
	return func(w http.ResponseWriter, _ *http.Request) {
		if running.Err() != nil {
			http.Error(w, "the relay is stopping", http.StatusServiceUnavailable)
		} else if !stored.Load() {
			http.Error(w, "the routes are not stored yet", http.StatusServiceUnavailable)
		} else if _, err := ping(); err != nil {
			http.Error(w, "the database does not answer", http.StatusServiceUnavailable)
		} else {
			fmt.Fprintln(w, "ok")
		}
	}
}

func startServer(listener net.Listener, handler http.Handler, logger *slog.Logger) (stop func()) {
	server := &http.Server{
		Handler: handler, ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelWarn), MaxHeaderBytes: 64 << 10,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: 30 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute,
	}
	logger.Info("listening", "url", "http://"+listener.Addr().String())
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("no longer listening; the routes go on", "error", err)
		}
	})
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			_ = server.Close() // Only the listener could fail, and that is closed already.
		}
		serving.Wait()
	}
}
