package testenv

import (
	"database/sql"
	neturl "net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib" // The driver "pgx".
	_ "github.com/lib/pq"              // The driver "postgres".

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/pgxdb"
	"github.com/handoff/handoff/db/sqldb"
	"github.com/handoff/handoff/db/sqlite"
	"github.com/handoff/handoff/internal/mysqlurl"
)

// A Database is an open database that closes when its test ends.
type Database struct {
	// URL is postgres://… or sqlite:PATH.
	URL     string
	Dialect db.Dialect
	// Pool is whichever of Pgx and SQL is set.
	Pool db.Pool
	// Pgx and RawPgx are set for pgx's own interface.
	Pgx    db.Driver[pgx.Tx]
	RawPgx *pgxpool.Pool
	// SQL and RawSQL are set for database/sql.
	SQL    db.Driver[*sql.Tx]
	RawSQL *sql.DB
}

type driver struct {
	name   string
	create func(testing.TB) string
	open   func(t testing.TB, url string) Database
}

var (
	pgxDriver    = driver{"pgx", Postgres, Open}
	mysqlDriver  = driver{"mysql", MySQL, Open}
	sqliteDriver = driver{"sqlite", SQLite, Open}
)

// EachDatabase runs test on a fresh, empty database for every driver: as the subtests "pgx",
// "pgx-stdlib", "lib-pq", "mysql" and "sqlite".
func EachDatabase(t *testing.T, test func(t *testing.T, d Database)) {
	t.Helper()
	each(t, test, pgxDriver, postgresThrough("pgx-stdlib", "pgx"), postgresThrough("lib-pq", "postgres"), mysqlDriver, sqliteDriver)
}

// EachDialect is [EachDatabase] with one driver for each dialect: "pgx", "mysql" and "sqlite".
func EachDialect(t *testing.T, test func(t *testing.T, d Database)) {
	t.Helper()
	each(t, test, pgxDriver, mysqlDriver, sqliteDriver)
}

func each(t *testing.T, test func(*testing.T, Database), drivers ...driver) {
	t.Helper()
	for _, d := range drivers {
		t.Run(d.name, func(t *testing.T) { test(t, d.open(t, d.create(t))) })
	}
}

// SQLite returns the URL of a database file that does not exist yet.
func SQLite(t testing.TB) string { return "sqlite:" + filepath.Join(t.TempDir(), "handoff.db") }

// Open opens a new pool on the database at url: through pgx for PostgreSQL, with up to 32 connections
// unless the URL sets pool_max_conns.
func Open(t testing.TB, url string) Database {
	t.Helper()
	if path, ok := strings.CutPrefix(url, "sqlite:"); ok {
		pool, err := sqlite.Open(t.Context(), path)
		Require(t, err)
		return adopt(t, url, db.SQLite, pool)
	}
	if u, err := neturl.Parse(url); err == nil && u.Scheme == "mysql" {
		pool, err := mysqlurl.Open(u)
		Require(t, err)
		pool.SetMaxIdleConns(32)
		return adopt(t, url, db.MySQL, pool)
	}
	config, err := pgxpool.ParseConfig(url)
	Require(t, err)
	if !strings.Contains(url, "pool_max_conns") {
		config.MaxConns = 32
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	Require(t, err)
	t.Cleanup(pool.Close)
	adapter := pgxdb.New(pool)
	return Database{URL: url, Dialect: db.Postgres, Pool: adapter, Pgx: adapter, RawPgx: pool}
}

func postgresThrough(name, sqlDriver string) driver {
	return driver{name, Postgres, func(t testing.TB, url string) Database {
		t.Helper()
		pool, err := sql.Open(sqlDriver, url)
		Require(t, err)
		pool.SetMaxIdleConns(32)
		return adopt(t, url, db.Postgres, pool)
	}}
}

func adopt(t testing.TB, url string, dialect db.Dialect, pool *sql.DB) Database {
	t.Cleanup(func() { _ = pool.Close() })
	adapter := sqldb.New(pool, dialect)
	return Database{URL: url, Dialect: dialect, Pool: adapter, SQL: adapter, RawSQL: pool}
}
