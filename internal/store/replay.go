package store

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/position"
)

// A Replay is what a route of the kind [ReplayRoute] sends. Its JSON is stored with the route. Empty fields pick any event.
//
// The rest is in its position: it reads only what that owes, and never beyond the mark.
type Replay struct {
	// Parent is the route whose topics and destination it has.
	Parent string `json:"parent"`
	// Since and Until bound when an event was enqueued. Since is included, and Until is not.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// Topics narrows the parent's, in the same form.
	Topics string `json:"topics,omitempty"`
	Key    string `json:"key,omitempty"`
	// Rate is the most events a second, or 0 for no limit.
	Rate float64 `json:"rate,omitempty"`
	// Total counts the events that it had to send when it began.
	Total int64 `json:"total"`
	// Actor started it.
	Actor string `json:"actor,omitempty"`
}

// String says what the replay selects.
func (r *Replay) String() string {
	parts := []string{"route " + r.Parent}
	add := func(given bool, format string, value any) {
		if given {
			parts = append(parts, fmt.Sprintf(format, value))
		}
	}
	add(!r.Since.IsZero(), "since %s", r.Since.Format(time.RFC3339))
	add(!r.Until.IsZero(), "until %s", r.Until.Format(time.RFC3339))
	add(r.Topics != "", "topics %q", r.Topics)
	add(r.Key != "", "key %q", r.Key)
	add(r.Rate > 0, "%g a second", r.Rate)
	return strings.Join(parts, ", ")
}

// ReplayProgress returns how many events a replay has sent, and how many it had to send. Both are 0 for other routes.
// A replay can end short of its total, since events can be skipped or erased on the way.
func (r Route) ReplayProgress() (sent, total int64) {
	if r.Replay == nil {
		return 0, 0
	}
	return r.Delivered, r.Replay.Total
}

// ReplaysOf returns the replays of a route.
func ReplaysOf(routes []Route, parent string) (replays []Route) {
	for _, route := range routes {
		if route.Replay != nil && route.Replay.Parent == parent {
			replays = append(replays, route)
		}
	}
	return replays
}

// selects tests whether an event of the log is for a route with these topics. replay is nil unless the route is one.
func (s *Store) selects(topics string, replay *Replay) fragment {
	if replay == nil {
		return s.matches(topics)
	}
	tests := []fragment{s.matches(topics)}
	if replay.Topics != "" {
		tests = append(tests, s.matches(replay.Topics))
	}
	if replay.Key != "" {
		tests = append(tests, s.exactly("event_key", replay.Key))
	}
	if !replay.Since.IsZero() {
		tests = append(tests, splice(`? >= ?`, s.micros("created_at"), replay.Since.UnixMicro()))
	}
	if !replay.Until.IsZero() {
		tests = append(tests, splice(`? < ?`, s.micros("created_at"), replay.Until.UnixMicro()))
	}
	return join(" AND ", tests)
}

// maxReplays bounds the replays of one route, each of which takes a route's memory in the relay.
const maxReplays = 8

// StartReplay stores the plan as a route, and returns its name. The plan has at least one event.
func (s *Store) StartReplay(ctx context.Context, plan *ReplayPlan) (string, error) {
	tx, routes, err := s.lockLog(ctx)
	if err != nil {
		return "", err
	}
	defer tx.Rollback()
	replay := plan.replay
	parent, exists := Find(routes, replay.Parent)
	switch {
	case !exists || parent.Mark < plan.position.Mark:
		return "", refuse("route %q was moved or deleted meanwhile; try again", replay.Parent)
	case len(ReplaysOf(routes, parent.Name)) >= maxReplays:
		return "", refuse("route %q has %d replays already; wait for one to end, or cancel one", parent.Name, maxReplays)
	}
	replay.Total = plan.Events
	replay.Actor, _ = ctx.Value(actorKey{}).(string)
	encoded, err := json.Marshal(replay)
	if err != nil {
		return "", err
	}
	// No other route can have a colon in its name, and the whole fits the 64 bytes of one.
	name := fmt.Sprintf("%.48s:replay-%s", parent.Name, newEpoch())
	var floor int64
	err = tx.Commit(ctx, scanning(s.statement(`SELECT floor_seq FROM handoff_log WHERE id = 1`), &floor),
		s.insertRoute(Definition{name, ReplayRoute, parent.Topics, parent.Destination, nil}, plan.position, string(encoded)),
		s.audit(ctx, "replay", name, replay.String()).record(plan.Events))
	plan.Trimmed = plan.Trimmed || floor >= plan.position.Low()
	return name, err
}

// The actions under which the end of a replay is recorded, with the number of events that it sent.
const (
	replayFinished  = "finish replay"
	replayCancelled = "cancel replay"
)

// endReplay removes a replay, whose row the transaction has locked.
func (s *Store) endReplay(ctx context.Context, tx db.Conn, route Definition, action, why string) error {
	var sent int64
	if err := tx.Run(ctx, scanning(s.statement(`SELECT delivered FROM handoff_routes WHERE name = ?`, route.Name), &sent)); err != nil {
		return err
	}
	detail := fmt.Sprintf("%s; of %d planned%s", route.Replay, route.Replay.Total, why)
	return tx.Run(ctx, append(s.removeRoute(route.Name), s.audit(ctx, action, route.Name, detail).record(sent))...)
}

// cancelReplays removes the replays of a route, unless one has just finished.
func (s *Store) cancelReplays(ctx context.Context, tx db.Conn, routes []Route, parent, why string) error {
	for _, route := range ReplaysOf(routes, parent) {
		var exists int64
		if err := tx.Run(ctx, counting(s.nudge(route.Name), &exists)); err != nil {
			return err
		}
		if exists == 0 {
			continue
		}
		if err := s.endReplay(ctx, tx, route.Definition, replayCancelled, "; "+why); err != nil {
			return err
		}
	}
	return nil
}

// FinishReplay removes the lease's replay if it owes nothing and has no event parked, and reports whether it did.
func (s *Store) FinishReplay(ctx context.Context, l *Lease) (bool, error) {
	var (
		held, due int64
		p         position.Position
		parked    bool
	)
	first := []db.Statement{
		counting(s.statement(`UPDATE handoff_routes SET nudges = nudges + 1 WHERE ?`, l.held()), &held), s.selectPosition(l.Name, &p),
	}
	// A queued row has one of these before it.
	for _, state := range []lanes.State{lanes.Retrying, lanes.Delayed, lanes.Dead} {
		first = append(first, eachRow(s.selectFirstDue(l.Name, state), func() { parked = true }, &due))
	}
	tx, err := s.begin(ctx, first...)
	if err != nil {
		return false, err
	}
	defer tx.Rollback()
	if held == 0 {
		return false, ErrLeaseLost
	}
	if parked || len(p.Owed) > 0 {
		return false, nil
	}
	if err := s.endReplay(WithActor(ctx, l.Replay.Actor), tx, l.Definition, replayFinished, ""); err != nil {
		return false, err
	}
	return true, tx.Commit(ctx)
}

// A ReplayEnd is how a replay ended.
type ReplayEnd struct {
	Cancelled bool
	Sent      int64
	// Total is 0 if the record of its start is gone.
	Total int64
}

// EndOfReplay reads the audit record of a replay that is no longer a route. It returns nil if there is none.
func (s *Store) EndOfReplay(ctx context.Context, name string) (*ReplayEnd, error) {
	var (
		end    ReplayEnd
		found  *ReplayEnd
		action string
		events int64
	)
	err := s.pool.Run(ctx, eachRow(s.statement(`SELECT action, events FROM handoff_audit WHERE route = ?`, name), func() {
		switch action {
		case "replay":
			end.Total = events
		case replayFinished, replayCancelled:
			end.Cancelled, end.Sent, found = action == replayCancelled, events, &end
		}
	}, &action, &events))
	return found, err
}

// DeadOfReplay counts a replay's dead events, and reports whether it has some and can do nothing more without a person.
func (s *Store) DeadOfReplay(ctx context.Context, name string) (dead int64, only bool, err error) {
	var (
		p      position.Position
		due    int64
		moving bool
	)
	err = s.pool.Run(ctx, s.selectPosition(name, &p),
		eachRow(s.selectFirstDue(name, lanes.Delayed), func() { moving = true }, &due),
		eachRow(s.selectFirstDue(name, lanes.Retrying), func() { moving = true }, &due),
		scanning(s.statement(`SELECT count(*) FROM handoff_parked WHERE route = ? AND state = 'dead' AND due_at IS NOT NULL`, name), &dead))
	return dead, dead > 0 && !moving && len(p.Owed) == 0, err
}
