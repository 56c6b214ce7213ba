package store

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/position"
)

// mysqlEvents is the log, read by seq. Left alone, the optimizer scans a small table, and then waits for its uncommitted rows.
const mysqlEvents = `handoff_events FORCE INDEX (handoff_events_seq)`

// Named locks are shared by the whole server.
const mysqlLockName = `concat('handoff ', crc32(database()), ' ', ?)`

// mysql serves MySQL 8 and MariaDB 10.6 or later.
var mysql = &dialect{
	name:         db.MySQL,
	placeholders: func(query string) string { return query },
	// The timeout frees the locks of a relay that is paused in mid-transaction, so that a standby can take over.
	settings: db.Statement{
		SQL:  `SET @handoff_wait_timeout = @@session.wait_timeout, SESSION wait_timeout = 4`,
		Undo: &db.Statement{SQL: `SET SESSION wait_timeout = coalesce(@handoff_wait_timeout, @@global.wait_timeout)`},
	},
	migrationLock: db.Statement{
		SQL: `DO get_lock(` + mysqlLockName + `, 3600)`, Args: []any{"migration"},
		Undo: &db.Statement{SQL: `DO release_lock(` + mysqlLockName + `)`, Args: []any{"migration"}},
	},
	hasSchema: `SELECT count(*) > 0 FROM information_schema.tables WHERE table_schema = database() AND table_name = 'handoff_schema'`,

	now:    mysqlMicros(`utc_timestamp(6)`),
	micros: mysqlMicros,
	timeText: func(t time.Time) string {
		return t.UTC().Add(time.Microsecond - 1).Format("2006-01-02 15:04:05.000000")
	},
	deliverColumn: `deliver_at_utc`,
	deliverAt: raw(`CASE WHEN deliver_at_utc IS NOT NULL THEN ` + mysqlMicros(`deliver_at_utc`).sql +
		` WHEN deliver_at IS NOT NULL THEN CAST(unix_timestamp(deliver_at) * 1000000 AS signed) END`),

	table: func(columns ...column) fragment {
		specs := make([]string, len(columns))
		for i, c := range columns {
			sqlType := "bigint"
			if c.kind != integerKind {
				sqlType = "varchar(1024) CHARACTER SET utf8mb4"
			}
			specs[i] = fmt.Sprintf(`%s %s PATH '$[%d]'`, c.name, sqlType, i)
		}
		return splice(`JSON_TABLE(?, '$[*]' COLUMNS (`+strings.Join(specs, ", ")+`)) AS v`, jsonRows(columns))
	},
	in: func(expression string, c column) fragment {
		if len(c.values) == 0 {
			return raw("FALSE")
		}
		if c.kind == textKind {
			return splice(expression+` IN (`+placeholderList(len(c.values))+`)`, c.values...)
		}
		return raw(expression + ` IN (` + strings.Trim(arrayText(c.values), "{}") + `)`)
	},
	glob:       like,
	topicValue: `CONVERT(? USING utf8mb4) COLLATE utf8mb4_bin`, integerType: `signed`,
	// A statement stays within the default max_allowed_packet and 65,535 placeholders.
	bulkRows: 5000, bulkBytes: 4 << 20,
	bulk: func(rows [][]any) fragment {
		values := fragment{sql: `VALUES ` + strings.Repeat(`, (`+placeholderList(len(rows[0]))+`)`, len(rows))[2:]}
		for _, row := range rows {
			values.args = append(values.args, row...)
		}
		return values
	},
	inRanges: func(columns fragment, ranges position.Ranges, where fragment, limit int64) fragment {
		query := splice(`SELECT ? FROM `+mysqlEvents+` WHERE ? AND ?`, columns, between("seq", ranges), where)
		if limit != position.End { // Without a limit, a query around it needs no temporary table.
			query.sql += ` ORDER BY seq LIMIT ` + strconv.FormatInt(limit, 10)
		}
		return query
	},
	claims:       `handoff_claims FORCE INDEX (PRIMARY)`, // A scan of a small table would lock all of it.
	events:       mysqlEvents,
	withEvent:    ` STRAIGHT_JOIN ` + mysqlEvents + ` WHERE seq = v.source`,
	deleteEvents: `DELETE handoff_events FROM ` + mysqlEvents,
	deleteFirst: func(table string, where fragment, order string, limit int64) fragment {
		return splice(`DELETE FROM `+table+` WHERE ? ORDER BY `+order+` LIMIT ?`, where, limit)
	},
	updateParked: func(route string, set, v, where fragment) fragment {
		return splice(`UPDATE ? STRAIGHT_JOIN handoff_parked FORCE INDEX (PRIMARY) SET ? WHERE turn = v.source AND route = ? AND ?`,
			v, set, route, where)
	},
	ofLane: `handoff_parked q FORCE INDEX (handoff_parked_lane) WHERE q.lane = v.lane ORDER BY q.turn`,
	// MariaDB has no LATERAL.
	laneFronts: func(_ string, ids []int64, most int64) fragment {
		fronts := make([]string, len(ids))
		for i, id := range ids {
			fronts[i] = fmt.Sprintf(`(SELECT lane, turn, size FROM handoff_parked FORCE INDEX (handoff_parked_lane)
				WHERE lane = %d ORDER BY turn LIMIT %d)`, id, most)
		}
		return raw(strings.Join(fronts, " UNION ALL "))
	},

	numbered:        true,
	sequence:        raw(`(SELECT last_seq FROM handoff_log WHERE id = 1)`),
	advanceSequence: []string{`UPDATE handoff_log SET last_seq = greatest(last_seq, ?), row_mark = 0, row_holes = NULL WHERE id = 1`},
	unsafeLog: `SELECT CASE WHEN @@log_bin AND @@binlog_format = 'STATEMENT'
		THEN 'binlog_format is STATEMENT, which cannot log the relay''s READ COMMITTED transactions; set it to ROW or MIXED'
		ELSE '' END`,

	tryLock: `coalesce(get_lock(` + mysqlLockName + `, 0), 0)`,
	unlock:  `DO release_lock(` + mysqlLockName + `)`,
}

func mysqlMicros(expression string) fragment {
	// A zero date gives NULL.
	return raw(`greatest(coalesce(timestampdiff(MICROSECOND, '1970-01-01', ` + expression + `), 1), 1)`)
}

func placeholderList(n int) string { return strings.Repeat(", ?", n)[2:] }

// between tests whether a column lies in one of the ranges, of which there is at least one.
func between(column string, ranges position.Ranges) fragment {
	var text []byte
	for _, r := range ranges {
		text = fmt.Appendf(text, ` OR %s BETWEEN %d AND %d`, column, r.First, r.Last)
	}
	return raw(`(` + string(text[len(` OR `):]) + `)`)
}
