package store

import (
	"context"
	"fmt"
	"time"

	"github.com/handoff/handoff/db"
)

// A Standing is a route with what it has not delivered.
type Standing struct {
	Route
	Backlog Backlog
	Parked  Parked
}

// Waiting counts every undelivered event but the delayed ones.
func (s Standing) Waiting() int64 {
	return s.Backlog.Events + s.Parked.Undelivered() - s.Parked.Delayed
}

// Oldest is when the oldest undelivered event was enqueued or came due, or zero.
func (s Standing) Oldest() time.Time { return Earliest(s.Backlog.Oldest, s.Parked.Oldest) }

// Standings returns all routes by name, and the parked events that no route took.
func (s *Store) Standings(ctx context.Context) (standings []Standing, unrouted Parked, err error) {
	routes, err := s.Routes(ctx)
	if err != nil {
		return nil, unrouted, err
	}
	// The log first: an event that is parked in between is then counted twice rather than not at all.
	for _, route := range routes {
		backlog, err := s.quickBacklog(ctx, route)
		if err != nil {
			return nil, unrouted, fmt.Errorf("route %q: %w", route.Name, err)
		}
		standings = append(standings, Standing{Route: route, Backlog: backlog})
	}
	parked, err := s.ParkedCounts(ctx)
	for i := range standings {
		r := &standings[i]
		if r.Parked = parked[r.Name]; r.Kind == ReplayRoute { // Its total includes what it has parked.
			r.Backlog.Events = max(r.Backlog.Events-r.Parked.Undelivered(), 0)
		}
	}
	return standings, parked[Unrouted], err
}

// SampleEvery is the least time between two samples of a route. None is taken while nothing changes.
const SampleEvery = 5 * time.Second

// A Sample is how a route stood at one time.
type Sample struct {
	At                 time.Time
	Delivered, Backlog int64
	// Oldest is zero without a backlog.
	Oldest time.Time
}

// A Sampler records how the routes stand, and deletes old samples and past errors.
type Sampler struct {
	s       *Store
	keep    time.Duration
	pulse   [2]int64
	trimmed time.Time
}

// Sampler returns one that keeps its records for about as long as the log keeps events.
func (s *Store) Sampler(retention time.Duration) *Sampler {
	return &Sampler{s: s, keep: min(max(retention, 24*time.Hour), 30*24*time.Hour)}
}

// Step takes a sample of each route, unless nothing has changed or another relay has just done so.
func (m *Sampler) Step(ctx context.Context) (more bool, err error) {
	var (
		s          = m.s
		pulse      [2]int64
		since, now int64
	)
	if err := s.pool.Run(ctx, scanning(s.statement(`SELECT ?, CAST(coalesce(sum(version + nudges), 0) AS `+s.integerType+`),
			coalesce(max((SELECT max(taken_at) FROM handoff_samples WHERE route = name)), 0), ?
		FROM handoff_routes`, s.sequence, s.now), &pulse[0], &pulse[1], &since, &now)); err != nil {
		return false, err
	}
	if pulse == m.pulse || now-since < SampleEvery.Microseconds()*9/10 {
		return false, nil
	}
	standings, _, err := s.Standings(ctx)
	if err != nil || len(standings) == 0 {
		return false, err
	}
	if now, err = s.nowMicros(ctx); err != nil {
		return false, err
	}
	var statements []db.Statement
	for _, r := range standings {
		var oldest int64
		if at := r.Oldest(); !at.IsZero() {
			oldest = at.UnixMicro()
		}
		done := r.Low - 1
		if r.Low == r.Mark && r.Backlog.Events == 0 { // Otherwise the event at the mark may be owed.
			done = r.Mark
		}
		statements = append(statements, s.statement(`INSERT INTO handoff_samples (route, taken_at, delivered, backlog, oldest_at, done_seq)
			VALUES (?, ?, ?, ?, ?, ?)`, r.Name, now, r.Delivered, r.Waiting(), oldest, done))
	}
	if err := s.write(ctx, statements...); err != nil {
		return false, err
	}
	m.pulse = pulse
	return false, m.trim(ctx, standings, now-m.keep.Microseconds())
}

func (m *Sampler) trim(ctx context.Context, standings []Standing, before int64) error {
	if time.Since(m.trimmed) < time.Minute {
		return nil
	}
	m.trimmed = time.Now()
	for _, r := range standings {
		if err := m.s.write(ctx, m.s.statement(`DELETE FROM handoff_samples WHERE route = ? AND taken_at < ?`, r.Name, before)); err != nil {
			return err
		}
	}
	old := m.s.deleteFirst(`handoff_failures`, splice(`ended_at < ?`, before), `ended_at`, trimRows)
	for deleted := int64(trimRows); deleted == trimRows; {
		if err := m.s.write(ctx, counting(m.s.statement(`?`, old), &deleted)); err != nil {
			return err
		}
	}
	return nil
}

// Samples returns a route's samples after a time, and the last one before, the earliest first.
func (s *Store) Samples(ctx context.Context, route string, after time.Time) ([]Sample, error) {
	var (
		samples    []Sample
		one        Sample
		at, oldest int64
	)
	const query = `SELECT taken_at, delivered, backlog, oldest_at FROM handoff_samples WHERE route = ? AND taken_at `
	statements := []db.Statement{
		s.statement(query+`<= ? ORDER BY taken_at DESC LIMIT 1`, route, after.UnixMicro()),
		s.statement(query+`> ? ORDER BY taken_at`, route, after.UnixMicro()),
	}
	for i, statement := range statements {
		statements[i] = eachRow(statement, func() {
			one.At, one.Oldest = timeOf(at), timeOf(oldest)
			samples = append(samples, one)
		}, &at, &one.Delivered, &one.Backlog, &oldest)
	}
	err := s.pool.Run(ctx, statements...)
	return samples, err
}

// DoneBy returns for each event of the log the time of the first sample at which the route was done with it, or zero.
func (s *Store) DoneBy(ctx context.Context, route string, events []Entry) ([]time.Time, error) {
	var (
		times      = make([]time.Time, len(events))
		statements = make([]db.Statement, len(events))
		at         int64
	)
	for i, e := range events {
		statements[i] = eachRow(s.statement(`SELECT taken_at FROM handoff_samples WHERE route = ? AND taken_at >= ? AND done_seq >= ?
			ORDER BY taken_at LIMIT 1`, route, e.Time.UnixMicro(), e.Seq), func() { times[i] = timeOf(at) }, &at)
	}
	if len(events) == 0 {
		return nil, nil
	}
	return times, s.pool.Run(ctx, statements...)
}
