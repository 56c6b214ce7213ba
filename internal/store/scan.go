package store

import (
	"context"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/position"
)

// scanRows bounds the rows that one statement of a scan looks at, so that no snapshot grows old.
const scanRows = 20000

// scanLog reads the events from first on that pass the test, ascending, into dest, and calls then after each.
// It covers all that had committed when it began.
func (s *Store) scanLog(ctx context.Context, first int64, columns, where fragment, then func() error, dest ...any) error {
	if err := s.numberAll(ctx); err != nil {
		return err
	}
	var head int64
	err := s.pool.Run(ctx, scanning(s.statement(`SELECT coalesce(max(seq), 0) FROM handoff_events`), &head))
	for err == nil && first <= head {
		err = s.read(ctx, func(conn db.Conn) error {
			page := position.Ranges{{First: first, Last: head}}
			if err := conn.Run(ctx, scanning(s.statement(`SELECT coalesce(max(seq), ?) FROM (?) page`,
				head, s.inRanges(raw("seq"), page, raw("TRUE"), scanRows)), &page[0].Last)); err != nil {
				return err
			}
			first = page[0].Last + 1
			// The limit brings the order. Rows that commit late can make the page longer than it was.
			statement := s.statement(`?`, s.inRanges(columns, page, where, position.End-1))
			statement.Row = func(row db.Row) error {
				if err := row.Scan(dest...); err != nil {
					return err
				}
				return then()
			}
			return conn.Run(ctx, statement)
		})
	}
	return err
}

// exactly tests a column for the very bytes of text. MySQL would ignore trailing spaces.
func (s *Store) exactly(column, text string) fragment {
	return splice(column+` = ? AND octet_length(`+column+`) = ?`, text, int64(len(text)))
}

// contains tests a column of bytes for a run of them.
func (s *Store) contains(column string, run []byte) fragment {
	if s.name == db.SQLite {
		return splice(`instr(`+column+`, ?) > 0`, run)
	}
	return splice(`position(? IN `+column+`) > 0`, run)
}

// flag turns a condition into a column that every driver scans into a bool.
func flag(condition fragment) fragment {
	return splice(`CASE WHEN ? THEN TRUE ELSE FALSE END`, condition)
}
