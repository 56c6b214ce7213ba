// Package postgres follows the event log through PostgreSQL's logical replication.
package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/handoff/handoff/retry"
)

// publication is shared by the logs of all schemas in a database.
const publication = "handoff"

// A Source implements cdc.Source, with a temporary slot.
type Source struct {
	config *pgconn.Config
	// renewAfter is how much WAL a slot may pass before it is dropped for a new one.
	renewAfter uint64
}

// New returns the source for the database at url, which must not lead through a pooler. It makes no connection.
func New(url string) (*Source, error) {
	// pgx's parser also takes out the options that are its own.
	parsed, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, errors.New("cdc: not a PostgreSQL URL, or one with an invalid option") // pgx's error may quote it.
	}
	config := &parsed.Config
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, 10*time.Second)
	for _, poolOption := range []string{
		"pool_max_conns", "pool_min_conns", "pool_min_idle_conns", "pool_max_conn_lifetime",
		"pool_max_conn_lifetime_jitter", "pool_max_conn_idle_time", "pool_health_check_period", "pool_ping_timeout",
	} {
		delete(config.RuntimeParams, poolOption)
	}
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "handoff")
	config.RuntimeParams["replication"] = "database"
	// Whatever the server's setting, a relay that freezes loses its slot.
	config.RuntimeParams["wal_sender_timeout"] = strconv.FormatInt(silence.Milliseconds(), 10)
	return &Source{config: config, renewAfter: 1 << 30}, nil
}

// Check implements cdc.Source. It creates the publication if that is missing and the role may.
func (s *Source) Check(ctx context.Context) error {
	conn, _, err := s.connect(ctx)
	if err == nil {
		hangUp(conn)
	}
	return err
}

func hangUp(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx)
	select {
	case <-conn.CleanupDone():
	case <-ctx.Done():
	}
}

// connect returns a replication connection to a database that publishes the log, and the log's oid.
func (s *Source) connect(ctx context.Context) (*pgconn.PgConn, uint32, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*s.config.ConnectTimeout)
	defer cancel()
	conn, err := pgconn.ConnectConfig(ctx, s.config)
	if err != nil {
		return nil, 0, s.explainRefusal(err)
	}
	table, err := publish(ctx, conn)
	if err != nil {
		hangUp(conn)
		return nil, 0, err
	}
	return conn, table, nil
}

// The SQLSTATEs that have a remedy.
const (
	insufficientPrivilege = "42501"
	protocolViolation     = "08P01"
)

func (s *Source) explainRefusal(err error) error {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case !ok:
		return err
	case refusal.Code == insufficientPrivilege:
		return retry.Reject(fmt.Errorf("%s; as a superuser run: ALTER ROLE %s REPLICATION", refusal.Message, pgx.Identifier{s.config.User}.Sanitize()))
	case refusal.Code == protocolViolation:
		return retry.Reject(fmt.Errorf("a pooler refuses the replication connection (%s); give it the database's own URL with --cdc-db", refusal.Message))
	}
	return err
}

// publish makes sure that the publication has the log before any slot exists: a slot cannot see one that is newer.
func publish(ctx context.Context, conn *pgconn.PgConn) (table uint32, err error) {
	for tried := false; ; tried = true {
		results, failure := conn.Exec(ctx, `SELECT current_setting('wal_level'), c.oid, format('%I.%I', n.nspname, c.relname),
				p.oid IS NOT NULL, coalesce(p.pubinsert, true), p.puballtables OR r.oid IS NOT NULL
			FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
				LEFT JOIN pg_publication p ON p.pubname = '`+publication+`'
				LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = c.oid
			WHERE c.oid = to_regclass('handoff_events')`).ReadAll()
		if failure != nil {
			return 0, failure
		}
		if len(results[0].Rows) == 0 {
			return 0, retry.Reject(errors.New("the replication connection finds no table handoff_events; its URL must name the same database and search_path"))
		}
		row := results[0].Rows[0]
		is := func(column int) bool { return string(row[column]) == "t" }
		var remedy string
		switch {
		case string(row[0]) != "logical":
			return 0, retry.Reject(fmt.Errorf("wal_level is %s; as a superuser run: ALTER SYSTEM SET wal_level = logical; and restart PostgreSQL", row[0]))
		case !is(3):
			remedy = fmt.Sprintf("CREATE PUBLICATION %s FOR TABLE %s WITH (publish = 'insert, truncate')", publication, row[2])
		case !is(4):
			return 0, retry.Reject(fmt.Errorf("the publication leaves out inserts; as its owner run: ALTER PUBLICATION %s SET (publish = 'insert, truncate')", publication))
		case !is(5):
			remedy = fmt.Sprintf("ALTER PUBLICATION %s ADD TABLE %s", publication, row[2])
		default:
			oid, err := strconv.ParseUint(string(row[1]), 10, 32)
			return uint32(oid), err
		}
		if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == insufficientPrivilege {
			return 0, retry.Reject(fmt.Errorf("the log is not published (%s); as the owner of the database and the table run: %s", refusal.Message, remedy))
		}
		if tried {
			return 0, fmt.Errorf("publishing the log: %w", cmp.Or(err, errors.New("it changed meanwhile")))
		}
		// Another relay may be doing the same, so an error counts only if the next look still finds nothing.
		_, err = conn.Exec(ctx, remedy).ReadAll()
	}
}
