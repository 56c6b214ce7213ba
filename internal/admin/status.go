// Package admin answers an operator's questions and carries out their decisions. It needs no running relay.
package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/store"
)

// A Route is what a route is and who runs it.
type Route struct {
	Name        string   `json:"name"`
	Kind        string   `json:"kind"`
	Topics      []string `json:"topics"`
	Destination string   `json:"destination"`
	Paused      bool     `json:"paused"`
	// Owner is the relay that holds the lease, or empty.
	Owner string `json:"owner"`
}

func routeOf(r store.Route) Route {
	return Route{r.Name, string(r.Kind), strings.Split(r.Topics, ","), r.Destination, r.Paused, r.Owner}
}

// Routes lists the routes by name.
func Routes(ctx context.Context, s *store.Store) ([]Route, error) {
	stored, err := s.Routes(ctx)
	routes := make([]Route, len(stored))
	for i, r := range stored {
		routes[i] = routeOf(r)
	}
	return routes, err
}

// A RouteStatus is how a route is doing.
type RouteStatus struct {
	Route
	// Backlog counts every undelivered event but the delayed ones. Parked and Dead are parts of it.
	Backlog int64 `json:"backlog"`
	// Estimated says that Backlog comes from a sample, which it does above 50,000.
	Estimated bool  `json:"backlog_estimated"`
	Parked    int64 `json:"parked"`
	Dead      int64 `json:"dead"`
	Delayed   int64 `json:"delayed"`
	// HeldKeys counts the keys whose first event is failing or dead.
	HeldKeys int64 `json:"held_keys"`
	// OldestSeconds is the age of the oldest undelivered event.
	OldestSeconds float64   `json:"oldest_seconds"`
	Delivered     int64     `json:"delivered"`
	DeliveredAt   time.Time `json:"delivered_at,omitzero"`
	Pace
	// Stuck says in one sentence what holds the route up, or is empty, and StuckSince since when.
	Stuck      string    `json:"stuck"`
	StuckSince time.Time `json:"stuck_since,omitzero"`
	// Attention says that the route needs a person.
	Attention bool `json:"attention"`
}

// A Status is how all routes are doing.
type Status struct {
	// At is the time on the database's clock.
	At     time.Time     `json:"at"`
	Routes []RouteStatus `json:"routes"`
	// Unrouted counts the dead events that no route took.
	Unrouted int64 `json:"unrouted"`
	// Tables are those that a relay has adopted.
	Tables []TableStatus `json:"tables"`
	// Transactions have been open for long, and may hold events that no route can see yet.
	Transactions []Transaction `json:"open_transactions"`
	// Attention says that something needs a person.
	Attention bool `json:"attention"`
}

// patience is how old an undelivered event may get before that alone needs a person, unless the route is catching up.
const patience = 5 * time.Minute

// longOpen is when an open transaction is worth a mention.
const longOpen = 10 * time.Second

// ReadStatus works from what is stored, which is at most a moment behind a running relay.
func ReadStatus(ctx context.Context, s *store.Store) (Status, error) {
	standings, unrouted, err := s.Standings(ctx)
	if err != nil {
		return Status{}, err
	}
	status := Status{Routes: []RouteStatus{}, Unrouted: unrouted.Dead, Attention: unrouted.Dead > 0 || len(standings) == 0}
	if status.At, err = s.Now(ctx); err != nil {
		return Status{}, err
	}
	for _, standing := range standings {
		r, err := routeStatus(ctx, s, standing, status.At)
		if err != nil {
			return Status{}, fmt.Errorf("route %q: %w", standing.Name, err)
		}
		status.Routes, status.Attention = append(status.Routes, r), status.Attention || r.Attention
	}
	open, _ := OpenTransactions(ctx, s) // An account may not be allowed to look, which the doctor tells.
	status.Transactions = slices.DeleteFunc(open, func(t Transaction) bool {
		return t.AgeSeconds < longOpen.Seconds() || !t.Enqueued && (!t.Wrote || !s.Numbered())
	})
	status.Tables, err = tableStatuses(ctx, s)
	for _, table := range status.Tables {
		status.Attention = status.Attention || table.Stuck != ""
	}
	return status, err
}

func routeStatus(ctx context.Context, s *store.Store, route store.Standing, now time.Time) (RouteStatus, error) {
	parked, oldest := route.Parked, route.Oldest()
	r := RouteStatus{
		Route: routeOf(route.Route), Backlog: route.Waiting(), Estimated: route.Backlog.Estimated,
		Parked: parked.Undelivered() - parked.Delayed, Dead: parked.Dead, Delayed: parked.Delayed, HeldKeys: parked.HeldKeys,
		Delivered: route.Delivered, DeliveredAt: route.DeliveredAt,
	}
	waits := !oldest.IsZero()
	if waits {
		r.OldestSeconds = max(now.Sub(oldest).Seconds(), 0)
	}
	samples, err := s.Samples(ctx, route.Name, now.Add(-paceWindow))
	if err != nil {
		return r, err
	}
	r.Pace = paceOf(samples, store.Sample{At: now, Delivered: r.Delivered, Backlog: r.Backlog}, r.DeliveredAt, r.Backlog-r.Parked)
	// Whatever stopped a route did so after its last delivery, and did not matter before an event waited.
	stalled := oldest
	if waits && route.DeliveredAt.After(oldest) {
		stalled = route.DeliveredAt
	}
	// The pace says nothing of parked events.
	late := r.OldestSeconds > patience.Seconds() && r.FinishSeconds == 0 || !parked.Oldest.IsZero() && now.Sub(parked.Oldest) > patience
	switch {
	case route.Paused:
		r.Stuck, r.StuckSince, r.Attention = fmt.Sprintf(`it is paused; "handoff route resume %s" lets it go on`, route.Name), stalled, r.Backlog > 0
	case route.Owner == "" && route.Replay != nil && r.Dead == 0:
		r.Stuck = fmt.Sprintf("it waits for a relay that runs route %q", route.Replay.Parent)
	case route.Owner == "" && waits:
		r.Stuck, r.StuckSince, r.Attention = "no relay is running it", stalled, true
		if route.Kind == store.InboxRoute {
			r.Stuck = "no process is running this consumer"
		}
		if route.Trouble != "" {
			r.Stuck += "; when last run, " + route.Trouble
		}
	default:
		r.Stuck, err = failing(ctx, s, route.Name, parked, now)
		r.Attention = r.Dead > 0 || late
		switch {
		case route.Owner != "" && route.Trouble != "":
			r.Stuck = strings.TrimSuffix(fmt.Sprintf("for %s, %s; %s", Age(now.Sub(route.TroubleSince)), route.Trouble, r.Stuck), "; ")
			r.StuckSince, r.Attention = store.Earliest(route.TroubleSince, parked.FirstDeath), true
		case r.Stuck != "":
			r.StuckSince = cmp.Or(parked.FirstDeath, parked.Oldest)
		case late:
			r.Stuck, r.StuckSince = "events come faster than the destination takes them", oldest
		}
	}
	return r, err
}

// failing words the first failure among a route's parked events.
func failing(ctx context.Context, s *store.Store, route string, parked store.Parked, now time.Time) (string, error) {
	state := lanes.Dead
	if parked.Dead == 0 {
		state = lanes.Retrying
	}
	failures, err := s.Failures(ctx, store.Selection{Route: route}, state, 1, 0)
	if len(failures) == 0 {
		return "", err
	}
	first := failures[0]
	if state == lanes.Dead {
		return fmt.Sprintf(`%s until retried or skipped (see "handoff dead list"), the first because of: %s`,
			Count(parked.Dead, "event is dead", "events are dead"), first.Error), nil
	}
	return fmt.Sprintf("event %s has failed %s and is tried again in %s: %s",
		first.ID, Count(first.Attempts, "time", "times"), Age(first.At.Sub(now)), first.Error), nil
}

// Count puts a number before the words that fit it.
func Count(n int64, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}

// Age writes a duration no more exactly than a person wants it.
func Age(d time.Duration) string {
	switch {
	case d >= 48*time.Hour:
		return fmt.Sprintf("%dd", d/(24*time.Hour))
	case d >= time.Hour:
		return strings.TrimSuffix(d.Round(time.Minute).String(), "0s")
	}
	return max(d, 0).Round(time.Second).String()
}
