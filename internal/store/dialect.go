package store

import (
	"fmt"
	"strings"
	"time"

	"github.com/handoff/handoff/db"
)

// A dialect is the SQL that cannot be written once.
type dialect struct {
	name db.Dialect
	// placeholders rewrites each ? into the dialect's form.
	placeholders func(query string) string
	// settings starts each of Handoff's own transactions, if there is anything to set.
	settings string
	// migrationLock keeps other migrations out until the transaction ends, if beginning it does not.
	migrationLock string
	// hasSchema tells whether handoff_schema exists.
	hasSchema string

	// now is the database's clock, in microseconds since 1970. It is constant within a statement.
	now fragment
	// micros converts a time column of handoff_events, and never fails. timeText writes a value for one.
	micros   func(column string) fragment
	timeText func(time.Time) string

	// table turns columns into a table named v, whose columns keep their names and whose rows keep their order.
	table func(columns ...column) fragment
	// among tests whether an expression is in the one column of a query, in a way that an index serves.
	among func(expression string, query fragment) fragment
	// glob tests whether the column topic matches a pattern in which * stands for any text.
	glob func(pattern string) fragment
	// bulk says that many rows are best inserted through table, and not by a statement each.
	bulk bool
	// inRanges selects the first rows of handoff_events in the ranges (first, last) of v, ascending, in one snapshot.
	inRanges func(columns, ranges, where fragment, limit int64) fragment

	// sequence is the last number given out, and advanceSequence moves it up to its argument.
	sequence        fragment
	advanceSequence []string
	// holders lists name, transaction id and "prepared" of each open transaction that has taken a number.
	// It is empty where no row can appear late.
	holders string
	// ended is true for a transaction id v.xid that the statement's snapshot does not show as open.
	ended fragment
	// unsafeLog yields a sentence if a setting of the database would break the reading of the log.
	unsafeLog string

	// tryLock is true if it got the lock named by its argument, for the transaction. It does not wait.
	// It is empty where beginning a transaction excludes all others.
	tryLock string
	// indexesOnly and anyPlan are expressions that are true. Between them the planner scans no table, so that a plan
	// cached while one was small stays good. They are for transactions in which users' queries run too.
	indexesOnly, anyPlan string
	// newClaims ends an insert into handoff_claims so that it passes over existing rows, and yields high and low of the others.
	newClaims string
	// rowID is the column that finds a row fastest.
	rowID string
}

func dialectOf(name db.Dialect) (*dialect, error) {
	switch name {
	case db.Postgres:
		return postgres, nil
	case db.SQLite:
		return sqlite, nil
	}
	return nil, fmt.Errorf("unknown dialect %q; use %s or %s", name, db.Postgres, db.SQLite)
}

// A column is one column of a table of values. Its values are nil or of one type: int64, string or []byte.
type column struct {
	name   string
	kind   kind
	values []any
}

type kind int

const (
	integerKind kind = iota
	textKind
	bytesKind
	timeKind // text from timeText
)

// columnOf takes one column from rows.
func columnOf[R any, V int64 | string](name string, rows []R, value func(R) V) column {
	c := column{name: name, values: make([]any, len(rows))}
	for i, row := range rows {
		c.values[i] = value(row)
	}
	if _, isText := any(*new(V)).(string); isText {
		c.kind = textKind
	}
	return c
}

// in tests whether an expression is one of the values.
func in[V int64 | string](d *dialect, expression string, values []V) fragment {
	return d.among(expression, splice(`SELECT v.value FROM ?`, d.table(columnOf("value", values, func(v V) V { return v }))))
}

// splice builds a fragment from SQL with ? for each argument or fragment.
func splice(query string, args ...any) fragment {
	var (
		text strings.Builder
		flat []any
	)
	for _, arg := range args {
		before, after, found := strings.Cut(query, "?")
		if !found {
			panic("store: more arguments than placeholders")
		}
		text.WriteString(before)
		if f, ok := arg.(fragment); ok {
			text.WriteString(f.sql)
			flat = append(flat, f.args...)
		} else {
			text.WriteByte('?')
			flat = append(flat, arg)
		}
		query = after
	}
	text.WriteString(query)
	return fragment{text.String(), flat}
}

// join puts fragments together with a separator.
func join(separator string, fragments []fragment) fragment {
	args := make([]any, len(fragments))
	for i, f := range fragments {
		args[i] = f
	}
	return splice(strings.TrimSuffix(strings.Repeat("?"+separator, len(args)), separator), args...)
}

// matches tests the column topic against a comma-separated list of patterns.
func (d *dialect) matches(topics string) fragment {
	var tests []fragment
	for pattern := range strings.SplitSeq(topics, ",") {
		if pattern == "*" {
			return raw("TRUE")
		}
		tests = append(tests, d.glob(pattern))
	}
	return splice("(?)", join(" OR ", tests))
}
