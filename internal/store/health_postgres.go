package store

import (
	"context"
)

// postgresOwn is the part of pg_class c that is Handoff's, on this search path.
const postgresOwn = `c.relname LIKE 'handoff\_%' AND pg_table_is_visible(c.oid)`

var postgresHealth = healthDialect{
	// A CREATE INDEX CONCURRENTLY that failed leaves an index that no query uses.
	objects: `SELECT c.relname::text FROM pg_class c LEFT JOIN pg_index i ON i.indexrelid = c.oid
		WHERE ` + postgresOwn + ` AND i.indisvalid IS NOT FALSE`,
	account: `SELECT quote_ident(current_user)`,
	denied: func(ctx context.Context, s *Store, needs []Grant) (missing []Grant, err error) {
		var g Grant
		err = s.pool.Run(ctx, eachRow(s.statement(`SELECT privilege, name FROM ? WHERE NOT has_table_privilege(to_regclass(name), privilege)`,
			unnest(columnOf("privilege", needs, func(g Grant) string { return g.Privilege }), columnOf("name", needs, func(g Grant) string { return g.On }))),
			func() { missing = append(missing, g) }, &g.Privilege, &g.On))
		return missing, err
	},
	risks: `SELECT 'error', name || ' is off, so ' || effect,
			CASE source WHEN 'command line' THEN 'remove ' || name || ' from the server''s command line, and restart it'
				WHEN 'client' THEN 'remove ' || name || ' from the URL and from PGOPTIONS'
				WHEN 'session' THEN 'remove the SET ' || name || ' that the application runs on its connections'
				ELSE 'ALTER SYSTEM SET ' || name || ' = on; SELECT pg_reload_conf();' END
		FROM pg_settings JOIN (VALUES
			('fsync', 'a power failure can lose committed events and corrupt the database'),
			('full_page_writes', 'a power failure can corrupt the database, unless the file system never tears a page'),
			('synchronous_commit', 'a crash can lose the last committed events')) v(name, effect) USING (name)
		WHERE setting = 'off' AND source NOT IN ('database', 'user', 'database user', 'global')
		UNION ALL
		SELECT 'error', 'synchronous_commit is off for ' || CASE setrole WHEN 0 THEN 'every role' ELSE 'the role ' || setrole::regrole END
				|| ', so a crash can lose the last events that it committed',
			'ALTER ROLE ' || CASE setrole WHEN 0 THEN 'ALL' ELSE setrole::regrole::text END
				|| coalesce(' IN DATABASE ' || quote_ident(datname), '') || ' RESET synchronous_commit;'
		FROM pg_db_role_setting LEFT JOIN pg_database d ON d.oid = setdatabase
		WHERE (setdatabase = 0 OR datname = current_database())
			AND EXISTS (SELECT FROM unnest(setconfig) setting WHERE setting ~* '^synchronous_commit=(off|false|no|0)$')
			AND (setrole = 0 OR has_table_privilege(setrole, to_regclass('handoff_events'), 'INSERT'))
		UNION ALL
		SELECT 'error', c.relname || ' is unlogged, so a crash empties it and no standby has it', 'ALTER TABLE ' || c.oid::regclass || ' SET LOGGED;'
		FROM pg_class c WHERE ` + postgresOwn + ` AND c.relkind = 'r' AND c.relpersistence = 'u'
		UNION ALL
		SELECT 'note', 'commits wait for no standby, so a failover to one can lose the last committed events',
			'if that is too much, set synchronous_standby_names, and synchronous_commit = on'
		WHERE (current_setting('synchronous_standby_names') = '' OR current_setting('synchronous_commit') = 'local')
			AND EXISTS (SELECT FROM pg_stat_replication JOIN pg_stat_activity a USING (pid) WHERE a.datid IS NULL)`,
	transactions: `WITH holders(name, xid, prepared) AS (` + postgres.holders + `)
		SELECT pid::bigint, usename::text, coalesce(application_name, ''), coalesce(host(client_addr) || ':' || client_port, ''), coalesce(state, ''), '',
			coalesce(date_part('epoch', statement_timestamp() - xact_start) * 1e6, 0)::bigint AS age, xact_start IS NULL,
			pid::text IN (SELECT split_part(name, '/', 3) FROM holders), backend_xid IS NOT NULL,
			backend_xid IS NOT NULL OR backend_xmin IS NOT NULL, 'SELECT pg_terminate_backend(' || pid || ');'
		FROM pg_stat_activity
		WHERE datname = current_database() AND pid <> pg_backend_pid() AND usename IS NOT NULL
			AND coalesce(backend_type, 'client backend') = 'client backend'
			AND (xact_start IS NOT NULL OR backend_xid IS NOT NULL OR backend_xmin IS NOT NULL
				OR pid::text IN (SELECT split_part(name, '/', 3) FROM holders))
		UNION ALL
		SELECT 0, coalesce(owner::text, ''), '', '', 'prepared', gid, (date_part('epoch', statement_timestamp() - prepared) * 1e6)::bigint, FALSE,
			transaction::text::bigint IN (SELECT xid FROM holders), TRUE, TRUE, 'ROLLBACK PREPARED ' || quote_literal(gid) || ';'
		FROM pg_prepared_xacts WHERE database = current_database()
		ORDER BY age DESC, 9 DESC`,
	// The running count of rows starts at 0 again after a crash.
	sizes: func(ctx context.Context, s *Store) (sizes Sizes, err error) {
		err = s.pool.Run(ctx, sizes.from(`SELECT c.relname::text, coalesce(nullif(pg_stat_get_live_tuples(c.oid), 0), greatest(c.reltuples, 0)::bigint),
			coalesce(pg_total_relation_size(c.oid), 0)
		FROM pg_class c WHERE `+postgresOwn+` AND c.relkind = 'r'`))
		return sizes, err
	},
	idleSlots: `SELECT slot_name::text, pg_wal_lsn_diff(
			CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END, restart_lsn)::bigint,
			'SELECT pg_drop_replication_slot(' || quote_literal(slot_name) || ');'
		FROM pg_replication_slots WHERE NOT active AND restart_lsn IS NOT NULL ORDER BY 2 DESC`,
	arrival: `seq`,
}
