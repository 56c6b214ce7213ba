package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/position"
)

// A Kind says where a route's events come from.
type Kind string

const (
	// LogRoute reads the log.
	LogRoute Kind = "log"
	// InboxRoute has only parked events: those that a consumer could not apply.
	InboxRoute Kind = "inbox"
)

// A Definition is what a route is. It is stored with the route.
type Definition struct {
	Name string
	Kind Kind
	// Topics is a comma-separated list of patterns in which * stands for any text.
	Topics string
	// Destination holds no secrets.
	Destination string
}

// A Route is a stored route, without its position.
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
}

// A Start is where a route begins to read. The zero value is "not said".
type Start struct {
	Said bool
	// Now starts after the newest event. Otherwise the route starts with the first event enqueued at or after Time.
	Now  bool
	Time time.Time
}

func (s Start) atBeginning() bool { return !s.Now && s.Time.IsZero() }

// ParseStart reads "beginning", "now", a time in RFC 3339 form, or nothing.
func ParseStart(text string) (Start, error) {
	switch strings.ToLower(text) {
	case "":
		return Start{}, nil
	case "beginning":
		return Start{Said: true}, nil
	case "now":
		return Start{Said: true, Now: true}, nil
	}
	at, err := time.Parse(time.RFC3339, strings.ToUpper(text))
	if err != nil {
		return Start{}, fmt.Errorf(`from: %q is not "beginning", "now" or a time with its zone, such as 2030-01-31T18:00:00Z`, text)
	}
	return Start{Said: true, Time: at}, nil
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
	)
	return eachRow(s.statement(`SELECT name, kind, topics, destination, paused,
			CASE WHEN lease_until > ? THEN owner ELSE '' END, CASE WHEN successor_until > ? THEN successor ELSE '' END,
			nudges, delivered, delivered_at, trouble, trouble_since
		FROM handoff_routes WHERE kind <> ? ORDER BY name`, s.now, s.now, tableKind),
		func() {
			r.DeliveredAt, r.TroubleSince = timeOf(deliveredAt), timeOf(troubleSince)
			*routes = append(*routes, r)
		},
		&r.Name, (*string)(&r.Kind), &r.Topics, &r.Destination, &r.Paused, &r.Owner, &r.Successor,
		&r.Nudges, &r.Delivered, &deliveredAt, &r.Trouble, &troubleSince)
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
		if err := tx.Run(ctx, s.statement(`INSERT INTO handoff_routes (name, kind, topics, destination, epoch, mark, mark_id, owed, low)
			VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)`, want.Name, string(want.Kind), want.Topics, want.Destination, newEpoch(),
			p.Mark, p.MarkID, p.Owed.Encode(), p.Low())); err != nil {
			return err
		}
	}
	return tx.Commit(ctx)
}

func newEpoch() string { return strings.ToLower(rand.Text()[:8]) }

// numberUpTo makes sure that the events before start have their numbers, so that a position can lie behind them.
func (s *Store) numberUpTo(ctx context.Context, start Start) error {
	if start.atBeginning() {
		return nil
	}
	return s.numberAll(ctx)
}

// positionAt returns the position of a route that starts at start.
func (s *Store) positionAt(ctx context.Context, tx db.Conn, start Start) (p position.Position, err error) {
	if start.atBeginning() {
		return p, nil
	}
	first := int64(position.End)
	if !start.Now {
		var now int64
		if err := tx.Run(ctx, scanning(s.statement(`SELECT ?`, s.now), &now), scanning(s.statement(
			`SELECT seq FROM handoff_events WHERE seq > 0 AND ? >= ? ORDER BY seq LIMIT 1`, s.micros("created_at"), start.Time.UnixMicro()), &first)); err != nil {
			return p, err
		}
		if start.Time.UnixMicro() > now {
			return p, refuse("from: %s is in the future; the database's clock says %s",
				start.Time.Format(time.RFC3339), timeOf(now).Format(time.RFC3339))
		}
	}
	if err := tx.Run(ctx, scanning(s.statement(
		`SELECT seq, event_id FROM handoff_events WHERE seq < ? ORDER BY seq DESC LIMIT 1`, first), &p.Mark, &p.MarkID)); err != nil || !s.LateRows() {
		return p, err
	}
	// An open transaction may still commit a number below the mark, and that event comes after the start.
	// So every gap is owed, and the route settles them like any other hole.
	var gap position.Range
	err = tx.Run(ctx, eachRow(s.statement(`SELECT previous + 1, seq - 1 FROM (
			SELECT seq, lag(seq, 1, 0::bigint) OVER (ORDER BY seq) AS previous FROM handoff_events WHERE seq <= ?
		) gaps WHERE seq > previous + 1 ORDER BY seq`, p.Mark),
		func() { p.Owed = append(p.Owed, gap) }, &gap.First, &gap.Last))
	return p, err
}

// NoRoute is the error for a name that no route has.
func NoRoute(name string) error {
	return refuse(`there is no route %q; "handoff route list" shows the routes`, name)
}

// SetPaused pauses or resumes a route.
func (s *Store) SetPaused(ctx context.Context, name string, paused bool) error {
	var found int64
	err := s.write(ctx, counting(s.statement(`UPDATE handoff_routes SET paused = ?, nudges = nudges + 1 WHERE name = ?`, paused, name), &found))
	if err == nil && found == 0 {
		return NoRoute(name)
	}
	return err
}

// Move gives a route another destination, unless that is empty, and another position, if start is said.
// Its owner can no longer save. Unless forced, it refuses to pass over events that are not delivered.
func (s *Store) Move(ctx context.Context, name, destination string, start Start, force bool) error {
	if err := s.numberUpTo(ctx, start); err != nil {
		return err
	}
	tx, route, err := s.lockRoute(ctx, name)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if route.Kind != LogRoute {
		return refuse("%q is a consumer, which has neither a destination nor a position", name)
	}
	// The lease stays, so that no other relay sends before the old owner has stopped.
	changes := []db.Statement{s.statement(`UPDATE handoff_routes SET fence = fence + 1, epoch = ?,
		destination = coalesce(?, destination) WHERE name = ?`, newEpoch(), nullable(destination), name)}
	if start.Said {
		p, err := s.positionAt(ctx, tx, start)
		if err != nil {
			return err
		}
		if !force {
			passed, err := s.backlog(ctx, tx, route.Definition, p.Mark)
			if err != nil {
				return err
			}
			if passed.Events > 0 {
				return refuse("route %q has not delivered %d events before that point; add --force to pass over them for good", name, passed.Events)
			}
		}
		changes = append(changes, s.statement(`UPDATE handoff_routes SET ? WHERE name = ?`, setPosition(p), name))
	}
	return tx.Commit(ctx, changes...)
}

// Delete removes a route and its parked events. Unless forced, it refuses while any event is not delivered.
func (s *Store) Delete(ctx context.Context, name string, force bool) error {
	tx, route, err := s.lockRoute(ctx, name)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if !force {
		backlog, err := s.backlog(ctx, tx, route.Definition, position.End)
		if err != nil {
			return err
		}
		parked, err := s.parkedCounts(ctx, tx)
		if err != nil {
			return err
		}
		if n := backlog.Events + parked[name].Undelivered(); n > 0 {
			return refuse("route %q has %d undelivered events; add --force to drop them for good", name, n)
		}
	}
	return tx.Commit(ctx,
		s.statement(`DELETE FROM handoff_parked WHERE route = ?`, name),
		s.statement(`DELETE FROM handoff_routes WHERE name = ?`, name))
}

// lockRoute is lockLog that also excludes the saves of one route.
func (s *Store) lockRoute(ctx context.Context, name string) (db.Tx, Route, error) {
	tx, routes, err := s.lockLog(ctx)
	if err != nil {
		return nil, Route{}, err
	}
	route, exists := Find(routes, name)
	if err = NoRoute(name); exists {
		err = tx.Run(ctx, s.nudge(name))
	}
	if err != nil {
		tx.Rollback()
		return nil, Route{}, err
	}
	return tx, route, nil
}

// nudge locks a route's row, as every writer of its parked events does, and tells its owner to look at them.
func (s *Store) nudge(name string) db.Statement {
	return s.statement(`UPDATE handoff_routes SET nudges = nudges + 1 WHERE name = ?`, name)
}

func setPosition(p position.Position) fragment {
	return splice(`mark = ?, mark_id = ?, owed = ?, low = ?, version = version + 1`, p.Mark, p.MarkID, p.Owed.Encode(), p.Low())
}

// selectPosition reads a route's position into p, which stays zero if there is no such route.
func (s *Store) selectPosition(name string, p *position.Position) db.Statement {
	statement := s.statement(`SELECT mark, owed, mark_id FROM handoff_routes WHERE name = ?`, name)
	statement.Row = func(row db.Row) error { return scanPosition(row, p, &p.MarkID) }
	return statement
}

// scanPosition reads a mark, the encoded ranges below it, and one more column.
func scanPosition(row db.Row, p *position.Position, more any) error {
	var owed []byte
	err := row.Scan(&p.Mark, &owed, more)
	if err == nil {
		p.Owed, err = position.Decode(owed, p.Mark)
	}
	return err
}
