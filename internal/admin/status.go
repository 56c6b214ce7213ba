// Package admin answers an operator's questions and carries out their decisions. It needs no running relay.
package admin

import (
	"context"
	"fmt"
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
	Parked  int64 `json:"parked"`
	Dead    int64 `json:"dead"`
	Delayed int64 `json:"delayed"`
	// OldestSeconds is the age of the oldest undelivered event.
	OldestSeconds float64   `json:"oldest_seconds"`
	Delivered     int64     `json:"delivered"`
	DeliveredAt   time.Time `json:"delivered_at,omitzero"`
	// Stuck says in one sentence what holds the route up, or is empty.
	Stuck string `json:"stuck"`
}

// A Status is how all routes are doing.
type Status struct {
	Routes []RouteStatus `json:"routes"`
	// Unrouted counts the dead events that no route took.
	Unrouted int64 `json:"unrouted"`
	// Tables are those that a relay has adopted.
	Tables []TableStatus `json:"tables"`
}

// ReadStatus works from what is stored, which is at most a moment behind a running relay.
func ReadStatus(ctx context.Context, s *store.Store) (Status, error) {
	routes, err := s.Routes(ctx)
	if err != nil {
		return Status{}, err
	}
	parked, err := s.ParkedCounts(ctx)
	if err != nil {
		return Status{}, err
	}
	status := Status{Routes: []RouteStatus{}, Unrouted: parked[store.Unrouted].Dead}
	for _, route := range routes {
		r, err := routeStatus(ctx, s, route, parked[route.Name])
		if err != nil {
			return Status{}, fmt.Errorf("route %q: %w", route.Name, err)
		}
		status.Routes = append(status.Routes, r)
	}
	status.Tables, err = tableStatuses(ctx, s)
	return status, err
}

func routeStatus(ctx context.Context, s *store.Store, route store.Route, parked store.Parked) (RouteStatus, error) {
	backlog, err := s.Backlog(ctx, route.Definition)
	if err != nil {
		return RouteStatus{}, err
	}
	now, err := s.Now(ctx)
	if err != nil {
		return RouteStatus{}, err
	}
	r := RouteStatus{
		Route: routeOf(route), Parked: parked.Undelivered() - parked.Delayed, Dead: parked.Dead, Delayed: parked.Delayed,
		Delivered: route.Delivered, DeliveredAt: route.DeliveredAt,
	}
	r.Backlog = backlog.Events + r.Parked
	for _, oldest := range []time.Time{backlog.Oldest, parked.Oldest} {
		if !oldest.IsZero() {
			r.OldestSeconds = max(r.OldestSeconds, now.Sub(oldest).Seconds())
		}
	}
	switch waits := r.Backlog > 0 || !parked.Oldest.IsZero(); {
	case route.Paused:
		r.Stuck = fmt.Sprintf(`it is paused; "handoff route resume %s" lets it go on`, route.Name)
	case route.Owner == "" && waits && route.Trouble != "":
		r.Stuck = "no relay is running it; when last run, " + route.Trouble
	case route.Owner == "" && waits:
		r.Stuck = "no relay is running it"
	default:
		r.Stuck, err = failing(ctx, s, route.Name, parked, now)
		if route.Owner != "" && route.Trouble != "" {
			r.Stuck = strings.TrimSuffix(fmt.Sprintf("for %s, %s; %s", Age(now.Sub(route.TroubleSince)), route.Trouble, r.Stuck), "; ")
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
