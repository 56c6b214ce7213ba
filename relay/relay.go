// Package relay delivers the events of an outbox to their destinations: each at least once, and each key in order.
//
// Run the same routes in as many processes as you like. One at a time holds each route, and the others stand by.
package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/handoff/handoff/cdc"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/delivery"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

// Forever is the retention that keeps every event.
const Forever = delivery.Forever

// A Config is a relay's routes and settings. Zero values are the defaults.
type Config struct {
	Routes []Route
	// Source, if set, follows the database's change log, so that the routes read right after each commit and
	// otherwise not at all. They poll while its stream is down. It can be set or unset from one run to the next.
	Source cdc.Source
	// Adopt lists outbox tables of the application's own, whose pending rows are moved to the log for the routes.
	Adopt []Table
	// Retention is how long an event stays in the log after it was enqueued. One that a route still needs stays
	// longer. The default is 7 days, and [Forever] turns deleting off.
	Retention time.Duration
	// MaxPayload is the largest payload that is sent, in bytes; a larger one is dead. The default is 1 MiB.
	MaxPayload int
	// Lease is how long a route stays with a relay that has gone silent. The default is 6 seconds.
	Lease time.Duration
	// StopTimeout is how long a stop waits for the sends in flight. The default is 10 seconds.
	StopTimeout time.Duration
	// Logger defaults to [slog.Default]. Payloads and header values are never logged.
	Logger *slog.Logger
	// Middleware runs around every send, the first outermost. Packages metrics and tracing each have one.
	Middleware []Middleware
	// Ready, if set, is called once the routes are stored. It must not block.
	Ready func()
}

// A Route takes the events of some topics to one destination. Only Sink is required.
type Route struct {
	// Name identifies the route and its position in the database. The default is "default".
	Name string
	// Topics are patterns in which * stands for any text. The default is all topics.
	// They are stored with the route: other topics need another name.
	Topics []string
	Sink   transport.Sink
	// From is where the route starts if it does not exist yet. It may be left out, for the oldest retained
	// event, only while no other route has delivered anything.
	From Start
	// MaxAttempts is the number of failures after which an event is dead. The default is 25.
	MaxAttempts int
	// Backoff spaces the attempts.
	Backoff retry.Backoff
	// Timeout bounds one send. The default is 30 seconds.
	Timeout time.Duration
}

// A Start is where a new route begins: [Beginning], [Now], or a time in RFC 3339 form as [Since] writes it.
type Start string

const (
	// Beginning starts with the oldest retained event.
	Beginning Start = "beginning"
	// Now starts with the events that commit after the route is first run.
	Now Start = "now"
)

// Since starts with the first event that was enqueued at or after t.
func Since(t time.Time) Start { return Start(t.Format(time.RFC3339Nano)) }

// Run delivers events until ctx ends. Then it waits for the sends in flight, saves each position,
// frees the leases and returns nil.
//
// It outlasts any outage of the database or a destination. An error means that a person has to act:
// the configuration is invalid, the tables are missing or newer, or a route differs from the stored one.
func Run(ctx context.Context, pool db.Pool, config Config) error {
	routes := delivery.Config{
		Store: store.New(pool), Logger: config.Logger, Source: config.Source,
		MaxPayload: config.MaxPayload, Lease: config.Lease, StopTimeout: config.StopTimeout,
	}
	for _, route := range config.Routes {
		r, err := route.internal()
		if err != nil {
			return fmt.Errorf("route %q: %w", r.Name, err)
		}
		r.Sink = wrap(r.Sink, r.Name, config.Middleware)
		routes.Routes = append(routes.Routes, r)
	}
	if config.Retention < 0 {
		return errors.New("the retention cannot be negative")
	}
	if err := routes.Complete(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var chores sync.WaitGroup
	unfit := make([]error, len(config.Adopt))
	// Retention starts once the routes are stored, or it could delete what a new one needs.
	// So does adopting, or a route that starts now would miss the pending rows.
	err := delivery.Run(ctx, routes, func() {
		for i, table := range config.Adopt {
			chores.Go(func() {
				unfit[i] = adopt(ctx, routes.Store, table, routes.Logger)
				cancel()
			})
		}
		for _, chore := range delivery.Housekeeping(routes.Store, cmp.Or(config.Retention, store.DefaultRetention), routes.Logger) {
			chores.Go(func() { chore.Repeat(ctx, routes.Logger) })
		}
		if config.Ready != nil {
			config.Ready()
		}
	})
	cancel()
	chores.Wait()
	return cmp.Or(err, errors.Join(unfit...))
}

func (r Route) internal() (route delivery.Route, err error) {
	route = delivery.Route{Sink: r.Sink, MaxAttempts: r.MaxAttempts, Backoff: r.Backoff, Timeout: r.Timeout}
	route.Name, route.Kind = cmp.Or(r.Name, "default"), store.LogRoute
	if route.Topics, err = store.Filter(r.Topics); err != nil {
		return route, err
	}
	route.Start, err = store.ParseStart(string(r.From))
	return route, err
}
