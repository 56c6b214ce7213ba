package store

import (
	"context"
	"fmt"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/position"
)

// CheckLog refuses a database whose settings would break the reading of the log.
func (s *Store) CheckLog(ctx context.Context) error {
	var problem string
	if err := s.pool.Run(ctx, scanning(db.Statement{SQL: s.unsafeLog}, &problem)); err != nil || problem == "" {
		return err
	}
	return refuse("%s", problem)
}

// A Rewind tells of a route whose position no longer fits the log, after a restore, a failover or a TRUNCATE.
type Rewind struct {
	Route  string
	Reason string
}

// Extent is the span of numbers that the log holds.
type Extent struct{ Floor, Head int64 }

// Inspect returns the log's extent, and the routes whose stored position does not fit it.
func (s *Store) Inspect(ctx context.Context) (Extent, []Rewind, error) {
	var (
		extent  Extent
		rewinds []Rewind
	)
	err := s.read(ctx, func(conn db.Conn) error { return conn.Run(ctx, s.inspect(&extent, &rewinds)) })
	return extent, rewinds, err
}

func (s *Store) inspect(extent *Extent, rewinds *[]Rewind) db.Statement {
	var (
		name                  string
		mark, first, sequence int64
		anchored              bool
	)
	return eachRow(s.statement(`SELECT r.name, r.mark, l.floor_seq,
			coalesce((SELECT min(seq) FROM `+s.events+` WHERE seq > 0), 0), coalesce((SELECT max(seq) FROM `+s.events+`), 0), ?,
			coalesce((SELECT event_id = r.mark_id FROM `+s.events+` WHERE seq = r.mark), r.mark = 0)
		FROM handoff_routes r, handoff_log l WHERE r.kind = ? AND l.id = 1`, s.sequence, string(LogRoute)),
		func() {
			var reason string
			switch {
			case sequence < max(mark, extent.Head):
				reason = fmt.Sprintf("the sequence is at %d, below event %d", sequence, max(mark, extent.Head))
			case !anchored:
				reason = fmt.Sprintf("event %d is gone or is another event now", mark)
			case first != 0 && first <= extent.Floor:
				reason = fmt.Sprintf("event %d lies where retention has already passed", first)
			default:
				return
			}
			*rewinds = append(*rewinds, Rewind{name, reason})
		},
		&name, &mark, &extent.Floor, &first, &extent.Head, &sequence, &anchored)
}

// Rewind makes each route that does not fit the log start over, so that nothing is skipped, and moves the
// sequence past every number that was ever seen. It returns the routes that it changed.
func (s *Store) Rewind(ctx context.Context) ([]Rewind, error) {
	tx, routes, err := s.lockLog(ctx)
	if err != nil {
		return nil, err
	}
	defer tx.Rollback()
	var (
		extent  Extent
		rewinds []Rewind
		mark    int64
	)
	if err := tx.Run(ctx, s.inspect(&extent, &rewinds),
		scanning(s.statement(`SELECT coalesce(max(mark), 0) FROM handoff_routes`), &mark)); err != nil || len(rewinds) == 0 {
		return nil, err
	}
	repairs := []db.Statement{{SQL: `UPDATE handoff_log SET floor_seq = 0, index_seq = 0 WHERE id = 1`}, {SQL: `DELETE FROM handoff_index`}}
	for _, advance := range s.advanceSequence {
		repairs = append(repairs, s.statement(advance, max(mark, extent.Head, extent.Floor)))
	}
	for _, rewind := range rewinds {
		// Their positions fit no better, and the route is about to send all that they would.
		if err := s.cancelReplays(WithActor(ctx, "relay"), tx, routes, rewind.Route, "the log moved back"); err != nil {
			return nil, err
		}
		repairs = append(repairs, s.statement(`UPDATE handoff_routes SET fence = fence + 1, start_seq = 0, ? WHERE name = ?`,
			setPosition(position.Position{}), rewind.Route))
	}
	if err := tx.Commit(ctx, repairs...); err != nil {
		return nil, fmt.Errorf("the log moved back (%s) and cannot be repaired: %w", rewinds[0].Reason, err)
	}
	return rewinds, nil
}
