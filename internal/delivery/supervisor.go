package delivery

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/handoff/handoff/internal/pause"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/retry"
)

// A supervisor is one process among those that share the routes.
type supervisor struct {
	Config
	owner   string
	slots   []*slot
	replays map[string]*slot
	feed    *feed
	ended   chan *slot
	logRows atomic.Int64 // about how many rows the log has
	lastErr string       // so that an outage of the database is logged once
}

// A slot is a route as this process sees it.
type slot struct {
	Route
	// stop and nudge are set while a session runs.
	stop   context.CancelFunc
	nudge  chan struct{}
	nudges int64
	// permits are those of the running session, unless it is stopping.
	permits *permits

	err       error // of the last session
	began     time.Time
	failures  int
	notBefore time.Time
	refusal   error // why the stored route is no longer this one
}

var databaseBackoff = retry.Backoff{Initial: 50 * time.Millisecond, Max: 2 * time.Second}

// Run runs the routes of a completed configuration until ctx ends, then stops cleanly and returns nil.
// It outlasts any outage, and returns an error only when a person has to change something.
// ready, if not nil, is called once the routes are stored.
func Run(ctx context.Context, config Config, ready func()) error {
	host, _ := os.Hostname()
	s := &supervisor{
		Config: config, feed: newFeed(config), replays: map[string]*slot{}, ended: make(chan *slot, len(config.Routes)),
		owner: fmt.Sprintf("%s:%d:%s", host, os.Getpid(), strings.ToLower(rand.Text()[:6])),
	}
	for _, route := range config.Routes {
		s.slots = append(s.slots, &slot{Route: route})
	}
	for failures := 1; ; failures++ {
		err := s.register(ctx)
		if err == nil {
			break
		}
		if s.fatal(ctx, err) {
			return err
		}
		if pause.For(ctx, databaseBackoff.Delay(failures)) != nil {
			return nil
		}
	}
	s.Logger.Info("the routes are stored; taking those that are free", "owner", s.owner)
	if ready != nil {
		ready()
	}
	defer s.expireClaims(ctx)()
	defer s.feed.want(ctx, false)
	defer s.stopAll()
	return s.watch(ctx)
}

func (s *supervisor) register(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 10*databaseTimeout) // A start by time reads the whole log.
	defer cancel()
	if err := s.Store.CheckSchema(ctx); err != nil {
		return err
	}
	if err := s.Store.CheckLog(ctx); err != nil {
		return err
	}
	if err := s.feed.check(ctx); err != nil {
		return err
	}
	routes := make([]store.NewRoute, len(s.Routes))
	for i, route := range s.Routes {
		routes[i] = route.NewRoute
	}
	return s.Store.Register(ctx, routes...)
}

// fatal reports whether err needs a person. It logs the other errors, each once in a row.
func (s *supervisor) fatal(ctx context.Context, err error) bool {
	switch {
	case errors.Is(err, store.ErrRefused) || errors.Is(err, store.ErrSchema):
		return true
	case ctx.Err() != nil:
	case err == nil && s.lastErr != "":
		s.Logger.Info("the database answers again")
		s.lastErr = ""
	case err != nil && err.Error() != s.lastErr:
		s.lastErr = err.Error()
		s.Logger.Warn("the database fails; trying again", "error", err)
	}
	return false
}

func (s *supervisor) watch(ctx context.Context) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for round := 0; ; {
		select {
		case <-ctx.Done():
			return nil
		case slot := <-s.ended:
			timer.Reset(s.sessionEnded(slot))
		case <-timer.C:
			timer.Reset(s.tick())
			if err := s.round(ctx, round); s.fatal(ctx, err) {
				return err
			}
			round++
		}
	}
}

// sessionEnded returns how long to wait before the route is tried again.
func (s *supervisor) sessionEnded(slot *slot) time.Duration {
	slot.stop()
	s.stopReplays(slot)
	if slot.Replay != nil && errors.Is(slot.err, store.ErrLeaseLost) {
		slot.err = nil // That is how a replay is cancelled.
	}
	if slot.stop = nil; slot.err == nil || time.Since(slot.began) > s.Lease {
		slot.failures = 0
	}
	if slot.err != nil {
		slot.failures++
		s.Logger.Warn("route interrupted; it goes on from its stored position", "route", slot.Name, "error", slot.err)
	}
	wait := databaseBackoff.Delay(slot.failures)
	slot.notBefore = time.Now().Add(wait)
	return min(wait, s.tick())
}

func (s *supervisor) stopAll() {
	running := 0
	for _, slot := range slices.AppendSeq(slices.Clip(s.slots), maps.Values(s.replays)) {
		if slot.stop != nil {
			slot.stop()
			running++
		}
	}
	for range running {
		if slot := <-s.ended; slot.err != nil {
			s.Logger.Warn("route stopped uncleanly; some events will be sent again", "route", slot.Name, "error", slot.err)
		}
	}
}

// round brings this process in line with the stored routes.
func (s *supervisor) round(parent context.Context, round int) error {
	ctx, cancel := context.WithTimeout(parent, databaseTimeout)
	defer cancel()
	if round%10 == 9 {
		if err := s.Store.CheckSchema(ctx); err != nil {
			return err
		}
	}
	routes, err := s.Store.Routes(ctx)
	if err != nil {
		return err
	}
	var refusals []error
	readsLog := false
	for _, slot := range s.slots {
		if s.align(parent, slot, routes); slot.refusal != nil {
			refusals = append(refusals, slot.refusal)
		}
		readsLog = readsLog || slot.stop != nil && slot.Kind == store.LogRoute
	}
	s.alignReplays(parent, routes)
	s.feed.want(parent, readsLog)
	if len(refusals) == len(s.slots) {
		return errors.Join(refusals...)
	}
	if err := s.bid(ctx, routes); err != nil || !readsLog || round%3 != 2 || s.feed.quiet() {
		return err
	}
	return s.inspect(ctx)
}

func (s *supervisor) align(ctx context.Context, slot *slot, routes []store.Route) {
	stored, exists := store.Find(routes, slot.Name)
	refusal := store.NoRoute(slot.Name)
	if exists {
		refusal = stored.Conflict(slot.Definition)
	}
	if refusal != nil && slot.refusal == nil {
		s.Logger.Error("route was deleted or moved; this process no longer runs it", "route", slot.Name, "error", refusal)
	}
	slot.refusal = refusal
	s.steer(ctx, slot, stored, refusal == nil && !stored.Paused && (stored.Successor == "" || stored.Successor == s.owner))
}

// steer starts, nudges or stops a slot's session.
func (s *supervisor) steer(ctx context.Context, slot *slot, stored store.Route, wanted bool) {
	switch {
	case slot.stop != nil && !wanted:
		slot.stop()
		s.stopReplays(slot)
	case slot.stop != nil && stored.Nudges != slot.nudges:
		slot.nudges = stored.Nudges
		signal(slot.nudge)
	case slot.stop == nil && wanted && (stored.Owner == "" || stored.Owner == s.owner) && !time.Now().Before(slot.notBefore):
		var stop context.Context
		stop, slot.stop = context.WithCancel(ctx)
		slot.nudge, slot.nudges, slot.began = make(chan struct{}, 1), stored.Nudges, time.Now()
		route := slot.Route
		if route.Kind == store.LogRoute {
			slot.permits = newPermits(route.Sink.Limits().Sends)
			route.share = share{slot.permits.all}
		}
		go func() {
			slot.err = s.own(stop, route, slot.nudge)
			s.ended <- slot
		}()
	}
}

// bid asks for one route of a relay that has at least two more than this one, which spreads the routes.
func (s *supervisor) bid(ctx context.Context, routes []store.Route) error {
	owned := map[string]int{}
	for _, route := range routes {
		switch {
		case route.Replay != nil: // It goes with its parent.
		case route.Successor == s.owner:
			return nil
		case route.Successor != "":
			owned[route.Successor]++
		default:
			owned[route.Owner]++
		}
	}
	for _, slot := range s.slots {
		stored, _ := store.Find(routes, slot.Name)
		if slot.refusal == nil && !stored.Paused && stored.Owner != "" && stored.Successor == "" && owned[stored.Owner] >= owned[s.owner]+2 {
			return s.Store.Bid(ctx, slot.Name, s.owner, s.Lease)
		}
	}
	return nil
}

// inspect checks that the stored positions fit the log, and makes the routes start over that do not.
func (s *supervisor) inspect(ctx context.Context) error {
	extent, rewinds, err := s.Store.Inspect(ctx)
	if err != nil {
		return err
	}
	if s.logRows.Store(extent.Head - extent.Floor); len(rewinds) > 0 {
		rewinds, err = s.Store.Rewind(ctx)
	}
	for _, rewind := range rewinds {
		s.Logger.Error("THE LOG MOVED BACK (restore, failover or TRUNCATE): the route sends every retained event again",
			"route", rewind.Route, "reason", rewind.Reason)
	}
	return err
}

// signal wakes the receiver of a channel that has room for one.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
