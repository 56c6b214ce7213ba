package store

import (
	"context"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/position"
)

// DefaultRetention is how long delivered events stay in the log.
const DefaultRetention = 7 * 24 * time.Hour

// Unrouted stands in for the route of the events that no route matched. No route can have this name.
const Unrouted = "(unrouted)"

// trimRows bounds one step of retention, which keeps its transaction short.
const trimRows = 2000

// A Trim is the result of one step of retention.
type Trim struct {
	Deleted int64
	// Unrouted counts the deleted events that no route matched, which are kept as dead.
	Unrouted int64
	// More says that another step may find more.
	More bool
}

// Trim deletes the oldest events that every route is done with and that are older than keep.
// Without any route it deletes nothing.
func (s *Store) Trim(ctx context.Context, keep time.Duration) (trim Trim, err error) {
	tx, routes, err := s.lockLog(ctx)
	if err != nil {
		return trim, err
	}
	defer tx.Rollback()
	var floor, low, last, skipped int64
	if err := tx.Run(ctx, scanning(s.statement(`SELECT floor_seq, (SELECT coalesce(min(low), 0) FROM handoff_routes WHERE kind IN (?, ?))
		FROM handoff_log WHERE id = 1`, string(LogRoute), string(ReplayRoute)), &floor, &low)); err != nil {
		return trim, err
	}
	// The range ends before the first event that is too young.
	cutoff := splice(`? - ?`, s.now, keep.Microseconds())
	oldest := s.inRanges(splice(`seq, ? > ? AS young`, s.micros("created_at"), cutoff),
		position.Ranges{{First: floor + 1, Last: low - 1}}, raw("TRUE"), trimRows)
	if err := tx.Run(ctx, scanning(s.statement(
		`SELECT coalesce(min(CASE WHEN young THEN seq - 1 END), max(seq), 0) FROM (?) oldest`, oldest), &last)); err != nil {
		return trim, err
	}
	var statements []db.Statement
	names := []string{Unrouted}
	for _, route := range routes {
		names = append(names, route.Name)
	}
	if last > floor {
		// As in any parked row, the time of a delayed event is when it is due.
		happened := splice(`CASE WHEN ? > ? THEN ? ELSE ? END`, s.deliverAt, s.now, s.deliverAt, s.micros("created_at"))
		statements = append(statements,
			counting(s.statement(`INSERT INTO handoff_parked (`+parkedColumns+`)
				SELECT ?, ? + row_number() OVER (ORDER BY seq), NULL, 'dead', ?, 0, ?, seq, ?, `+payloadSize+`, `+contentColumns+`
				FROM `+s.events+` WHERE seq > ? AND seq <= ? AND NOT (?) AND NOT ?`,
				Unrouted, lastTurn, s.now, "no route takes this topic; add one and retry the event, or route the topic to discard:",
				happened, floor, last, s.routed(routes), isErased), &trim.Unrouted),
			counting(s.statement(s.deleteEvents+` WHERE seq > ? AND seq <= ?`, floor, last), &trim.Deleted),
			s.statement(`UPDATE handoff_log SET floor_seq = ? WHERE id = 1`, last))
	}
	for _, name := range names {
		old := splice(`route = ? AND state = 'skipped' AND due_at < ?`, name, cutoff)
		if route, _ := Find(routes, name); route.Kind == LogRoute {
			old = splice(`? AND seq <= ?`, old, max(floor, last)) // While the event is in the log, this row keeps it out of replays.
		}
		statement := s.statement(`?`, s.deleteFirst(`handoff_parked`, old, `due_at`, trimRows))
		if err := tx.Run(ctx, counting(statement, &skipped)); err != nil {
			return trim, err
		}
		trim.More = trim.More || skipped == trimRows
	}
	if err := tx.Commit(ctx, statements...); err != nil {
		return Trim{}, err
	}
	trim.More = trim.More || trim.Deleted == trimRows
	return trim, nil
}

// routed tests whether one of the routes takes the column topic.
func (s *Store) routed(routes []Route) fragment {
	tests := []fragment{raw("FALSE")}
	for _, route := range routes {
		if route.Kind == LogRoute {
			tests = append(tests, s.matches(route.Topics))
		}
	}
	return splice(`(?)`, join(" OR ", tests))
}
