package store

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/position"
)

// A Start is where a route begins to read. The zero value is "not said".
type Start struct {
	Said bool
	// Now starts after the newest event. Otherwise the route starts with the first event enqueued at or after Time.
	Now  bool
	Time time.Time
}

func (s Start) atBeginning() bool { return !s.Now && s.Time.IsZero() }

// String is the text that [ParseStart] reads.
func (s Start) String() string {
	switch {
	case !s.Said:
		return ""
	case s.Now:
		return "now"
	case s.Time.IsZero():
		return "beginning"
	}
	return s.Time.Format(time.RFC3339Nano)
}

// ParseStart reads "beginning", "now", a time in RFC 3339 form, or nothing.
func ParseStart(text string) (Start, error) {
	switch strings.ToLower(text) {
	case "":
		return Start{}, nil
	case "beginning":
		return Start{Said: true}, nil
	case "now":
		return Start{Said: true, Now: true}, nil
	}
	at, err := time.Parse(time.RFC3339, strings.ToUpper(text))
	if err != nil {
		return Start{}, fmt.Errorf(`from: %q is not "beginning", "now" or a time with its zone, such as 2030-01-31T18:00:00Z`, text)
	}
	return Start{Said: true, Time: at}, nil
}

// numberUpTo makes sure that the events before start have their numbers, so that a position can lie behind them.
func (s *Store) numberUpTo(ctx context.Context, start Start) error {
	if start.atBeginning() {
		return nil
	}
	return s.numberAll(ctx)
}

// positionAt returns the position of a route that starts at start.
func (s *Store) positionAt(ctx context.Context, tx db.Conn, start Start) (p position.Position, err error) {
	if start.atBeginning() {
		return p, nil
	}
	first := int64(position.End)
	if !start.Now {
		var now int64
		if err := tx.Run(ctx, scanning(s.statement(`SELECT ?`, s.now), &now), scanning(s.statement(
			`SELECT seq FROM handoff_events WHERE seq > 0 AND ? >= ? ORDER BY seq LIMIT 1`, s.micros("created_at"), start.Time.UnixMicro()), &first)); err != nil {
			return p, err
		}
		if start.Time.UnixMicro() > now {
			return p, refuse("from: %s is in the future; the database's clock says %s",
				start.Time.Format(time.RFC3339), timeOf(now).Format(time.RFC3339))
		}
	}
	if err := tx.Run(ctx, scanning(s.statement(
		`SELECT seq, event_id FROM handoff_events WHERE seq < ? ORDER BY seq DESC LIMIT 1`, first), &p.Mark, &p.MarkID)); err != nil || !s.LateRows() {
		return p, err
	}
	// An open transaction may still commit a number below the mark, and that event comes after the start.
	// So every gap is owed, and the route settles them like any other hole.
	var gap position.Range
	err = tx.Run(ctx, eachRow(s.statement(`SELECT previous + 1, seq - 1 FROM (
			SELECT seq, lag(seq, 1, 0::bigint) OVER (ORDER BY seq) AS previous FROM handoff_events WHERE seq <= ?
		) gaps WHERE seq > previous + 1 ORDER BY seq`, p.Mark),
		func() { p.Owed = append(p.Owed, gap) }, &gap.First, &gap.Last))
	return p, err
}

func setPosition(p position.Position) fragment {
	return splice(`mark = ?, mark_id = ?, owed = ?, low = ?, version = version + 1`, p.Mark, p.MarkID, p.Owed.Encode(), p.Low())
}

// selectPosition reads a route's position into p, which stays zero if there is no such route.
func (s *Store) selectPosition(name string, p *position.Position) db.Statement {
	statement := s.statement(`SELECT mark, owed, mark_id FROM handoff_routes WHERE name = ?`, name)
	statement.Row = func(row db.Row) error { return scanPosition(row, p, &p.MarkID) }
	return statement
}

// scanPosition reads a mark, the encoded ranges below it, and one more column.
func scanPosition(row db.Row, p *position.Position, more any) error {
	var owed []byte
	err := row.Scan(&p.Mark, &owed, more)
	if err == nil {
		p.Owed, err = position.Decode(owed, p.Mark)
	}
	return err
}
