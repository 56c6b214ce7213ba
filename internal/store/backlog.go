package store

import (
	"context"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/position"
)

// A Backlog is the events in the log that a route has neither delivered nor parked.
type Backlog struct {
	Events int64
	Oldest time.Time
}

// Backlog counts from the stored position, so it needs no running relay.
func (s *Store) Backlog(ctx context.Context, route Definition) (Backlog, error) {
	return s.backlog(ctx, s.pool, route, position.End)
}

func (s *Store) backlog(ctx context.Context, conn db.Conn, route Definition, through int64) (b Backlog, err error) {
	if route.Kind != LogRoute {
		return b, nil
	}
	var p position.Position
	if err := conn.Run(ctx, s.selectPosition(route.Name, &p)); err != nil {
		return b, err
	}
	var (
		count, oldest int64
		matches       = s.matches(route.Topics)
		where         = splice(`seq <= ? AND ?`, through, matches)
		addCount      = func() { b.Events += count }
		addOldest     = func() {
			if b.Oldest.IsZero() || timeOf(oldest).Before(b.Oldest) {
				b.Oldest = timeOf(oldest)
			}
		}
	)
	counts := splice(`SELECT count(*) FROM (?) backlog`, s.inRanges(raw("1"), p.Unseen(), where, position.End))
	statements := []db.Statement{eachRow(s.statement(`?`, s.inRanges(s.micros("created_at"), p.Unseen(), where, 1)), addOldest, &oldest)}
	if s.numbered && through == position.End {
		// One statement counts both kinds, or rows that are numbered in between would be missed.
		unnumbered := splice(`FROM `+s.events+` WHERE seq IS NULL AND ?`, matches)
		counts = splice(`? UNION ALL SELECT count(*) ?`, counts, unnumbered)
		statements = append(statements, eachRow(s.statement(`SELECT ? ? ORDER BY seq, row_id LIMIT 1`, s.micros("created_at"), unnumbered), addOldest, &oldest))
	}
	err = conn.Run(ctx, append(statements, eachRow(s.statement(`?`, counts), addCount, &count))...)
	return b, err
}

// Parked counts a route's parked events by state.
type Parked struct {
	Queued, Retrying, Delayed, Dead int64
	// Oldest is when the oldest of them was enqueued, or came due if it was delayed. Those not yet due do not count.
	Oldest time.Time
}

// Undelivered returns the number of events that are parked.
func (p Parked) Undelivered() int64 { return p.Queued + p.Retrying + p.Delayed + p.Dead }

// ParkedCounts returns the parked events of each route, and of [Unrouted].
func (s *Store) ParkedCounts(ctx context.Context) (map[string]Parked, error) {
	return s.parkedCounts(ctx, s.pool)
}

func (s *Store) parkedCounts(ctx context.Context, conn db.Conn) (map[string]Parked, error) {
	var (
		all    = map[string]Parked{}
		route  string
		p      Parked
		oldest int64
	)
	count := func(state lanes.State) fragment {
		return splice(`count(CASE WHEN state = ? THEN 1 END)`, string(state))
	}
	err := conn.Run(ctx, eachRow(s.statement(`SELECT route, ?, ?, ?, ?,
			coalesce(min(CASE WHEN state <> 'delayed' THEN created_at WHEN due_at <= ? THEN due_at END), 0)
		FROM handoff_parked WHERE state <> 'skipped' GROUP BY route`,
		count(lanes.Queued), count(lanes.Retrying), count(lanes.Delayed), count(lanes.Dead), s.now),
		func() {
			p.Oldest = timeOf(oldest)
			all[route] = p
		}, &route, &p.Queued, &p.Retrying, &p.Delayed, &p.Dead, &oldest))
	return all, err
}
