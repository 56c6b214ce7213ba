package store

import (
	"fmt"
	"strings"

	"github.com/handoff/handoff/db"
)

// An adoptDialect is the SQL for other people's tables that cannot be written once.
// In a format, each verb stands for quoted names or for expressions made of them.
type adoptDialect struct {
	quoteMark string
	// tables yields schema, name, a reason against adopting it, and whether it takes an index CONCURRENTLY,
	// of each table with the name in any letter case.
	// A schema that is empty means the usual ones.
	tables func(schema, name string) fragment
	// columns yields a [field] for each column, with the name of its type, which classes sorts.
	columns func(schema, name string) fragment
	classes map[string]class
	// indexes yields the name, a column and the condition of each usable index, with its columns in order.
	indexes func(schema, name string) fragment
	// triggers yields the names of the table's triggers that fire.
	triggers func(schema, name string) fragment
	// whereabouts yields the schema of the log, and the account as GRANT wants it.
	whereabouts string

	// text writes a column as text of at most so many characters. 16 bytes are a UUID, and other bytes hexadecimal.
	text func(column string, c class, most int) string
	// payload writes a column as text, and createdAt converts a time with a zone.
	payload, createdAt string
	// size is about the bytes that a payload has in the log.
	size func(column string, c class) string
	// stamp is the time that marks a row.
	stamp string
	// lane hashes text to an integer, and handle selects a column so that it can be bound again.
	lane, handle string
	// place is where a row is stored, which mostly follows the order of the inserts. It may be empty.
	place string
	// untypedLiterals says that a quoted number takes the type of its column.
	untypedLiterals bool
	// forceIndex follows a table's name, where a scan would wait for the rows of open transactions. It may be empty.
	forceIndex string
	// lockRows ends a query. It is empty where a transaction excludes all others.
	lockRows string
	// shunSort and allowSort steer the planner to the index that has the order, whatever its statistics say. They may be empty.
	shunSort, allowSort string
	// rows bounds a step.
	rows int
	// impatient keeps a change of the table from queueing its writers behind an open transaction for long.
	impatient db.Statement
}

func (d *adoptDialect) quote(name string) string {
	return d.quoteMark + strings.ReplaceAll(name, d.quoteMark, d.quoteMark+d.quoteMark) + d.quoteMark
}

func (d *adoptDialect) qualified(schema, name string) string {
	if schema == "" {
		return d.quote(name)
	}
	return d.quote(schema) + "." + d.quote(name)
}

func classes(types map[class]string) map[string]class {
	all := map[string]class{}
	for c, names := range types {
		for name := range strings.FieldsSeq(names) {
			all[name] = c
		}
	}
	return all
}

func octetLength(column string, _ class) string { return `octet_length(` + column + `)` }

func postgresTable(schema, name string) fragment {
	return splice(`to_regclass(format('%I.%I', ?::text, ?::text))`, schema, name)
}

var adoptDialects = map[db.Dialect]*adoptDialect{
	db.Postgres: {
		quoteMark: `"`,
		tables: func(schema, name string) fragment {
			return splice(`SELECT nspname::text, relname::text, CASE WHEN row_security_active(c.oid)
					THEN format('row security may hide rows from this account; run ALTER ROLE %I BYPASSRLS', current_user) ELSE '' END, relkind = 'r'
				FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
				WHERE relkind IN ('r', 'p') AND lower(relname) = lower(?::text)
					AND CASE WHEN ?::text = '' THEN pg_table_is_visible(c.oid) ELSE lower(nspname) = lower(?::text) END`, name, schema, schema)
		},
		columns: func(schema, name string) fragment {
			return splice(`SELECT attname::text, (SELECT typname::text FROM pg_type b WHERE b.oid = coalesce(nullif(t.typbasetype, 0), t.oid)),
					EXISTS (SELECT FROM pg_sequence WHERE seqcache = 1 AND seqincrement = 1
						AND seqrelid = pg_get_serial_sequence(attrelid::regclass::text, attname)::regclass),
					EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indisprimary AND indnkeyatts = 1 AND indkey[0] = attnum),
					NOT attnotnull
				FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
				WHERE attrelid = ? AND attnum > 0 AND NOT attisdropped ORDER BY attnum`, postgresTable(schema, name))
		},
		indexes: func(schema, name string) fragment {
			return splice(`SELECT indexrelid::text, coalesce(attname::text, ''), coalesce(pg_get_expr(indpred, indrelid), '')
				FROM pg_index CROSS JOIN unnest(indkey::int2[]) WITH ORDINALITY k(number, place)
					LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number
				WHERE indrelid = ? AND indisvalid AND place <= indnkeyatts ORDER BY indexrelid, place`, postgresTable(schema, name))
		},
		classes: classes(map[class]string{integerClass: "int2 int4 int8", booleanClass: "bool", binaryClass: "bytea",
			objectClass: "oid", instantClass: "timestamptz", localClass: "timestamp date"}),
		triggers: func(schema, name string) fragment {
			return splice(`SELECT tgname::text FROM pg_trigger WHERE tgrelid = ? AND tgenabled IN ('O', 'A')`, postgresTable(schema, name))
		},
		whereabouts: `SELECT nspname::text, quote_ident(current_user) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
			WHERE c.oid = 'handoff_events'::regclass`,
		text: func(column string, c class, most int) string {
			if c == binaryClass {
				column = fmt.Sprintf(`CASE length(%[1]s) WHEN 16 THEN encode(%[1]s, 'hex')::uuid::text ELSE encode(%[1]s, 'hex') END`, column)
			}
			return fmt.Sprintf(`left(%s::text, %d)`, column, most)
		},
		size: func(column string, c class) string {
			switch c {
			case objectClass: // 262144 opens it for reading, and 2 seeks from its end.
				return `(SELECT lo_lseek64(lo_open(m.oid, 262144), 0, 2) FROM pg_largeobject_metadata m WHERE m.oid = ` + column + `)`
			case binaryClass:
				return octetLength(column, c)
			default: // What is stored may be compressed to a hundredth.
				return octetLength(column+`::text`, c)
			}
		},
		payload: `%s::text`, createdAt: `least(%s, clock_timestamp())`, stamp: `CURRENT_TIMESTAMP`,
		lane: `hashtextextended(%s COLLATE "C", 0)`, handle: `%s::text`, place: `ctid`, untypedLiterals: true,
		lockRows: ` FOR NO KEY UPDATE SKIP LOCKED`, rows: 5000,
		shunSort: `SET LOCAL enable_sort = off`, allowSort: `SET LOCAL enable_sort = DEFAULT`,
		impatient: db.Statement{SQL: `SET LOCAL lock_timeout = '3s'`},
	},
	db.MySQL: {
		quoteMark: "`",
		tables: func(schema, name string) fragment {
			return splice(`SELECT table_schema, table_name,
					CASE WHEN engine = 'InnoDB' THEN '' ELSE 'it has no transactions; convert it with ALTER TABLE … ENGINE = InnoDB' END, FALSE
				FROM information_schema.tables
				WHERE table_schema = coalesce(nullif(?, ''), database()) AND lower(table_name) = lower(?) AND table_type <> 'VIEW'`, schema, name)
		},
		columns: func(schema, name string) fragment {
			of := splice(`table_schema = ? AND table_name = ?`, schema, name)
			return splice(`SELECT column_name, data_type, extra LIKE '%auto_increment%',
					column_name = coalesce((SELECT max(column_name) FROM information_schema.statistics
						WHERE ? AND index_name = 'PRIMARY' HAVING count(*) = 1), ''),
					is_nullable = 'YES'
				FROM information_schema.columns WHERE ? ORDER BY ordinal_position`, of, of)
		},
		// InnoDB ends each index with the columns of the primary key that it lacks.
		indexes: func(schema, name string) fragment {
			return splice(`WITH parts AS (SELECT index_name AS name, coalesce(column_name, '') AS part, seq_in_index AS place
					FROM information_schema.statistics WHERE table_schema = ? AND table_name = ? AND index_type = 'BTREE')
				SELECT name, part, '' FROM (SELECT name, part, place FROM parts UNION ALL
					SELECT i.name, p.part, p.place + 100 FROM parts i, parts p WHERE i.place = 1 AND p.name = 'PRIMARY'
						AND NOT EXISTS (SELECT 1 FROM parts own WHERE own.name = i.name AND own.part = p.part)) whole
				ORDER BY name, place`, schema, name)
		},
		classes: classes(map[class]string{integerClass: "smallint mediumint int bigint", booleanClass: "tinyint bit",
			binaryClass: "binary varbinary tinyblob blob mediumblob longblob", instantClass: "timestamp", localClass: "datetime date"}),
		triggers: func(schema, name string) fragment {
			return splice(`SELECT trigger_name FROM information_schema.triggers WHERE event_object_schema = ? AND event_object_table = ?`, schema, name)
		},
		whereabouts: `SELECT database(), concat(quote(left(current_user(), char_length(current_user()) - 1 - char_length(substring_index(current_user(), '@', -1)))),
			'@', quote(substring_index(current_user(), '@', -1)))`,
		text: func(column string, c class, most int) string {
			if c == binaryClass { // Hibernate 5 pads a UUID with zeros, to binary(255).
				column = fmt.Sprintf(`lower(CASE WHEN length(%[1]s) >= 16 AND replace(hex(substring(%[1]s, 17)), '0', '') = ''
        THEN insert(insert(insert(insert(hex(left(%[1]s, 16)), 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-') ELSE hex(%[1]s) END)`, column)
			}
			return fmt.Sprintf(`left(CONVERT(%s USING utf8mb4), %d)`, column, most)
		},
		payload: `CONVERT(%s USING utf8mb4)`, size: octetLength, stamp: `CURRENT_TIMESTAMP(6)`,
		createdAt: `least(coalesce(timestampadd(MICROSECOND, nullif(unix_timestamp(%s), 0) * 1000000, CAST('1970-01-01' AS datetime(6))),
			utc_timestamp(6)), utc_timestamp(6))`,
		lane: `CAST(conv(left(sha2(%s, 256), 15), 16, 10) AS signed)`, handle: `%s`,
		forceIndex: ` FORCE INDEX (%s)`, lockRows: ` FOR UPDATE SKIP LOCKED`,
		rows: 999, // MariaDB turns a longer list into a join.
		impatient: db.Statement{
			SQL:  `SET @handoff_lock_wait = @@session.lock_wait_timeout, SESSION lock_wait_timeout = 3`,
			Undo: &db.Statement{SQL: `SET SESSION lock_wait_timeout = coalesce(@handoff_lock_wait, @@global.lock_wait_timeout)`},
		},
	},
	db.SQLite: {
		quoteMark: `"`,
		tables: func(schema, name string) fragment {
			return splice(`SELECT '', name, '', FALSE FROM sqlite_master WHERE type = 'table' AND lower(name) = lower(?)`, strings.TrimPrefix(schema+"."+name, "."))
		},
		// The rowid is listed first, so that it is the handle and the order wherever there is one.
		columns: func(_, name string) fragment {
			return splice(`SELECT 'rowid', 'integer', TRUE, TRUE, FALSE FROM pragma_table_list WHERE schema = 'main' AND name = ? AND NOT wr
				UNION ALL SELECT c.name, c.type, FALSE, c.pk = 1 AND (SELECT max(pk) FROM pragma_table_info(?)) = 1, NOT c."notnull"
				FROM pragma_table_info(?) c`, name, name, name)
		},
		indexes: func(_, name string) fragment {
			return splice(`SELECT l.name, coalesce(i.name, iif(i.cid = -1, 'rowid', '')), iif(l.partial, substr(m.sql, instr(upper(m.sql), 'WHERE')), '')
				FROM pragma_index_list(?) l JOIN pragma_index_xinfo(l.name) i LEFT JOIN sqlite_master m ON m.name = l.name
				ORDER BY l.name, i.seqno`, name)
		},
		classes: classes(map[class]string{integerClass: "int integer smallint bigint", booleanClass: "bool boolean",
			binaryClass: "blob", localClass: "timestamp datetime date"}),
		triggers: func(_, name string) fragment {
			return splice(`SELECT name FROM sqlite_master WHERE type = 'trigger' AND lower(tbl_name) = lower(?)`, name)
		},
		whereabouts: `SELECT '', ''`,
		// Any column may hold any type. substr would also cut at a NUL, and so make a bad name look good.
		text: func(column string, _ class, most int) string {
			return fmt.Sprintf(`CASE WHEN typeof(%[1]s) <> 'blob' THEN iif(length(%[1]s) > %[2]d, substr(%[1]s, 1, %[2]d), CAST(%[1]s AS text))
        WHEN length(%[1]s) <> 16 THEN substr(lower(hex(%[1]s)), 1, %[2]d)
        ELSE lower(printf('%%.8s-%%.4s-%%.4s-%%.4s-%%s', hex(%[1]s), substr(hex(%[1]s), 9), substr(hex(%[1]s), 13), substr(hex(%[1]s), 17), substr(hex(%[1]s), 21))) END`,
				column, most)
		},
		payload: `%s`, size: octetLength, stamp: `strftime('%Y-%m-%d %H:%M:%f', 'now')`, handle: `+%s`, rows: 999,
	},
}
