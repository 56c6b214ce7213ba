package store

import (
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/position"
)

var postgres = (&dialect{
	name:         db.Postgres,
	placeholders: numbered,
	// The timeout frees the locks of a relay that is paused in mid-transaction, so that a standby can take over.
	// The rest is for tables that grow a thousandfold between two runs of ANALYZE.
	settings: db.Statement{SQL: `SELECT set_config('idle_in_transaction_session_timeout', '4000', true), set_config('jit', 'off', true),
		set_config('enable_seqscan', 'off', true), set_config('plan_cache_mode', 'force_custom_plan', true)`},
	steersPlanner: true,
	migrationLock: db.Statement{SQL: `SELECT pg_advisory_xact_lock(7521414236863440384)`},
	hasSchema:     `SELECT to_regclass('handoff_schema') IS NOT NULL`,

	now: raw(`(date_part('epoch', statement_timestamp()) * 1e6)::bigint`),
	micros: func(column string) fragment {
		// The bounds take in 'infinity'.
		return raw(`(least(greatest(date_part('epoch', ` + column + `), 1), 253402300799) * 1e6)::bigint`)
	},
	timeText: func(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) },

	table:    unnest,
	glob:     like,
	bulkRows: 1 << 20, bulkBytes: 16 << 20,
	bulk: selectRows,
	// A limit that the planner cannot see makes it choose the index scan, which stops early.
	// With a constant it may collect and sort the whole backlog for each page.
	inRanges: func(columns fragment, ranges position.Ranges, where fragment, limit int64) fragment {
		if len(ranges) == 1 {
			return splice(`SELECT ? FROM handoff_events WHERE seq BETWEEN ? AND ? AND ? ORDER BY seq LIMIT (SELECT ?::bigint)`,
				columns, ranges[0].First, ranges[0].Last, where, limit)
		}
		return splice(`SELECT e.* FROM ?, LATERAL (
			SELECT ? FROM handoff_events WHERE seq BETWEEN v.first AND v.last AND ? ORDER BY seq LIMIT (SELECT ?::bigint)
		) e LIMIT ?`, unnest(rangeColumns(ranges)...), columns, where, limit, limit)
	},
	// These two leave the planner only look-ups by key. Its statistics may say that a table of millions has one row.
	withEvent: `, LATERAL (SELECT * FROM handoff_events WHERE seq = v.source LIMIT 1) e`,
	updateParked: func(route string, set, v, where fragment) fragment {
		return splice(`UPDATE handoff_parked SET ? FROM ?,
			LATERAL (SELECT ctid AS place FROM handoff_parked WHERE turn = v.source AND route = ? LIMIT 1) found
			WHERE handoff_parked.ctid = found.place AND ?`, set, v, route, where)
	},
	// With = the planner may walk the primary key instead, when its statistics know of only one lane.
	ofLane: `handoff_parked q WHERE q.lane >= v.lane AND q.lane <= v.lane ORDER BY q.lane, q.turn`,

	sequence: raw(`(SELECT last_value - (NOT is_called)::int FROM handoff_events_seq)`),
	// The margin is for numbers that writers take between the check and the move.
	advanceSequence: []string{`SELECT setval('handoff_events_seq', greatest(?::bigint, last_value) + 100000) FROM handoff_events_seq`},
	// nextval keeps this lock until the transaction ends, also through a rollback to a savepoint.
	// Of a transaction's ids the oldest is its own; the others belong to savepoints.
	holders: `SELECT virtualtransaction || '/' || coalesce(pid::text, ''),
			coalesce((array_agg(transactionid::text::bigint ORDER BY age(transactionid) DESC)
				FILTER (WHERE locktype = 'transactionid'))[1], 0),
			pid IS NULL
		FROM pg_locks
		WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND granted
			OR locktype = 'relation' AND mode = 'RowExclusiveLock' AND relation = 'handoff_events_seq'::regclass
				AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
		GROUP BY virtualtransaction, pid
		HAVING bool_or(locktype = 'relation')`,
	ended: raw(`v.xid <> ALL (ARRAY(SELECT x::text::bigint % 4294967296 FROM pg_snapshot_xip(pg_current_snapshot()) x))`),
	unsafeLog: `SELECT CASE
			WHEN pg_is_in_recovery() THEN 'the database is a standby; connect to the primary'
			WHEN seqcache <> 1 THEN 'handoff_events_seq caches numbers, which would lose events; run ALTER SEQUENCE handoff_events_seq CACHE 1'
			ELSE '' END
		FROM pg_sequence WHERE seqrelid = 'handoff_events_seq'::regclass`,

	tryLock:     `pg_try_advisory_xact_lock(?)`,
	indexesOnly: `set_config('enable_seqscan', 'off', true) IS NOT NULL`,
	anyPlan:     `(SELECT set_config('enable_seqscan', NULL, true)) IS NOT NULL`,
	newClaims:   `ON CONFLICT DO NOTHING RETURNING high, low`,
}).withSubqueries(func(expression string, query fragment) fragment {
	return splice(expression+` = ANY (ARRAY(?))`, query)
}, `ctid`)

func numbered(query string) string {
	out := make([]byte, 0, len(query)+32)
	for n := int64(1); ; n++ {
		before, after, found := strings.Cut(query, "?")
		if out = append(out, before...); !found {
			return string(out)
		}
		out, query = strconv.AppendInt(append(out, '$'), n, 10), after
	}
}

var postgresTypes = [...]string{integerKind: "bigint", textKind: "text", bytesKind: "bytea", timeKind: "timestamptz"}

// array passes a column as an array in text form, which every driver can bind.
func array(c column) fragment { return splice(`?::`+postgresTypes[c.kind]+`[]`, arrayText(c.values)) }

func unnest(columns ...column) fragment {
	arrays := make([]fragment, len(columns))
	names := make([]string, len(columns))
	for i, c := range columns {
		arrays[i], names[i] = array(c), c.name
	}
	return splice(`unnest(?) AS v(`+strings.Join(names, ", ")+`)`, join(", ", arrays))
}

// selectRows unnests in the select list, where the rows are not stored first. A value that all rows share is passed once.
func selectRows(rows [][]any) fragment {
	var list []fragment
	for i, c := range eventColumns(rows) {
		_, isBytes := c.values[0].([]byte)
		// The first column gives the number of rows.
		if i == 0 || isBytes || slices.ContainsFunc(c.values, func(v any) bool { return v != c.values[0] }) {
			list = append(list, splice(`unnest(?)`, array(c)))
		} else {
			list = append(list, splice(`?::`+postgresTypes[c.kind], c.values[0]))
		}
	}
	return splice(`SELECT ?`, join(", ", list))
}

var elementEscaper = strings.NewReplacer(`"`, `\"`, `\`, `\\`)

func arrayText(values []any) string {
	size := 2
	for _, value := range values {
		text, _ := value.(string)
		size += len(text) + len(text)/8 + 20
	}
	var (
		out    strings.Builder
		digits [20]byte
	)
	out.Grow(size)
	out.WriteByte('{')
	for i, value := range values {
		if i > 0 {
			out.WriteByte(',')
		}
		switch v := value.(type) {
		case int64:
			out.Write(strconv.AppendInt(digits[:0], v, 10))
		case string:
			out.WriteByte('"')
			_, _ = elementEscaper.WriteString(&out, v) // A builder never fails.
			out.WriteByte('"')
		case []byte:
			out.WriteString(`"\\x` + hex.EncodeToString(v) + `"`)
		default:
			out.WriteString("NULL")
		}
	}
	out.WriteByte('}')
	return out.String()
}
