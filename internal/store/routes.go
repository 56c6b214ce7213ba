package store

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/position"
)

// A Kind says where a route's events come from.
type Kind string

const (
	// LogRoute reads the log.
	LogRoute Kind = "log"
	// InboxRoute has only parked events: those that a consumer could not apply.
	InboxRoute Kind = "inbox"
	// ReplayRoute reads a part of the log again for another route, and is removed when it is done.
	ReplayRoute Kind = "replay"
)

// A Definition is what a route is. It is stored with the route.
type Definition struct {
	Name string
	Kind Kind
	// Topics is a comma-separated list of patterns in which * stands for any text.
	Topics string
	// Destination holds no secrets.
	Destination string
	// Replay is set for the kind [ReplayRoute].
	Replay *Replay
}

// Filter returns topic patterns in their stored form, which does not depend on their order.
func Filter(topics []string) (string, error) {
	var patterns []string
	for _, list := range topics {
		for pattern := range strings.SplitSeq(list, ",") {
			pattern = strings.TrimSpace(pattern)
			if pattern == "" || len(pattern) > event.MaxName || !event.IsText(pattern) {
				return "", fmt.Errorf("topics: %.300q has a pattern that is empty, longer than a topic or not text", list)
			}
			patterns = append(patterns, pattern)
		}
	}
	if len(patterns) == 0 || slices.Contains(patterns, "*") {
		return "*", nil
	}
	slices.Sort(patterns)
	return strings.Join(slices.Compact(patterns), ","), nil
}

// A Route is a stored route.
type Route struct {
	Definition
	Paused bool
	// Owner holds the lease, and Successor has asked for it. Each is empty once its time has run out.
	Owner, Successor string
	// Nudges grows when someone other than the owner changes the route's parked events.
	Nudges       int64
	Delivered    int64
	DeliveredAt  time.Time
	Trouble      string
	TroubleSince time.Time
	// StartSeq is the mark at which the route was created, or last given another position.
	StartSeq int64
	// Mark and Low are of the stored position: the highest number seen, and the lowest row still needed.
	Mark, Low int64
}

// ErrRefused is wrapped by the errors that no retry can help: a person has to change something.
var ErrRefused = errors.New("refused")

type refusal struct{ error }

func (refusal) Is(target error) bool { return target == ErrRefused }

// Refusal marks err as wrapping [ErrRefused].
func Refusal(err error) error { return refusal{err} }

func refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// Routes returns all routes, by name.
func (s *Store) Routes(ctx context.Context) ([]Route, error) {
	var routes []Route
	err := s.pool.Run(ctx, s.selectRoutes(&routes))
	return routes, err
}

func (s *Store) selectRoutes(routes *[]Route) db.Statement {
	var (
		r                         Route
		deliveredAt, troubleSince int64
		replay                    []byte
	)
	statement := s.statement(`SELECT name, kind, topics, destination, paused,
			CASE WHEN lease_until > ? THEN owner ELSE '' END, CASE WHEN successor_until > ? THEN successor ELSE '' END,
			nudges, delivered, delivered_at, trouble, trouble_since, start_seq, mark, low, replay
		FROM handoff_routes WHERE kind <> ? ORDER BY name`, s.now, s.now, tableKind)
	statement.Row = func(row db.Row) error {
		err := row.Scan(&r.Name, (*string)(&r.Kind), &r.Topics, &r.Destination, &r.Paused, &r.Owner, &r.Successor,
			&r.Nudges, &r.Delivered, &deliveredAt, &r.Trouble, &troubleSince, &r.StartSeq, &r.Mark, &r.Low, &replay)
		if r.Replay = nil; err == nil && r.Kind == ReplayRoute {
			r.Replay = new(Replay)
			err = json.Unmarshal(replay, r.Replay)
		}
		r.DeliveredAt, r.TroubleSince = timeOf(deliveredAt), timeOf(troubleSince)
		*routes = append(*routes, r)
		return err
	}
	return statement
}

const lockLogSQL = `UPDATE handoff_log SET floor_seq = floor_seq WHERE id = 1`

// lockLog opens a transaction that excludes retention and other changes to the set of routes, and lists the routes.
func (s *Store) lockLog(ctx context.Context) (db.Tx, []Route, error) {
	var routes []Route
	tx, err := s.begin(ctx, db.Statement{SQL: lockLogSQL}, s.selectRoutes(&routes))
	return tx, routes, err
}

// Find returns the route of that name.
func Find(routes []Route, name string) (Route, bool) {
	if i := slices.IndexFunc(routes, func(r Route) bool { return r.Name == name }); i >= 0 {
		return routes[i], true
	}
	return Route{}, false
}

// Conflict returns the refusal for a relay that brings want under the name of the stored route, or nil.
func (stored Definition) Conflict(want Definition) error {
	switch {
	case stored.Kind != want.Kind:
		return refuse("route %q: the name is taken by a route of kind %q; choose another", want.Name, stored.Kind)
	case stored.Topics != want.Topics:
		return refuse(`route %q takes the topics %q, not %q; a changed filter is a new route, so give it another name, `+
			`and remove the old one with "handoff route delete %s"`, want.Name, stored.Topics, want.Topics, want.Name)
	case stored.Destination != want.Destination:
		return refuse(`route %q delivers to %s, not %s; give the new destination another route name, `+
			`or send this route's backlog there with "handoff route move %s --to URL"`,
			want.Name, stored.Destination, want.Destination, want.Name)
	}
	return nil
}

// A NewRoute is a route and where it starts if it does not exist yet.
type NewRoute struct {
	Definition
	Start Start
}

// Register creates those of the routes that do not exist, all or none, and checks the others.
func (s *Store) Register(ctx context.Context, wanted ...NewRoute) error {
	for _, want := range wanted {
		if err := s.numberUpTo(ctx, want.Start); err != nil {
			return err
		}
	}
	tx, routes, err := s.lockLog(ctx)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	delivering := slices.IndexFunc(routes, func(r Route) bool { return r.Kind == LogRoute && r.Delivered > 0 })
	for _, want := range wanted {
		if stored, exists := Find(routes, want.Name); exists {
			if err := stored.Conflict(want.Definition); err != nil {
				return err
			}
			continue
		}
		if want.Kind == LogRoute && !want.Start.Said && delivering >= 0 {
			return refuse(`route %q is new and route %q has delivered already; say where it starts with from: `+
				`"beginning" (sends every retained event), "now" or a time`, want.Name, routes[delivering].Name)
		}
		p, err := s.positionAt(ctx, tx, want.Start)
		if err != nil {
			return err
		}
		if err := tx.Run(ctx, s.insertRoute(want.Definition, p, "")); err != nil {
			return err
		}
	}
	return tx.Commit(ctx)
}

func (s *Store) insertRoute(route Definition, p position.Position, replay string) db.Statement {
	return s.statement(`INSERT INTO handoff_routes (name, kind, topics, destination, epoch, mark, mark_id, owed, low, start_seq, replay)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`, route.Name, string(route.Kind), route.Topics, route.Destination, newEpoch(),
		p.Mark, p.MarkID, p.Owed.Encode(), p.Low(), p.Mark, nullable(replay))
}

func newEpoch() string { return strings.ToLower(rand.Text()[:8]) }

// NoRoute is the error for a name that no route has.
func NoRoute(name string) error {
	return refuse(`there is no route %q; "handoff route list" shows the routes`, name)
}

// nudge locks a route's row, as every writer of its parked events does, and tells its owner to look at them.
func (s *Store) nudge(name string) db.Statement {
	return s.statement(`UPDATE handoff_routes SET nudges = nudges + 1 WHERE name = ?`, name)
}
