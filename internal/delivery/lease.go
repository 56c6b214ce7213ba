package delivery

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/store"
)

// A clock counts monotonic time from the start of a session, so the host's wall clock plays no part.
type clock struct{ start time.Time }

func (c clock) now() time.Duration { return time.Since(c.start) }

// A tenure is a lease as its holder sees it.
type tenure struct {
	*store.Lease
	clock
	// until is when the lease ends at the earliest: it counts from before the database was asked.
	until atomic.Int64
}

func (t *tenure) expired() bool { return t.now() >= time.Duration(t.until.Load()) }

// own takes the route's lease if it is free, and runs the route until stop ends or something fails.
func (s *supervisor) own(stop context.Context, route Route, nudge <-chan struct{}) error {
	t, err := s.acquire(stop, route)
	if t == nil {
		return err
	}
	logger := s.Logger.With("route", route.Name)
	logger.Info("route started", "to", route.Destination, "mark", t.Position.Mark)

	// A stop lets the work in hand finish. Only a failure cuts it off.
	ctx, abort := context.WithCancelCause(context.WithoutCancel(stop))
	session := newSession(ctx, s, route, t, logger)
	var renewing sync.WaitGroup
	renewing.Go(func() { abort(s.renew(ctx, t, session.trouble)) })
	letGo := route.hold(ctx, stop)
	if err = session.run(ctx, stop.Done(), nudge); errors.Is(err, errReplayed) {
		logger.Info("replay finished")
		err = nil
	}
	letGo()
	abort(err)
	renewing.Wait()
	session.close()

	var trouble string
	if err != nil && !errors.Is(err, store.ErrLeaseLost) {
		trouble = "the relay was interrupted: " + lanes.ErrorText(err)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(stop), min(s.Lease/2, databaseTimeout))
	defer cancel()
	if released := s.Store.Release(ctx, t.Lease, trouble); err == nil {
		logger.Info("route stopped")
		return released
	}
	return err
}

// hold starts WhileHeld, whose context ends with either context. letGo ends it too, and waits for it.
func (r Route) hold(ctx, stop context.Context) (letGo func()) {
	if r.WhileHeld == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	detach := context.AfterFunc(stop, cancel)
	var running sync.WaitGroup
	running.Go(func() { r.WhileHeld(ctx) })
	return func() {
		detach()
		cancel()
		running.Wait()
	}
}

func (s *supervisor) acquire(stop context.Context, route Route) (*tenure, error) {
	ctx, cancel := context.WithTimeout(stop, databaseTimeout)
	defer cancel()
	var err error
	if route.Kind == store.LogRoute {
		if err = s.Store.CheckLog(ctx); err == nil {
			err = s.inspect(ctx)
		}
	}
	t := &tenure{clock: clock{time.Now()}}
	if err == nil && ctx.Err() == nil {
		// Not cut off by a stop, which could leave a lease taken that nobody frees.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(stop), s.Lease)
		defer cancel()
		t.Lease, err = s.Store.Acquire(ctx, route.Definition, s.owner, s.Lease)
	}
	if t.Lease == nil {
		if stop.Err() != nil {
			err = nil
		}
		return nil, err
	}
	t.until.Store(int64(s.Lease))
	return t, nil
}

// renew keeps the lease until ctx ends, and returns the error that ends it sooner.
func (s *supervisor) renew(ctx context.Context, t *tenure, trouble func() string) error {
	ticker := time.NewTicker(s.tick() * 3 / 2)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		asked := t.now()
		attempt, cancel := context.WithTimeout(ctx, time.Duration(t.until.Load())-asked)
		err := s.Store.Renew(attempt, t.Lease, s.Lease, trouble())
		cancel()
		if err != nil {
			return fmt.Errorf("renewing the lease: %w", err)
		}
		t.until.Store(int64(asked + s.Lease))
	}
}
