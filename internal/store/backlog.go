package store

import (
	"context"
	"math"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/position"
)

// A Backlog is the events in the log that a route has neither delivered nor parked.
type Backlog struct {
	Events int64
	// Estimated says that Events comes from a sample.
	Estimated bool
	Oldest    time.Time
}

// Backlog counts exactly, from the stored position, so it needs no running relay.
func (s *Store) Backlog(ctx context.Context, route Definition) (Backlog, error) {
	return s.backlog(ctx, s.pool, route, position.End)
}

// A backlog of up to countedRows numbers is counted. Of a longer one, that many are looked at, in evenly spread windows.
const (
	countedRows   = 50_000
	sampleWindows = 50
	// fewestSampled is how many events a sample has to find. A route with rarer topics is counted after all.
	fewestSampled = 100
)

// quickBacklog takes about the same time for any backlog.
func (s *Store) quickBacklog(ctx context.Context, route Route) (b Backlog, err error) {
	if route.Kind != LogRoute {
		return b, nil
	}
	var (
		p                 position.Position
		first, last       int64
		firstRow, lastRow int64 // of those that are not numbered yet
	)
	statements := []db.Statement{
		s.selectPosition(route.Name, &p),
		scanning(s.statement(`SELECT coalesce((SELECT min(seq) FROM handoff_events WHERE seq > ?), 0),
			coalesce((SELECT max(seq) FROM handoff_events), 0)`, route.Mark), &first, &last),
	}
	if s.numbered {
		statements = append(statements, scanning(s.statement(`SELECT coalesce(min(row_id), 0), coalesce(max(row_id), 0)
			FROM `+s.events+` WHERE seq IS NULL`), &firstRow, &lastRow))
	}
	if err := s.pool.Run(ctx, statements...); err != nil {
		return b, err
	}
	above := position.Range{First: max(first, p.Mark+1), Last: last}
	if above.Last-above.First <= countedRows && lastRow-firstRow <= countedRows {
		return s.Backlog(ctx, route.Definition)
	}
	var (
		matches                     = s.matches(route.Topics)
		windows, scale              = sampleOf(above)
		rowWindows, rowScale        = sampleOf(position.Range{First: firstRow, Last: lastRow})
		sampled, owed, sampledNoSeq int64
	)
	statements = append(s.selectOldest(p, matches, s.numbered, &b), scanning(s.statement(`?`, s.countIn(windows, matches)), &sampled))
	if len(p.Owed) > 0 {
		statements = append(statements, scanning(s.statement(`?`, s.countIn(p.Owed, matches)), &owed))
	}
	if s.numbered {
		statements = append(statements, scanning(s.statement(`SELECT count(*) FROM handoff_events FORCE INDEX (PRIMARY)
			WHERE seq IS NULL AND ? AND ?`, between("row_id", rowWindows), matches), &sampledNoSeq))
	}
	if err := s.pool.Run(ctx, statements...); err != nil {
		return b, err
	}
	if sampled+sampledNoSeq < fewestSampled {
		return s.Backlog(ctx, route.Definition)
	}
	b.Events, b.Estimated = owed+int64(math.Round(float64(sampled)*scale+float64(sampledNoSeq)*rowScale)), true
	return b, nil
}

// sampleOf returns the parts of a range to look at, and how many numbers each of theirs stands for.
func sampleOf(r position.Range) (windows position.Ranges, scale float64) {
	span := r.Last - r.First + 1
	if span <= countedRows {
		return position.Ranges{r}, 1
	}
	const width = countedRows / sampleWindows
	for i := range int64(sampleWindows) {
		first := r.First + (span-width)/(sampleWindows-1)*i
		windows = append(windows, position.Range{First: first, Last: first + width - 1})
	}
	return windows, float64(span) / countedRows
}

func (s *Store) countIn(ranges position.Ranges, where fragment) fragment {
	return splice(`SELECT count(*) FROM (?) backlog`, s.inRanges(raw("1"), ranges, where, position.End))
}

// selectOldest sets b.Oldest from the first event that p has not seen, and perhaps the first without a number.
func (s *Store) selectOldest(p position.Position, where fragment, unnumbered bool, b *Backlog) (statements []db.Statement) {
	var oldest int64
	queries := []fragment{s.inRanges(s.micros("created_at"), p.Unseen(), where, 1)}
	if unnumbered {
		queries = append(queries, splice(`SELECT ? FROM `+s.events+` WHERE seq IS NULL AND ? ORDER BY seq, row_id LIMIT 1`, s.micros("created_at"), where))
	}
	for _, query := range queries {
		statements = append(statements, eachRow(s.statement(`?`, query), func() { b.Oldest = Earliest(b.Oldest, timeOf(oldest)) }, &oldest))
	}
	return statements
}

// Earliest returns the earlier time. A zero time stands for none.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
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
		count      int64
		unnumbered = s.numbered && through == position.End
		where      = s.matches(route.Topics)
	)
	if through != position.End {
		where = splice(`seq <= ? AND ?`, through, where)
	}
	counts := s.countIn(p.Unseen(), where)
	if unnumbered {
		// One statement counts both kinds, or rows that are numbered in between would be missed.
		counts = splice(`? UNION ALL SELECT count(*) FROM `+s.events+` WHERE seq IS NULL AND ?`, counts, where)
	}
	err = conn.Run(ctx, append(s.selectOldest(p, where, unnumbered, &b), eachRow(s.statement(`?`, counts), func() { b.Events += count }, &count))...)
	return b, err
}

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
