package store

import (
	"context"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/lanes"
)

// Parked counts a route's parked events by state.
type Parked struct {
	Queued, Retrying, Delayed, Dead int64
	// HeldKeys counts the keys whose first event is retrying or dead.
	HeldKeys int64
	// Oldest is when the oldest of them was enqueued, or came due if it was delayed. Those not yet due do not count.
	Oldest time.Time
	// FirstDeath is when the earliest of the dead ones died.
	FirstDeath time.Time
}

// Undelivered returns the number of events that are parked.
func (p Parked) Undelivered() int64 { return p.Queued + p.Retrying + p.Delayed + p.Dead }

// ParkedCounts returns the parked events of each route, and of [Unrouted].
func (s *Store) ParkedCounts(ctx context.Context) (map[string]Parked, error) {
	return s.parkedCounts(ctx, s.pool)
}

func (s *Store) parkedCounts(ctx context.Context, conn db.Conn) (map[string]Parked, error) {
	var (
		all                            = map[string]Parked{}
		route, state                   string
		count, keyed, oldest, due, now int64
	)
	err := conn.Run(ctx, eachRow(s.statement(`SELECT route, state, count(*), count(lane), min(created_at), coalesce(min(due_at), 0), ?
		FROM handoff_parked GROUP BY route, state`, s.now),
		func() {
			p := all[route]
			switch lanes.State(state) {
			case lanes.Queued:
				p.Queued = count
			case lanes.Retrying:
				p.Retrying, p.HeldKeys = count, p.HeldKeys+keyed
			case lanes.Dead:
				p.Dead, p.HeldKeys, p.FirstDeath = count, p.HeldKeys+keyed, timeOf(due)
			case lanes.Delayed:
				if p.Delayed, oldest = count, due; due > now {
					oldest = 0
				}
			case lanes.Skipped:
				return
			}
			p.Oldest = Earliest(p.Oldest, timeOf(oldest))
			all[route] = p
		}, &route, &state, &count, &keyed, &oldest, &due, &now))
	return all, err
}
