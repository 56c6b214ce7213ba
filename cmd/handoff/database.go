package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/user"
	"regexp"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/pgxdb"
	"github.com/handoff/handoff/db/sqldb"
	"github.com/handoff/handoff/db/sqlite"
	"github.com/handoff/handoff/internal/mysqlurl"
	"github.com/handoff/handoff/internal/store"
)

const (
	defaultDatabase = "sqlite:handoff.db"
	connectTimeout  = 10 * time.Second
	// adminTimeout bounds an operator's command, which may have millions of rows to count or change.
	adminTimeout = 10 * time.Minute
)

type databaseFlag struct {
	DB string `placeholder:"URL" help:"The database: postgres://…, mysql://… or sqlite:PATH. The default is sqlite:handoff.db."`
}

// withStore runs an operator's command on a database that has the right tables.
func (f databaseFlag) withStore(ctx context.Context, command func(context.Context, *store.Store) error) error {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	pool, closePool, err := openDatabase(ctx, f.DB, access{connections: 1})
	if err != nil {
		return err
	}
	defer closePool()
	s := store.New(pool)
	if err := s.CheckSchema(ctx); err != nil {
		return err
	}
	return command(store.WithActor(ctx, actor()), s)
}

// actor names who runs this command, for the audit record. Behind sudo that is not root.
func actor() string {
	name := os.Getenv("SUDO_USER")
	if u, err := user.Current(); err == nil {
		name = cmp.Or(name, u.Username)
	}
	host, _ := os.Hostname()
	return cmp.Or(os.Getenv("HANDOFF_ACTOR"), name+"@"+host)
}

type access struct {
	connections int
	create      bool // a SQLite file that does not exist
	// asWritten is the URL in the configuration file, if it comes from there.
	asWritten secret
}

// relogin replaces a new connection's user and password, if they come from a file.
func (a access) relogin(user, password *string) error {
	if !a.asWritten.loginRotates() {
		return nil
	}
	login, err := a.asWritten.login()
	if text, given := login.Password(); given {
		*user, *password = login.Username(), text
	}
	return err
}

// openDatabase connects once, so that a wrong URL shows at the start. Its errors never hold the password.
func openDatabase(ctx context.Context, address string, a access) (pool db.Pool, closePool func(), err error) {
	switch scheme, rest := splitScheme(address); scheme {
	case "sqlite":
		return openSQLite(ctx, strings.TrimPrefix(rest, "//"), a)
	case "postgres", "mysql":
		u, err := parseDatabaseURL(scheme + ":" + rest)
		if err != nil {
			return nil, nil, err
		}
		if scheme == "postgres" {
			return openPostgres(ctx, u, a)
		}
		return openMySQL(ctx, u, a)
	}
	return nil, nil, errors.New("db: the URL must start with postgres://, sqlite: or mysql://")
}

// splitScheme returns the scheme under its usual name, and what follows the colon.
func splitScheme(address string) (scheme, rest string) {
	scheme, rest, _ = strings.Cut(strings.TrimSpace(cmp.Or(address, defaultDatabase)), ":")
	return strings.NewReplacer("postgresql", "postgres", "mariadb", "mysql").Replace(strings.ToLower(scheme)), rest
}

// takesAt matches the options whose values may well hold an @: logins, and paths in a home folder.
var takesAt = regexp.MustCompile(`(^|&)(user|password|host|passfile|application_name|ssl[a-z]+)=[^&]*`)

func parseDatabaseURL(address string) (*url.URL, error) {
	u, err := url.Parse(address)
	// A password with an unescaped / ? or # would end up in the host, path or query, and from there in messages.
	if err != nil || u.Opaque != "" || strings.Contains(u.Path+u.Fragment+takesAt.ReplaceAllString(u.RawQuery, ""), "@") {
		return nil, errors.New("db: not a URL like scheme://user:password@host:port/database; percent-encode special characters in the password, and an @ in an option")
	}
	return u, nil
}

func openSQLite(ctx context.Context, path string, a access) (db.Pool, func(), error) {
	if _, err := os.Stat(path); !a.create && path != "" && errors.Is(err, os.ErrNotExist) {
		return nil, nil, fmt.Errorf(`db: there is no file %s; give the database with --db, or create its tables with "handoff migrate"`, path)
	}
	pool, err := sqlite.Open(ctx, path)
	if err != nil {
		return nil, nil, err
	}
	return sqldb.New(pool, db.SQLite), func() { _ = pool.Close() }, nil
}

func openMySQL(ctx context.Context, u *url.URL, a access) (db.Pool, func(), error) {
	config, err := mysqlurl.Config(u)
	if err != nil {
		return nil, nil, fmt.Errorf("db: %w", err)
	}
	_ = config.Apply(mysql.BeforeConnect(func(_ context.Context, c *mysql.Config) error { return a.relogin(&c.User, &c.Passwd) })) // It cannot fail.
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, nil, fmt.Errorf("db: %w", err)
	}
	pool := sql.OpenDB(connector)
	pool.SetMaxOpenConns(a.connections)
	pool.SetMaxIdleConns(a.connections)
	closePool := func() { _ = pool.Close() }
	ctx, cancel := context.WithTimeout(ctx, 3*connectTimeout)
	defer cancel()
	if err := pool.PingContext(ctx); err != nil {
		closePool()
		return nil, nil, fmt.Errorf("db: %w", err)
	}
	return sqldb.New(pool, db.MySQL), closePool, nil
}

func openPostgres(ctx context.Context, u *url.URL, a access) (db.Pool, func(), error) {
	config, err := pgxpool.ParseConfig(u.String())
	if err != nil {
		// pgx quotes the URL before the cause.
		_, cause, _ := strings.Cut(err.Error(), "`: ")
		return nil, nil, fmt.Errorf("db: %s", cmp.Or(cause, "the URL has an invalid setting"))
	}
	settings := config.ConnConfig
	settings.ConnectTimeout = cmp.Or(settings.ConnectTimeout, connectTimeout)
	settings.RuntimeParams["application_name"] = cmp.Or(settings.RuntimeParams["application_name"], "handoff")
	if !u.Query().Has("pool_max_conns") {
		config.MaxConns = int32(a.connections) //nolint:gosec // A few for each route.
	}
	pooled, err := behindPooler(ctx, settings)
	if err != nil {
		return nil, nil, fmt.Errorf("db: %w", err)
	}
	if pooled && !u.Query().Has("default_query_exec_mode") {
		settings.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	}
	config.BeforeConnect = func(_ context.Context, c *pgx.ConnConfig) error { return a.relogin(&c.User, &c.Password) }
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, nil, fmt.Errorf("db: %w", err)
	}
	return pgxdb.New(pool), pool.Close, nil
}

// behindPooler reports whether something like PgBouncer answers, which makes up the process id that it announces.
// Prepared statements may not survive there; elsewhere they spare the server the planning of every poll.
func behindPooler(ctx context.Context, settings *pgx.ConnConfig) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*settings.ConnectTimeout)
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, settings)
	if err != nil {
		return false, err
	}
	defer func() { _ = conn.Close(ctx) }()
	var pid uint32
	err = conn.QueryRow(ctx, "SELECT pg_backend_pid()", pgx.QueryExecModeExec).Scan(&pid)
	return pid != conn.PgConn().PID(), err
}
