package store

import (
	"context"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/lanes"
)

// RetryDead gives the selected dead events a full set of attempts, and returns how many there were.
func (s *Store) RetryDead(ctx context.Context, selection Selection) (int, error) {
	if selection.Route == Unrouted {
		return s.retryUnrouted(ctx, selection)
	}
	return s.decide(ctx, "retry", selection, raw("TRUE"), func(d decided) []db.Statement {
		return []db.Statement{
			s.keepErrors(d.rows, raw("due_at"), false),
			s.statement(`UPDATE handoff_parked SET state = 'retrying', attempts = 0, due_at = ? WHERE ?`, s.now, d.rows),
		}
	})
}

// retryUnrouted puts the events back into the log, under their ids. One that still has no route stays dead, where it is seen.
func (s *Store) retryUnrouted(ctx context.Context, selection Selection) (int, error) {
	routes, err := s.Routes(ctx)
	if err != nil {
		return 0, err
	}
	return s.decide(ctx, "retry", selection, s.routed(routes), func(d decided) (statements []db.Statement) {
		for turn, due := range d.notDue {
			one := s.ofTurns(Unrouted, []int64{turn})
			statements = append(statements,
				s.statement(s.insertEvents()+`SELECT `+contentColumns+`, ? FROM handoff_parked WHERE ?`, s.timeText(due), one),
				s.statement(`DELETE FROM handoff_parked WHERE ?`, one))
		}
		return append(statements,
			s.statement(`INSERT INTO handoff_events (`+contentColumns+`) SELECT `+contentColumns+` FROM handoff_parked WHERE ? ORDER BY turn`, d.rows),
			s.statement(`DELETE FROM handoff_parked WHERE ?`, d.rows))
	})
}

// SkipDead gives up the selected dead events, which releases their keys, and returns how many there were.
func (s *Store) SkipDead(ctx context.Context, selection Selection) (int, error) {
	return s.decide(ctx, "skip", selection, raw("TRUE"), func(d decided) []db.Statement {
		return []db.Statement{
			s.statement(`UPDATE handoff_parked SET state = 'skipped', lane = NULL, due_at = ? WHERE ?`, s.now, d.rows),
			s.promote(selection.Route, d.lanes),
		}
	})
}

// decideRows bounds one transaction of decide, which holds up the route's saves.
const decideRows = 1000

// A decided is the rows of one such transaction.
type decided struct {
	rows  fragment
	lanes []int64
	// notDue has the delivery time of those whose time lies ahead, by turn.
	notDue map[int64]time.Time
}

// decide changes the selected events that pass the test and are dead by now; one that dies meanwhile was not what the person saw.
// It needs no relay: an owner never has a dead event in memory, and asks the table whether a key is held.
func (s *Store) decide(ctx context.Context, action string, selection Selection, test fragment, change func(decided) []db.Statement) (int, error) {
	began, err := s.Now(ctx)
	if err != nil {
		return 0, err
	}
	audit, lock := s.audit(ctx, action, selection.Route, selection.String()), s.nudge(selection.Route)
	if selection.Route == Unrouted {
		lock = db.Statement{SQL: lockLogSQL}
	}
	for total := 0; ; {
		var (
			d                  = decided{notDue: map[int64]time.Time{}}
			turns              []int64
			turn, id, happened int64
		)
		tx, err := s.begin(ctx, lock, eachRow(s.statement(`SELECT turn, coalesce(lane, 0), created_at FROM handoff_parked
			WHERE ? AND ? AND due_at <= ? ORDER BY due_at, turn LIMIT ?`, s.where(selection, lanes.Dead), test, began.UnixMicro(), int64(decideRows)),
			func() {
				if turns, d.lanes = append(turns, turn), append(d.lanes, id); happened > began.UnixMicro() {
					d.notDue[turn] = timeOf(happened)
				}
			}, &turn, &id, &happened))
		if err != nil {
			return total, err
		}
		if len(turns) == 0 {
			tx.Rollback()
			return total, nil
		}
		d.rows = s.ofTurns(selection.Route, turns)
		if err := tx.Commit(ctx, append(change(d), audit.record(int64(len(turns))))...); err != nil {
			return total, err
		}
		if total += len(turns); len(turns) < decideRows {
			return total, nil
		}
	}
}
