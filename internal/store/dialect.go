package store

import (
	"fmt"
	"strings"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/position"
)

// A dialect is the SQL that cannot be written once.
type dialect struct {
	name db.Dialect
	// placeholders rewrites each ? into the dialect's form.
	placeholders func(query string) string
	// settings starts each of Handoff's own transactions, if there is anything to set.
	// steersPlanner says that reads need them too.
	settings      db.Statement
	steersPlanner bool
	// migrationLock keeps other migrations out until the transaction ends, if beginning it does not.
	migrationLock db.Statement
	// hasSchema tells whether handoff_schema exists.
	hasSchema string

	// now is the database's clock, in microseconds since 1970. It is constant within a statement.
	now fragment
	// micros converts a time column of handoff_events, and never fails. timeText writes a value for one.
	micros   func(column string) fragment
	timeText func(time.Time) string
	// deliverColumn is where Enqueue writes the delivery time. deliverAt reads it as microseconds or NULL.
	deliverColumn string
	deliverAt     fragment

	// table turns columns into a table named v, whose columns keep their names and whose rows keep their order.
	table func(columns ...column) fragment
	// in tests whether an expression is among a column's values, in a way that an index serves.
	in func(expression string, c column) fragment
	// glob tests whether the column topic matches a pattern in which * stands for any text.
	glob func(pattern string) fragment
	// topicValue makes its argument compare as that column does. integerType names 64 bits in a cast.
	topicValue, integerType string
	// bulk is the source of an insert of several events, up to bulkRows of them and about bulkBytes.
	bulk                func(rows [][]any) fragment
	bulkRows, bulkBytes int
	// inRanges selects the first rows of handoff_events in the ranges, ascending, in one snapshot.
	inRanges func(columns fragment, ranges position.Ranges, where fragment, limit int64) fragment
	// events is the log for a look-up by seq, and deleteEvents begins a delete by seq.
	events, deleteEvents string
	// claims is their table, for a look-up by whole keys.
	claims string
	// withEvent ends a query on a table v, and joins to each of its rows the event whose seq is v.source.
	withEvent string
	// deleteFirst deletes a bounded number of rows.
	deleteFirst func(table string, where fragment, order string, limit int64) fragment
	// updateParked updates the route's rows whose turn is v.source in a table v, and that pass a test.
	updateParked func(route string, set, v, where fragment) fragment
	// ofLane follows FROM, for the parked rows q of v.lane in their order.
	ofLane string
	// laneFronts selects lane, turn and size of the first rows of each lane.
	laneFronts func(route string, ids []int64, most int64) fragment

	// numbered says that rows get their seq after they have committed, from [Store.Number].
	numbered bool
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
	// unlock frees that lock, where the end of the transaction does not.
	unlock string
	// indexesOnly and anyPlan are expressions that are true. Between them the planner scans no table, so that a plan
	// cached while one was small stays good. They are for transactions in which users' queries run too.
	indexesOnly, anyPlan string
	// newClaims ends an insert into handoff_claims so that it passes over existing rows, and yields high and low of the others.
	// It is empty where an insert cannot yield rows.
	newClaims string
}

func dialectOf(name db.Dialect) (*dialect, error) {
	switch name {
	case db.Postgres:
		return postgres, nil
	case db.SQLite:
		return sqlite, nil
	case db.MySQL:
		return mysql, nil
	}
	return nil, fmt.Errorf("unknown dialect %q; use %s, %s or %s", name, db.Postgres, db.MySQL, db.SQLite)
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
	return d.in(expression, columnOf("value", values, func(v V) V { return v }))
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

var likeEscaper = strings.NewReplacer(`!`, `!!`, `%`, `!%`, `_`, `!_`, `*`, `%`)

func like(pattern string) fragment {
	return splice(`topic LIKE ? ESCAPE '!'`, likeEscaper.Replace(pattern))
}

func rangeColumns(ranges position.Ranges) []column {
	return []column{
		columnOf("first", ranges, func(r position.Range) int64 { return r.First }),
		columnOf("last", ranges, func(r position.Range) int64 { return r.Last }),
	}
}

// withSubqueries fills in what PostgreSQL and SQLite write alike, given among, which tests whether an expression
// is in the one column of a query in a way that an index serves, and the column that finds a row fastest.
func (d *dialect) withSubqueries(among func(expression string, query fragment) fragment, rowID string) *dialect {
	d.deliverColumn, d.deliverAt = `deliver_at`, splice(`CASE WHEN deliver_at IS NOT NULL THEN ? END`, d.micros(`deliver_at`))
	d.topicValue, d.integerType = `CAST(? AS text)`, `bigint`
	d.events, d.deleteEvents, d.claims = `handoff_events`, `DELETE FROM handoff_events`, `handoff_claims`
	d.in = func(expression string, c column) fragment {
		return among(expression, splice(`SELECT v.`+c.name+` FROM ?`, d.table(c)))
	}
	d.deleteFirst = func(table string, where fragment, order string, limit int64) fragment {
		return splice(`DELETE FROM `+table+` WHERE ?`,
			among(rowID, splice(`SELECT `+rowID+` FROM `+table+` WHERE ? ORDER BY `+order+` LIMIT ?`, where, limit)))
	}
	d.laneFronts = func(route string, ids []int64, most int64) fragment {
		return splice(`SELECT v.lane, p.turn, p.size FROM ? CROSS JOIN handoff_parked p WHERE ? AND p.route = ?`,
			d.laneTable(ids), among("p.turn", splice(`SELECT q.turn FROM `+d.ofLane+` LIMIT ?`, most)), route)
	}
	return d
}

func (d *dialect) laneTable(ids []int64) fragment {
	return d.table(columnOf("lane", ids, func(id int64) int64 { return id }))
}
