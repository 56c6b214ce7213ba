package store

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/handoff/handoff/db"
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

// quickBacklog takes about the same time for any backlog, unless the route's topics are rare and no relay has tallied it.
func (s *Store) quickBacklog(ctx context.Context, route Route) (b Backlog, err error) {
	if route.Kind == ReplayRoute {
		sent, total := route.ReplayProgress()
		return Backlog{Events: max(total-sent, 0)}, nil
	}
	if route.Kind != LogRoute {
		return b, nil
	}
	var (
		p                 position.Position
		t                 tally
		above, unnumbered position.Range // the second of ids
	)
	if err := s.pool.Run(ctx, s.selectPosition(route.Name, &p), s.selectTally(route.Name, &t)); err != nil {
		return b, err
	}
	p.Mark = max(p.Mark, t.seq)
	statements := []db.Statement{scanning(s.statement(`SELECT coalesce((SELECT min(seq) FROM handoff_events WHERE seq > ?), 0),
		coalesce((SELECT max(seq) FROM handoff_events WHERE seq > ?), 0)`, p.Mark, p.Mark), &above.First, &above.Last)}
	if s.numbered {
		statements = append(statements, scanning(s.statement(`SELECT coalesce(min(row_id), 0), coalesce(max(row_id), 0)
			FROM `+s.events+` WHERE seq IS NULL`), &unnumbered.First, &unnumbered.Last))
	}
	if err := s.pool.Run(ctx, statements...); err != nil {
		return b, err
	}
	if above.Last-above.First > countedRows || unnumbered.Last-unnumbered.First > countedRows {
		b, err = s.estimate(ctx, p, s.matches(route.Topics), above, unnumbered)
	}
	if err == nil && !b.Estimated {
		b, err = s.count(ctx, s.pool, p, s.matches(route.Topics), s.numbered)
	}
	b.Events, b.Oldest = b.Events+t.events, Earliest(b.Oldest, timeOf(t.oldest))
	return b, err
}

// estimate returns nothing if its sample finds too little.
func (s *Store) estimate(ctx context.Context, p position.Position, where fragment, above, unnumbered position.Range) (b Backlog, err error) {
	var (
		windows, scale              = sampleOf(above)
		rowWindows, rowScale        = sampleOf(unnumbered)
		sampled, owed, sampledNoSeq int64
	)
	statements := []db.Statement{scanning(s.statement(`?`, s.countIn(windows, where)), &sampled)}
	if len(p.Owed) > 0 {
		statements = append(statements, scanning(s.statement(`?`, s.countIn(p.Owed, where)), &owed))
	}
	if s.numbered {
		statements = append(statements, scanning(s.statement(`SELECT count(*) FROM handoff_events FORCE INDEX (PRIMARY)
			WHERE seq IS NULL AND ? AND ?`, between("row_id", rowWindows), where), &sampledNoSeq))
	}
	if err := s.pool.Run(ctx, statements...); err != nil || sampled+sampledNoSeq < fewestSampled {
		return b, err
	}
	b.Events, b.Estimated = owed+int64(math.Round(float64(sampled)*scale+float64(sampledNoSeq)*rowScale)), true
	err = s.pool.Run(ctx, s.selectOldest(p, where, s.numbered, &b)...)
	return b, err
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
		queries = append(queries, splice(`SELECT ? FROM ? LIMIT 1`, s.micros("created_at"), s.unnumberedRows(where)))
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
	if through == position.End {
		return s.count(ctx, conn, p, s.matches(route.Topics), s.numbered)
	}
	return s.count(ctx, conn, p, splice(`seq <= ? AND ?`, through, s.matches(route.Topics)), false)
}

// count counts the events that p has not seen and that pass the test, and perhaps those without a number.
func (s *Store) count(ctx context.Context, conn db.Conn, p position.Position, where fragment, unnumbered bool) (b Backlog, err error) {
	var count int64
	counts := s.countIn(p.Unseen(), where)
	if unnumbered {
		// One statement counts both kinds, or rows that are numbered in between would be missed.
		counts = splice(`? UNION ALL SELECT count(*) FROM `+s.events+` WHERE seq IS NULL AND ?`, counts, where)
	}
	err = conn.Run(ctx, append(s.selectOldest(p, where, unnumbered, &b), eachRow(s.statement(`?`, counts), func() { b.Events += count }, &count))...)
	return b, err
}

// A tally is the count of a route's events above its mark and up to seq. It spares a route that stands still,
// such as an abandoned one, from being counted again and again. It lapses when the position moves.
type tally struct{ seq, events, oldest int64 }

func (s *Store) selectTally(route string, t *tally) db.Statement {
	return scanning(s.statement(`SELECT tally_seq, tally_events, tally_oldest FROM handoff_routes WHERE name = ? AND tally_version = version`, route),
		&t.seq, &t.events, &t.oldest)
}

// tallyRows bounds one step of a tally.
const tallyRows = 500_000

// extendTally brings the tally of one route that no relay runs closer to indexed, up to which no row can appear any more.
func (s *Store) extendTally(ctx context.Context, indexed int64) (more bool, err error) {
	var (
		name, topics           string
		version, after, oldest int64
		t                      tally
	)
	const from = `CASE WHEN tally_version = version AND tally_seq > mark THEN tally_seq ELSE mark END`
	if err := s.pool.Run(ctx, scanning(s.statement(`SELECT name, topics, version, `+from+` FROM handoff_routes
		WHERE kind = ? AND lease_until < ? AND `+from+` < ? LIMIT 1`, string(LogRoute), s.now, indexed), &name, &topics, &version, &after)); err != nil || name == "" {
		return false, err
	}
	var first int64
	if err := s.pool.Run(ctx, s.selectTally(name, &t),
		scanning(s.statement(`SELECT coalesce(min(seq), ?) FROM handoff_events WHERE seq > ?`, indexed, after), &first)); err != nil || t.seq > after {
		return false, err
	}
	var events int64
	t.seq = min(first+tallyRows, indexed)
	rows := s.inRanges(splice(`? AS enqueued`, s.micros("created_at")), position.Ranges{{First: after + 1, Last: t.seq}}, s.matches(topics), position.End)
	if err := s.pool.Run(ctx, scanning(s.statement(`SELECT count(*), coalesce(min(enqueued), 0) FROM (?) backlog`, rows), &events, &oldest)); err != nil {
		return false, err
	}
	return true, s.write(ctx, s.statement(`UPDATE handoff_routes SET tally_version = version, tally_seq = ?, tally_events = ?, tally_oldest = ?
		WHERE name = ? AND version = ?`, t.seq, t.events+events, cmp.Or(t.oldest, oldest), name, version))
}
