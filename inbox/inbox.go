// Package inbox applies each received event once. A consumer claims the event's id in the transaction
// in which its handler writes, and acknowledges the event only after the commit.
//
// Events of one topic and key are applied in order, and keys in parallel. An event that fails is parked in the
// consumer's database with its key's later events, and retried from there; "handoff dead" shows those that give up.
package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/delivery"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

// A Handler applies an event in tx, which it neither commits nor rolls back, and honours ctx.
// It returns nil, or an error as package retry describes.
//
// Other events share tx, so the handler can be called again for an event that it has handled without error.
// Only what it writes in tx happens once: enqueue an event for any other effect.
type Handler[Tx any] func(ctx context.Context, tx Tx, e handoff.Event) error

// Options configure a consumer. Zero values are the defaults.
type Options struct {
	// ClaimKey returns a business key, such as an invoice's number, to claim in place of the event's id.
	// Of the events with one such key only the first is applied. For "" the id is claimed.
	ClaimKey func(e handoff.Event) string
	// Workers is the number of transactions at once. Parked events get half as many again, and the pool
	// needs two connections to spare. The default is 4, and 1 on SQLite.
	Workers int
	// Batch is the most events in one transaction. The default is 256.
	Batch int
	// Timeout bounds one call of the handler. The default is 30 seconds. On SQLite, where the handler
	// keeps every other writer waiting, it is half of Lease.
	Timeout time.Duration
	// MaxAttempts is the number of failures after which an event is dead. The default is 25.
	MaxAttempts int
	// Backoff spaces the attempts.
	Backoff retry.Backoff
	// Retention is how long a claim is kept. An older event that has none is dead, since it may have been
	// applied. The default is 30 days.
	Retention time.Duration
	// MaxPayload is the largest payload that is applied, in bytes. The default is 1 MiB.
	MaxPayload int
	// Lease is how long the other processes wait for one that has gone silent. The default is 6 seconds.
	Lease time.Duration
	// StopTimeout is how long a stop waits for the handlers at work. The default is 10 seconds.
	StopTimeout time.Duration
	// Logger defaults to [slog.Default]. Payloads and header values are never logged.
	Logger *slog.Logger
	// Around, if set, runs in place of each call of the handler. It calls handle once, with ctx or a context
	// made from it, and returns that error. Package tracing has one.
	Around func(ctx context.Context, consumer string, e handoff.Event, handle func(context.Context) error) error
	// Observe, if set, is told how many more events have come to an outcome. It is called concurrently,
	// and must not block. Package metrics has one.
	Observe func(consumer string, outcome Outcome, events int)
}

// A Consumer is a handler and the name under which it claims events. It is safe for concurrent use.
type Consumer struct {
	name    string
	options Options // complete
	config  delivery.Config
	store   *store.Store
	handler func(ctx context.Context, tx db.Tx, e event.Event) error
}

// New returns a consumer in the outbox's database. The name identifies its claims and parked events, so it stays
// the same across processes and releases, and no route has it. New takes at most one Options, and does no I/O.
func New[Tx any](box *handoff.Outbox[Tx], name string, handler Handler[Tx], options ...Options) (*Consumer, error) {
	if box == nil || handler == nil || len(options) > 1 {
		return nil, fmt.Errorf("consumer %q: give an outbox, a handler and at most one Options", name)
	}
	driver := box.Driver()
	c := &Consumer{name: name, store: store.New(driver), handler: func(ctx context.Context, tx db.Tx, e event.Event) error {
		return handler(ctx, driver.Native(tx), e)
	}}
	o := &c.options
	if len(options) == 1 {
		*o = options[0]
	}
	if o.Workers < 0 || o.Batch < 0 || o.Retention < 0 {
		return nil, fmt.Errorf("consumer %q: the workers, the batch and the retention cannot be negative", name)
	}
	if driver.Dialect() == db.SQLite {
		// A longer call would keep the lease from being renewed.
		o.Workers, o.Timeout = cmp.Or(o.Workers, 1), cmp.Or(o.Timeout, cmp.Or(o.Lease, delivery.DefaultLease)/2)
	}
	o.Workers, o.Batch, o.Retention = cmp.Or(o.Workers, 4), cmp.Or(o.Batch, 256), cmp.Or(o.Retention, store.DefaultClaimRetention)

	route := delivery.Route{MaxAttempts: o.MaxAttempts, Backoff: o.Backoff, Timeout: o.Timeout, Sink: parkedSink{
		func(ctx context.Context, e event.Event) error { return c.applyAlone(ctx, e, true) }, max(o.Workers/2, 1),
	}}
	route.Name, route.Kind, route.Topics = name, store.InboxRoute, "*"
	c.config = delivery.Config{
		Store: c.store, Routes: []delivery.Route{route}, Logger: o.Logger, MaxPayload: o.MaxPayload, Lease: o.Lease, StopTimeout: o.StopTimeout,
	}
	if err := c.config.Complete(); err != nil {
		return nil, fmt.Errorf("consumer %q: %w", name, err)
	}
	o.MaxAttempts, o.Timeout = c.config.Routes[0].MaxAttempts, c.config.Routes[0].Timeout
	o.Logger, o.MaxPayload, o.StopTimeout = c.config.Logger.With("consumer", name), c.config.MaxPayload, c.config.StopTimeout
	return c, nil
}

// A parkedSink is the handler as the destination of the consumer's parked events.
type parkedSink struct {
	transport.Func
	sends int
}

func (s parkedSink) Limits() transport.Limits { return transport.Limits{Sends: s.sends} }

// Destination leaves the source out, so that a consumer can move to another.
func (parkedSink) Destination() string { return "inbox:" }

// Run applies the receiver's events until ctx ends. Then it lets the handlers at work finish and returns nil.
// Run it in as many processes as you like.
//
// It outlasts any outage of the database or the source. An error means that a person has to act:
// the tables are missing or newer, or the name is a route's.
func (c *Consumer) Run(ctx context.Context, receiver transport.Receiver) error {
	if receiver == nil {
		return fmt.Errorf("consumer %q: the receiver is nil", c.name)
	}
	r := &runner{Consumer: c, receiver: receiver, parked: make(chan struct{}, 1)}
	config, route := c.config, c.config.Routes[0]
	route.Parked, route.Trouble = r.parked, r.trouble
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	if receiver.Exclusive() {
		route.WhileHeld = r.run
	}
	ready := func() {
		for _, chore := range delivery.Housekeeping(config.Store, store.DefaultRetention, config.Logger) {
			running.Go(func() { chore.UnlessRelayed(config.Store).Repeat(ctx, config.Logger) })
		}
		if route.WhileHeld == nil {
			running.Go(func() { r.run(ctx) })
		}
	}
	config.Routes = []delivery.Route{route}
	return delivery.Run(ctx, config, ready)
}

// Apply runs the handler for one event in a transaction of its own, unless the event has been applied.
// It is for tests and for loops of your own: it keeps no order and parks nothing, and returns the failure instead.
// As a [transport.Func] it makes the consumer the destination of a route.
func (c *Consumer) Apply(ctx context.Context, e handoff.Event) error {
	if e.ID == "" {
		return retry.Reject(errNoID)
	}
	if err := event.Validate(&e, c.options.MaxPayload); err != nil {
		return retry.Reject(err)
	}
	ctx, cancel := context.WithTimeout(ctx, c.options.Timeout)
	defer cancel()
	return c.applyAlone(ctx, e, false)
}

var (
	errNoID     = fmt.Errorf("%w: it has no id, so a repeat cannot be recognised", event.ErrInvalid)
	errConflict = errors.New("an event with this id and another topic, key or payload has been applied; skip this one, " +
		"and if the sender's ids are not unique, set Options.ClaimKey")
	errTooOld = errors.New("the event is older than the consumer's claims, so it may have been applied; find out, then retry or skip it")
)
