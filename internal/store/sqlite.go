package store

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/position"
)

var globEscaper = strings.NewReplacer(`[`, `[[]`, `?`, `[?]`)

var sqlite = (&dialect{
	name:         db.SQLite,
	placeholders: func(query string) string { return query },
	hasSchema:    `SELECT count(*) > 0 FROM sqlite_master WHERE name = 'handoff_schema'`,

	now:    splice(`(SELECT ?)`, julianMicros(`'now'`)),
	micros: julianMicros,
	// SQLite keeps milliseconds. Rounding up keeps an event from going early.
	timeText: func(t time.Time) string {
		return t.UTC().Add(time.Millisecond - 1).Format("2006-01-02 15:04:05.000")
	},

	table:    jsonTable,
	bulkRows: 1, // There is no round trip to save.
	glob:     func(pattern string) fragment { return splice(`topic GLOB ?`, globEscaper.Replace(pattern)) },
	// CROSS JOIN fixes the order of the loops. ORDER BY would sort the whole backlog.
	inRanges: func(columns fragment, ranges position.Ranges, where fragment, limit int64) fragment {
		return splice(`SELECT ? FROM ? CROSS JOIN handoff_events WHERE seq BETWEEN v.first AND v.last AND ? LIMIT ?`,
			columns, jsonTable(rangeColumns(ranges)...), where, limit)
	},
	withEvent: ` CROSS JOIN handoff_events WHERE seq = v.source`,
	// The + keeps SQLite from walking the route's rows for each row of v.
	updateParked: func(route string, set, v, where fragment) fragment {
		return splice(`UPDATE handoff_parked SET ? FROM ? WHERE turn = +v.source AND route = ? AND ?`, set, v, route, where)
	},
	ofLane: `handoff_parked q WHERE q.lane = v.lane ORDER BY q.turn`,

	sequence: raw(`(SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'handoff_events')`),
	advanceSequence: []string{
		`UPDATE sqlite_sequence SET seq = max(seq, ?) WHERE name = 'handoff_events'`,
		`INSERT INTO sqlite_sequence SELECT 'handoff_events', ? WHERE NOT EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = 'handoff_events')`,
	},
	unsafeLog: `SELECT CASE WHEN journal_mode = 'wal' THEN ''
		ELSE 'the SQLite file has no write-ahead log, so reading it would block writers; run PRAGMA journal_mode = WAL' END
		FROM pragma_journal_mode`,

	newClaims: `ON CONFLICT DO NOTHING RETURNING high, low`,
}).withSubqueries(func(expression string, query fragment) fragment { return splice(expression+` IN (?)`, query) }, `rowid`)

func julianMicros(expression string) fragment {
	return raw(`coalesce(CAST(round((julianday(` + expression + `) - 2440587.5) * 86400000) AS integer) * 1000, 1000)`)
}

func jsonTable(columns ...column) fragment {
	selected := make([]string, len(columns))
	for i, c := range columns {
		selected[i] = fmt.Sprintf(`j.value ->> %d AS %s`, i, c.name)
	}
	// The LIMIT keeps SQLite from merging the subquery into the outer one, which would parse a value at each use.
	return splice(`(SELECT `+strings.Join(selected, ", ")+` FROM json_each(?) j LIMIT -1 OFFSET 0) AS v`, jsonRows(columns))
}

// jsonRows writes columns of integers and text as a JSON array of rows.
func jsonRows(columns []column) string {
	rows := make([][]any, len(columns[0].values))
	for _, c := range columns {
		for r, value := range c.values {
			rows[r] = append(rows[r], value)
		}
	}
	encoded, _ := json.Marshal(rows) // Integers and strings always encode.
	return string(encoded)
}
