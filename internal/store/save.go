package store

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/position"
)

// lastTurn is at least the turn of every parked row.
var lastTurn = raw(`(SELECT coalesce(max(turn), 0) FROM handoff_parked)`)

// parkedColumns are all columns of a parked row.
const parkedColumns = `route, turn, lane, state, due_at, attempts, last_error, seq, created_at, size, ` + contentColumns

// Save moves the position and writes the parked rows in one transaction, if the lease still stands and the
// stored position is the one that this lease last saw. Calls for one lease must not overlap.
func (s *Store) Save(ctx context.Context, l *Lease, p position.Position, save lanes.Save) (err error) {
	move := s.statement(`UPDATE handoff_routes SET ?, delivered = delivered + ?,
			delivered_at = CASE WHEN ? THEN ? ELSE delivered_at END
		WHERE ? AND version = ?`, setPosition(p), save.Confirmed, save.Confirmed > 0, s.now, l.held(), l.version)
	if len(save.Changes) == 0 {
		err = s.writeHeld(ctx, move)
	} else {
		err = s.saveChanges(ctx, l.Name, move, save.Changes)
	}
	if err == nil {
		l.version++
	}
	return err
}

func (s *Store) saveChanges(ctx context.Context, route string, move db.Statement, changes []*lanes.Change) error {
	var held, copied int64
	tx, err := s.begin(ctx, counting(move, &held))
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if held == 0 {
		return ErrLeaseLost
	}
	var (
		copies, updates []*lanes.Change
		removals        []int64
		touched         = map[int64]bool{}
		statements      []db.Statement
	)
	for _, change := range changes {
		switch touched[change.Lane] = true; {
		case change.Remove:
			removals = append(removals, change.From)
		case change.From == 0:
			copies = append(copies, change)
		default:
			updates = append(updates, change)
		}
	}
	dueAt := splice(`CASE v.new_state WHEN 'queued' THEN NULL WHEN 'delayed' THEN v.due ELSE ? + v.due END`, s.now)
	// A delayed event happens when it is due. With the time of its enqueue, an inbox could take it for older than its claims.
	happened := splice(`CASE v.new_state WHEN 'delayed' THEN v.due ELSE ? END`, s.micros("created_at"))
	statements = append(statements, s.keepPastErrors(route, updates, removals)...)
	if len(copies) > 0 {
		slices.SortFunc(copies, func(a, b *lanes.Change) int { return int(a.Turn - b.Turn) })
		statements = append(statements, counting(s.statement(`INSERT INTO handoff_parked (error_group, `+parkedColumns+`)
			SELECT v.new_group, ?, v.new_turn, nullif(v.new_lane, 0), v.new_state, ?, v.new_attempts, v.error, seq, ?, `+payloadSize+`, `+contentColumns+`
			FROM ?`+s.withEvent,
			route, dueAt, happened, s.changeTable(copies, func(c *lanes.Change) int64 { return c.Seq })), &copied))
	}
	if len(updates) > 0 {
		statements = append(statements, s.statement(`?`, s.updateParked(route,
			splice(`turn = v.new_turn, lane = nullif(v.new_lane, 0), state = v.new_state, due_at = ?,
				attempts = v.new_attempts, last_error = coalesce(nullif(v.error, ''), last_error),
				error_group = coalesce(nullif(v.new_group, 0), error_group)`, dueAt),
			s.changeTable(updates, func(c *lanes.Change) int64 { return c.From }), raw("TRUE"))))
	}
	if len(removals) > 0 {
		statements = append(statements, s.statement(`DELETE FROM handoff_parked WHERE ?`, s.ofTurns(route, removals)))
	}
	if delete(touched, 0); len(touched) > 0 {
		statements = append(statements, s.promote(route, slices.Collect(maps.Keys(touched))))
	}
	if err := tx.Run(ctx, statements...); err != nil {
		return err
	}
	if copied != int64(len(copies)) {
		return errors.Join(ErrLogMoved, errors.New("an event to be parked is gone"))
	}
	return tx.Commit(ctx)
}

func (s *Store) ofTurns(route string, turns []int64) fragment {
	return splice(`? AND route = ?`, in(s.dialect, "turn", turns), route)
}

func (s *Store) changeTable(changes []*lanes.Change, source func(*lanes.Change) int64) fragment {
	return s.table(
		columnOf("source", changes, source),
		columnOf("new_turn", changes, func(c *lanes.Change) int64 { return c.Turn }),
		columnOf("new_lane", changes, func(c *lanes.Change) int64 { return c.Lane }),
		columnOf("new_state", changes, func(c *lanes.Change) string { return string(c.State) }),
		columnOf("new_attempts", changes, func(c *lanes.Change) int64 { return int64(c.Attempts) }),
		columnOf("error", changes, func(c *lanes.Change) string { return c.Error }),
		columnOf("new_group", changes, func(c *lanes.Change) int64 { return errorGroup(c.Error) }),
		columnOf("due", changes, func(c *lanes.Change) int64 {
			if c.State == lanes.Delayed {
				return c.Until.UnixMicro()
			}
			return c.Wait.Microseconds()
		}))
}

// promote makes the first row of each lane due, if it was only queued. Whoever adds or removes rows of a
// lane ends with it, holding the lock on the route's row, so that no lane is left without a first row that moves.
func (s *Store) promote(route string, ids []int64) db.Statement {
	// The limit makes MySQL work the table out first; it cannot read what it is updating.
	firsts := splice(`(SELECT (SELECT q.turn FROM `+s.ofLane+` LIMIT 1) AS source FROM ? LIMIT ?) v`, s.laneTable(ids), int64(len(ids)))
	return s.statement(`?`, s.updateParked(route, splice(`state = 'retrying', due_at = ?`, s.now), firsts, raw(`state = 'queued'`)))
}
