package store

import (
	"context"
	"fmt"
	"regexp"

	"github.com/handoff/handoff/db"
)

// mysqlOwn is the part of information_schema that is Handoff's.
const mysqlOwn = `table_schema = database() AND table_name LIKE 'handoff!_%' ESCAPE '!'`

var mysqlHealth = healthDialect{
	objects: `SELECT table_name FROM information_schema.tables WHERE ` + mysqlOwn + `
		UNION ALL SELECT index_name FROM information_schema.statistics WHERE ` + mysqlOwn,
	account: `SELECT concat(quote(left(current_user(), char_length(current_user()) - char_length(host) - 1)), '@', quote(host))
		FROM (SELECT substring_index(current_user(), '@', -1) AS host) account`,
	denied: mysqlDenied,
	risks: `SELECT 'error', concat('innodb_flush_log_at_trx_commit is ', @@innodb_flush_log_at_trx_commit,
				', so a power failure can lose the last second of committed events'),
			'SET GLOBAL innodb_flush_log_at_trx_commit = 1; and the same in the server''s option file'
		FROM DUAL WHERE @@innodb_flush_log_at_trx_commit IN (0, 2)
		UNION ALL
		SELECT 'warning', concat('sync_binlog is ', @@sync_binlog, ', so after a power failure the binlog and the replicas can lack committed events'),
			'SET GLOBAL sync_binlog = 1; and the same in the server''s option file'
		FROM DUAL WHERE @@log_bin AND @@sync_binlog <> 1
		UNION ALL
		SELECT 'error', concat(table_name, ' uses the engine ', engine, ', so it does not commit and roll back with the other tables'),
			concat('ALTER TABLE ', table_name, ' ENGINE = InnoDB;')
		FROM information_schema.tables WHERE ` + mysqlOwn + ` AND engine <> 'InnoDB'`,
	// A snapshot in any database of the server holds back the purge in all. trx_started is in the system's time zone.
	transactions: `SELECT trx_mysql_thread_id, coalesce(p.user, ''), '', coalesce(p.host, ''),
			CASE WHEN trx_mysql_thread_id = 0 THEN 'prepared' WHEN p.command = 'Sleep' THEN 'idle in transaction' ELSE lower(trx_state) END, '',
			timestampdiff(MICROSECOND, trx_started, convert_tz(utc_timestamp(6), '+00:00', 'SYSTEM')), FALSE, FALSE,
			trx_rows_modified > 0 AND coalesce(p.db, database()) = database(), trx_isolation_level = 'REPEATABLE READ',
			CASE WHEN trx_mysql_thread_id = 0 THEN 'XA RECOVER; then XA ROLLBACK with the id that it shows' ELSE concat('KILL ', trx_mysql_thread_id, ';') END
		FROM information_schema.innodb_trx LEFT JOIN information_schema.processlist p ON p.id = trx_mysql_thread_id
		WHERE trx_mysql_thread_id <> connection_id() ORDER BY trx_started`,
	sizes:   mysqlSizes,
	arrival: `row_id`,
}

var (
	mysqlProbes = map[string]string{
		"SELECT": `EXPLAIN SELECT %[2]s FROM %[1]s WHERE FALSE`,
		"INSERT": `EXPLAIN INSERT IGNORE INTO %s (%s) SELECT NULL FROM DUAL WHERE FALSE`,
		"UPDATE": `EXPLAIN UPDATE %s SET %s = NULL WHERE FALSE`,
		"DELETE": `EXPLAIN DELETE FROM %[1]s WHERE FALSE`,
	}
	mysqlDenial = regexp.MustCompile(`^Error 114[23] `)
)

// mysqlDenied has the server plan a statement for each need, because its tables of privileges leave out roles.
func mysqlDenied(ctx context.Context, s *Store, needs []Grant) (missing []Grant, err error) {
	for _, need := range needs {
		err := s.pool.Run(ctx, db.Statement{SQL: fmt.Sprintf(mysqlProbes[need.Privilege], need.On, need.column), Row: func(db.Row) error { return nil }})
		switch {
		case err == nil || missingTable.MatchString(err.Error()):
		case mysqlDenial.MatchString(err.Error()):
			missing = append(missing, need)
		default:
			return nil, err
		}
	}
	return missing, nil
}

// mysqlSizes turns off the cache in which MySQL keeps sizes for a day. MariaDB has none, and passes over the comments.
func mysqlSizes(ctx context.Context, s *Store) (sizes Sizes, err error) {
	tx, err := s.begin(ctx, db.Statement{
		SQL:  `SET @handoff_expiry = 0 /*!80003 + @@session.information_schema_stats_expiry, SESSION information_schema_stats_expiry = 0 */`,
		Undo: &db.Statement{SQL: `SET /*!80003 SESSION information_schema_stats_expiry = coalesce(@handoff_expiry, 86400), */ @handoff_expiry = NULL`},
	})
	if err != nil {
		return sizes, err
	}
	err = tx.Commit(ctx, sizes.from(`SELECT table_name, coalesce(table_rows, 0), coalesce(data_length + index_length, 0)
		FROM information_schema.tables WHERE `+mysqlOwn))
	return sizes, err
}
