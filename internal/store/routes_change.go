package store

import (
	"context"
	"strings"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/position"
)

// SetPaused pauses or resumes a route.
func (s *Store) SetPaused(ctx context.Context, name string, paused bool) error {
	var found int64
	tx, err := s.begin(ctx, counting(s.statement(`UPDATE handoff_routes SET paused = ?, nudges = nudges + 1 WHERE name = ?`, paused, name), &found))
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if found == 0 {
		return NoRoute(name)
	}
	action := "resume"
	if paused {
		action = "pause"
	}
	return tx.Commit(ctx, s.audit(ctx, action, name, "").record(0))
}

// Move gives a route another destination, unless that is empty, and another position, if start is said.
// Its owner can no longer save. Unless forced, it refuses to pass over events that are not delivered.
func (s *Store) Move(ctx context.Context, name, destination string, start Start, force bool) error {
	if err := s.numberUpTo(ctx, start); err != nil {
		return err
	}
	tx, route, routes, err := s.lockRoute(ctx, name)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	switch route.Kind {
	case LogRoute:
	case ReplayRoute:
		return refuse("%q is a replay, which goes where route %q does; move that, or delete the replay and start another", name, route.Replay.Parent)
	default:
		return refuse("%q is a consumer, which has neither a destination nor a position", name)
	}
	// The lease stays, so that no other relay sends before the old owner has stopped.
	changes := []db.Statement{s.statement(`UPDATE handoff_routes SET fence = fence + 1, epoch = ?,
		destination = coalesce(?, destination) WHERE name = ?`, newEpoch(), nullable(destination), name)}
	var (
		detail []string
		passed Backlog
	)
	if destination != "" {
		detail = append(detail, "to "+destination+" instead of "+route.Destination)
		for _, replay := range ReplaysOf(routes, name) {
			changes = append(changes, s.statement(`UPDATE handoff_routes SET fence = fence + 1, destination = ? WHERE name = ?`, destination, replay.Name))
		}
	}
	if start.Said {
		p, err := s.positionAt(ctx, tx, start)
		if err != nil {
			return err
		}
		if passed, err = s.backlog(ctx, tx, route.Definition, p.Mark); err != nil {
			return err
		}
		if passed.Events > 0 && !force {
			return refuse("route %q has not delivered %d events before that point; add --force to pass over them for good", name, passed.Events)
		}
		detail = append(detail, "from "+start.String())
		changes = append(changes, s.statement(`UPDATE handoff_routes SET ?, start_seq = ? WHERE name = ?`, setPosition(p), p.Mark, name))
	}
	return tx.Commit(ctx, append(changes, s.audit(ctx, "move", name, strings.Join(detail, ", ")).record(passed.Events))...)
}

// Delete removes a route with its parked events and replays. Unless forced, it refuses while any event is not delivered.
// A replay is cancelled without force.
func (s *Store) Delete(ctx context.Context, name string, force bool) error {
	tx, route, routes, err := s.lockRoute(ctx, name)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if route.Kind == ReplayRoute {
		if err := s.endReplay(ctx, tx, route.Definition, replayCancelled, ""); err != nil {
			return err
		}
		return tx.Commit(ctx)
	}
	backlog, err := s.backlog(ctx, tx, route.Definition, position.End)
	if err != nil {
		return err
	}
	parked, err := s.parkedCounts(ctx, tx)
	if err != nil {
		return err
	}
	dropped := backlog.Events + parked[name].Undelivered()
	if dropped > 0 && !force {
		return refuse("route %q has %d undelivered events; add --force to drop them for good", name, dropped)
	}
	if err := s.cancelReplays(ctx, tx, routes, name, "its route was deleted"); err != nil {
		return err
	}
	return tx.Commit(ctx, append(s.removeRoute(name), s.audit(ctx, "delete", name, "").record(dropped))...)
}

// removeRoute deletes all that is stored of a route. Its own row goes first, which ends its owner's saves.
func (s *Store) removeRoute(name string) []db.Statement {
	statements := []db.Statement{s.statement(`DELETE FROM handoff_routes WHERE name = ?`, name)}
	for _, table := range []string{"handoff_parked", "handoff_samples", "handoff_failures"} {
		statements = append(statements, s.statement(`DELETE FROM `+table+` WHERE route = ?`, name))
	}
	return statements
}

// lockRoute is lockLog that also excludes the saves of one route.
func (s *Store) lockRoute(ctx context.Context, name string) (db.Tx, Route, []Route, error) {
	tx, routes, err := s.lockLog(ctx)
	if err != nil {
		return nil, Route{}, nil, err
	}
	var locked int64 // A replay can finish without the log's lock.
	route, exists := Find(routes, name)
	if err = tx.Run(ctx, counting(s.nudge(name), &locked)); err == nil && (!exists || locked == 0) {
		err = NoRoute(name)
	}
	if err != nil {
		tx.Rollback()
		return nil, Route{}, nil, err
	}
	return tx, route, routes, nil
}
