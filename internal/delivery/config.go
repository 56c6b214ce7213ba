// Package delivery runs routes: it takes their leases, reads the log and the parked table, and feeds the sinks.
// The relay and the inbox are both built on it.
//
// A supervisor watches the stored routes. For each lease that it holds it runs a session, whose one loop
// owns the route's position and lanes. Reading, sending and saving run beside that loop and report to it.
package delivery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"time"

	"github.com/handoff/handoff/cdc"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

// A Config is the routes of one process and what they share. Zero values are the defaults.
type Config struct {
	Store      *store.Store
	Routes     []Route
	Logger     *slog.Logger
	MaxPayload int
	// Source, if set, tells the routes when to read.
	Source cdc.Source
	// Lease is how long a route stays with an owner that has gone silent.
	Lease time.Duration
	// StopTimeout is how long a stop waits for the sends in flight.
	StopTimeout time.Duration
}

// A Route is a stored route with what is needed to run it.
type Route struct {
	store.NewRoute
	Sink        transport.Sink
	MaxAttempts int
	Backoff     retry.Backoff
	// Timeout bounds one send.
	Timeout time.Duration

	// The rest is for an inbox, and optional.

	// WhileHeld runs for the time of each lease. On a stop, the lease is kept until it has returned.
	WhileHeld func(ctx context.Context)
	// Parked tells the route that this process has added parked rows, sooner than the database would.
	Parked <-chan struct{}
	// Trouble says why no events come in, or "".
	Trouble func() string

	// share is set for the time of a session.
	share share
}

// The defaults.
const (
	DefaultLease       = 6 * time.Second
	defaultStopTimeout = 10 * time.Second
	DefaultMaxAttempts = 25
	defaultTimeout     = 30 * time.Second
)

// tick paces the work on routes and leases. A standby takes over within the lease and one tick.
func (c *Config) tick() time.Duration { return min(c.Lease/6, time.Second) }

// databaseTimeout bounds each piece of work in the database.
const databaseTimeout = 30 * time.Second

var routeName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._-]{0,63}$`)

// Complete checks the configuration and fills in the defaults.
func (c *Config) Complete() error {
	switch {
	case len(c.Routes) == 0:
		return errors.New("there is no route to run")
	case c.MaxPayload < 0 || c.Lease < 0 || c.StopTimeout < 0:
		return errors.New("the payload limit, the lease and the stop timeout cannot be negative")
	case c.Lease != 0 && c.Lease < 100*time.Millisecond:
		return fmt.Errorf("a lease of %s is too short to renew; the least is 100ms", c.Lease)
	}
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.MaxPayload = cmp.Or(c.MaxPayload, event.DefaultMaxPayload)
	c.Lease = cmp.Or(c.Lease, DefaultLease)
	c.StopTimeout = cmp.Or(c.StopTimeout, defaultStopTimeout)
	seen := map[string]bool{}
	for i := range c.Routes {
		r := &c.Routes[i]
		switch {
		case !routeName.MatchString(r.Name):
			return fmt.Errorf("route %q: a name is 1 to 64 letters, digits, '.', '_' and '-', and starts with a letter or digit", r.Name)
		case seen[r.Name]:
			return fmt.Errorf("route %q is given twice", r.Name)
		case r.Sink == nil:
			return fmt.Errorf("route %q has no sink", r.Name)
		case r.MaxAttempts < 0 || r.Timeout < 0 || r.Backoff.Initial < 0 || r.Backoff.Max < 0:
			return fmt.Errorf("route %q: attempts, timeout and backoff cannot be negative", r.Name)
		}
		seen[r.Name] = true
		r.Destination = r.Sink.Destination()
		r.MaxAttempts = cmp.Or(r.MaxAttempts, DefaultMaxAttempts)
		r.Timeout = cmp.Or(r.Timeout, defaultTimeout)
	}
	return nil
}
