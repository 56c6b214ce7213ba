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
	dueAt := splice(`CASE v.state WHEN 'queued' THEN NULL WHEN 'delayed' THEN v.due ELSE ? + v.due END`, s.now)
	if len(copies) > 0 {
		slices.SortFunc(copies, func(a, b *lanes.Change) int { return int(a.Turn - b.Turn) })
		statements = append(statements, counting(s.statement(`INSERT INTO handoff_parked (`+parkedColumns+`)
			SELECT ?, v.turn, nullif(v.lane, 0), v.state, ?, v.attempts, v.error, seq, ?, `+payloadSize+`, `+contentColumns+`
			FROM ? CROSS JOIN handoff_events WHERE seq = v.source`,
			route, dueAt, s.micros("created_at"), s.changeTable(copies, func(c *lanes.Change) int64 { return c.Seq })), &copied))
	}
	if len(updates) > 0 {
		statements = append(statements, s.statement(`UPDATE handoff_parked SET turn = v.turn, lane = nullif(v.lane, 0), state = v.state,
				due_at = ?, attempts = v.attempts, last_error = coalesce(nullif(v.error, ''), last_error)
			FROM ? WHERE handoff_parked.turn = v.source AND route = ?`,
			dueAt, s.changeTable(updates, func(c *lanes.Change) int64 { return c.From }), route))
	}
	if len(removals) > 0 {
		statements = append(statements, s.statement(`DELETE FROM handoff_parked WHERE ? AND route = ?`, in(s.dialect, "turn", removals), route))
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

func (s *Store) changeTable(changes []*lanes.Change, source func(*lanes.Change) int64) fragment {
	return s.table(
		columnOf("source", changes, source),
		columnOf("turn", changes, func(c *lanes.Change) int64 { return c.Turn }),
		columnOf("lane", changes, func(c *lanes.Change) int64 { return c.Lane }),
		columnOf("state", changes, func(c *lanes.Change) string { return string(c.State) }),
		columnOf("attempts", changes, func(c *lanes.Change) int64 { return int64(c.Attempts) }),
		columnOf("error", changes, func(c *lanes.Change) string { return c.Error }),
		columnOf("due", changes, func(c *lanes.Change) int64 {
			if c.State == lanes.Delayed {
				return c.Until.UnixMicro()
			}
			return c.Wait.Microseconds()
		}))
}

func (s *Store) laneTable(ids []int64) fragment {
	return s.table(columnOf("lane", ids, func(id int64) int64 { return id }))
}

// promote makes the first row of each lane due, if it was only queued. Whoever adds or removes rows of a
// lane ends with it, holding the lock on the route's row, so that no lane is left without a first row that moves.
func (s *Store) promote(route string, ids []int64) db.Statement {
	firsts := splice(`SELECT (SELECT min(p.turn) FROM handoff_parked p WHERE p.lane = v.lane) FROM ?`, s.laneTable(ids))
	return s.statement(`UPDATE handoff_parked SET state = 'retrying', due_at = ? WHERE ? AND route = ? AND state = 'queued'`,
		s.now, s.among("turn", firsts), route)
}
