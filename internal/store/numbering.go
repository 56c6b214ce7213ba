package store

import (
	"context"
	"strconv"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/position"
)

// MySQL has no safe way to learn that a missing id will never commit. So rows get their seq after they have
// committed, from one relay at a time, in the order of their ids within one snapshot.
//
// The rows without a number are found in an index, which also keeps an entry for every row numbered since the
// oldest open snapshot began. To pass over those, handoff_log records which ids have been seen. That record is
// only a hint: looking in more places than it says is always right.

const (
	numberRows = 8192
	// maxRowHoles bounds the ranges in one statement.
	maxRowHoles = 2048
)

// everyRow is the ranges of a look that does without the hint.
var everyRow = position.Ranges{{First: 1, Last: position.End}}

// Numbered reports whether rows have a seq only once [Store.Number] has given them one.
func (s *Store) Numbered() bool { return s.numbered }

// Number gives the committed rows that lack one their seq, where the dialect needs that.
// It returns which ids have been numbered, and whether more rows may wait.
func (s *Store) Number(ctx context.Context) (seen position.Position, more bool, err error) {
	if !s.numbered {
		return seen, false, nil
	}
	// A look without the lock, so that an idle relay writes nothing.
	var last int64
	if err := s.pool.Run(ctx, selectSeen(``, &seen, &last)); err != nil {
		return seen, false, err
	}
	began := time.Now()
	ids, err := s.unnumbered(ctx, s.pool, seen.Unseen(), 1)
	if err != nil {
		return seen, false, err
	}
	forget, err := s.holesAreUseless(ctx, seen, time.Since(began))
	if err != nil || len(ids) == 0 && !forget {
		return seen, false, err
	}

	tx, err := s.begin(ctx, selectSeen(` FOR UPDATE`, &seen, &last))
	if err != nil {
		return seen, false, err
	}
	defer tx.Rollback()
	if forget {
		seen.Owed = seen.Owed.Merge(1)
	}
	if ids, err = s.unnumbered(ctx, tx, seen.Unseen(), numberRows); err != nil {
		return seen, false, err
	}
	var statements []db.Statement
	if len(ids) > 0 {
		// Gaps between the ids stay gaps between the numbers, which keeps this to one addition.
		offset := last + 1 - ids[0]
		last, seen = ids[len(ids)-1]+offset, seen.Saw(ids)
		statements = append(statements, s.statement(`UPDATE handoff_events FORCE INDEX (PRIMARY) SET seq = row_id + ? WHERE ?`,
			offset, between("row_id", position.RangesOf(ids))))
	}
	return seen, len(ids) == numberRows, tx.Commit(ctx, append(statements, s.statement(
		`UPDATE handoff_log SET last_seq = ?, row_mark = ?, row_holes = ? WHERE id = 1`, last, seen.Mark, seen.Owed.Merge(maxRowHoles).Encode()))...)
}

func selectSeen(locking string, seen *position.Position, last *int64) db.Statement {
	return db.Statement{
		SQL: `SELECT row_mark, row_holes, last_seq FROM handoff_log WHERE id = 1` + locking,
		Row: func(row db.Row) error { return scanPosition(row, seen, last) },
	}
}

// unnumberedRows is a query from after FROM, for the rows without a number that pass the test, oldest first.
// With seq in its ORDER BY too, MySQL and MariaDB would read and sort them all before any LIMIT.
func (s *Store) unnumberedRows(where fragment) fragment {
	return splice(s.events+` WHERE seq IS NULL AND ? ORDER BY row_id`, where)
}

// unnumbered returns the first ids, ascending, from one snapshot and without locking anything.
func (s *Store) unnumbered(ctx context.Context, conn db.Conn, within position.Ranges, limit int) (ids []int64, err error) {
	var id int64
	query := s.statement(`SELECT row_id FROM ? LIMIT `+strconv.Itoa(limit), s.unnumberedRows(between("row_id", within)))
	err = conn.Run(ctx, eachRow(query, func() { ids = append(ids, id) }, &id))
	return ids, err
}

// holesAreUseless tries now and then whether a look at the whole index is as quick as one that took hinted.
// Holes are never settled, so this is what keeps them few while no snapshot is old.
func (s *Store) holesAreUseless(ctx context.Context, seen position.Position, hinted time.Duration) (bool, error) {
	began := time.Now()
	if next := s.nextFullLook.Load(); len(seen.Owed) < 8 || next != nil && began.Before(*next) {
		return false, nil
	}
	_, err := s.unnumbered(ctx, s.pool, everyRow, 1)
	took := time.Since(began)
	s.nextFullLook.Store(new(began.Add(100*time.Millisecond + 100*took)))
	return took < hinted+500*time.Microsecond, err
}

// numberAll numbers every row that has committed by now.
func (s *Store) numberAll(ctx context.Context) error {
	for {
		if _, more, err := s.Number(ctx); !more || err != nil {
			return err
		}
	}
}
