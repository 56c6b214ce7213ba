package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/lanes"
)

// A Selection picks parked events of one route. Empty fields pick any.
type Selection struct {
	Route      string
	IDs        []string
	Topic, Key string
	// Group is the id of an [ErrorGroup].
	Group string
	// DiedBy leaves out the events that died later, such as after a person saw what a decision would do.
	DiedBy time.Time

	keyed bool
	lanes []int64
}

// String words the selection within its route.
func (selection Selection) String() string {
	var parts []string
	for _, part := range [][2]string{
		{"id", strings.Join(selection.IDs, " ")}, {"topic", selection.Topic}, {"key", selection.Key}, {"error group", selection.Group},
	} {
		if part[1] != "" {
			parts = append(parts, fmt.Sprintf("%s %q", part[0], part[1]))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "all")
}

func (s *Store) where(selection Selection, state lanes.State) fragment {
	tests := []fragment{splice(`route = ? AND state = ? AND due_at IS NOT NULL`, selection.Route, string(state))}
	if !allText(append([]string{selection.Topic, selection.Key}, selection.IDs...)) {
		return raw("FALSE")
	}
	if len(selection.IDs) > 0 {
		tests = append(tests, in(s.dialect, "event_id", selection.IDs))
	}
	if selection.Topic != "" {
		tests = append(tests, splice(`topic = ?`, selection.Topic))
	}
	if selection.Key != "" {
		tests = append(tests, splice(`event_key = ?`, selection.Key))
	}
	if selection.Group != "" {
		tests = append(tests, splice(`error_group = ?`, parseGroup(selection.Group)))
	}
	if !selection.DiedBy.IsZero() {
		tests = append(tests, splice(`due_at <= ?`, selection.DiedBy.UnixMicro()))
	}
	if selection.keyed {
		tests = append(tests, raw(`lane IS NOT NULL`))
	}
	if selection.lanes != nil {
		tests = append(tests, in(s.dialect, "lane", selection.lanes))
	}
	return join(" AND ", tests)
}

// allText reports whether a database could hold the names at all.
func allText(names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return !event.IsText(name) })
}

// A Failure is a parked event that is first of its key and has failed.
type Failure struct {
	event.Event
	Route    string
	State    lanes.State
	Size     int64
	Attempts int64
	Error    string
	// At is when it died, or when it is tried next.
	At time.Time
	// Behind counts the later events of its key that wait for it.
	Behind int64
}

// Failures lists the selected events that are dead or retrying, the earliest first.
// It reads only the payloads of at most maxPayload bytes.
func (s *Store) Failures(ctx context.Context, selection Selection, state lanes.State, limit, maxPayload int) ([]Failure, error) {
	var (
		failures           []Failure
		f                  = Failure{Route: selection.Route, State: state}
		seq, createdAt, at int64
		c                  content
	)
	err := s.read(ctx, func(conn db.Conn) error {
		return conn.Run(ctx, eachRow(s.statement(`SELECT seq, created_at, due_at, size, attempts, last_error,
				(SELECT count(*) FROM handoff_parked q WHERE q.lane = p.lane AND q.turn > p.turn), ?
			FROM (SELECT * FROM handoff_parked WHERE ? AND last_error <> '' ORDER BY due_at, turn LIMIT ?) p ORDER BY due_at, turn`,
			selectContent(int64(maxPayload), raw("TRUE")), s.where(selection, state), int64(limit)),
			func() {
				f.Event, f.At = c.item(seq, createdAt, f.Size, maxPayload).Event, timeOf(at)
				failures = append(failures, f)
			}, append([]any{&seq, &createdAt, &at, &f.Size, &f.Attempts, &f.Error, &f.Behind}, c.dest()...)...))
	})
	return failures, err
}

// HeldKeys lists the failures that hold a key of the route: first those with the most events behind them, then the earliest.
func (s *Store) HeldKeys(ctx context.Context, route string, limit int) ([]Failure, error) {
	var (
		longest = []int64{}
		id      int64
		held    []Failure
	)
	if err := s.pool.Run(ctx, eachRow(s.statement(`SELECT lane FROM (?) v ORDER BY waiting DESC LIMIT ?`, waitingByLane(route), int64(limit)),
		func() { longest = append(longest, id) }, &id)); err != nil {
		return nil, err
	}
	for _, selection := range []Selection{{Route: route, lanes: longest}, {Route: route, keyed: true}} {
		for _, state := range []lanes.State{lanes.Dead, lanes.Retrying} {
			failures, err := s.Failures(ctx, selection, state, limit, 0)
			if err != nil {
				return nil, err
			}
			held = append(held, slices.DeleteFunc(failures, func(f Failure) bool {
				return slices.ContainsFunc(held, func(h Failure) bool { return h.Topic == f.Topic && h.Key == f.Key })
			})...)
		}
	}
	slices.SortStableFunc(held, func(a, b Failure) int { return cmp.Compare(b.Behind, a.Behind) })
	return held[:min(len(held), limit)], nil
}

func waitingByLane(route string) fragment {
	return splice(`SELECT lane, count(*) AS waiting FROM handoff_parked WHERE route = ? AND state = 'queued' AND due_at IS NULL GROUP BY lane`, route)
}

// A Reach is what a decision on dead events would touch.
type Reach struct {
	Events int64 `json:"events"`
	// Keys counts those that the events hold, and Behind the later events that wait for them.
	Keys   int64 `json:"keys"`
	Behind int64 `json:"behind"`
}

// ReachOf counts the selected dead events and what waits for them.
func (s *Store) ReachOf(ctx context.Context, selection Selection) (r Reach, err error) {
	dead := s.where(selection, lanes.Dead)
	err = s.pool.Run(ctx, scanning(s.statement(`SELECT count(*), count(lane) FROM handoff_parked WHERE ?`, dead), &r.Events, &r.Keys),
		scanning(s.statement(`SELECT CAST(coalesce(sum(waiting), 0) AS `+s.integerType+`) FROM (?) v WHERE (
			SELECT count(*) FROM handoff_parked WHERE turn = (SELECT q.turn FROM `+s.ofLane+` LIMIT 1) AND ?) > 0`,
			waitingByLane(selection.Route), dead), &r.Behind))
	return r, err
}
