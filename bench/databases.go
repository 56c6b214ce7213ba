package main

import (
	"database/sql"
	"net/url"
	"os"
	"path/filepath"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/pgxdb"
	"github.com/handoff/handoff/db/sqldb"
	"github.com/handoff/handoff/db/sqlite"
	"github.com/handoff/handoff/internal/mysqlurl"
	"github.com/handoff/handoff/internal/testenv"
)

// A databaseKind opens empty databases that last as long as their trial.
type databaseKind struct {
	id, name string
	open     func(*trial) (url string, pool db.Pool, err error)
}

var (
	onPostgres = databaseKind{"postgres", "PostgreSQL", func(t *trial) (string, db.Pool, error) {
		d, err := t.database()
		if err != nil {
			return "", nil, err
		}
		return d.url, d.handoffPool(), nil
	}}
	onSQLite = databaseKind{"sqlite", "SQLite", func(t *trial) (string, db.Pool, error) {
		url, pool, err := newSQLite(t)
		return url, sqldb.New(pool, db.SQLite), err
	}}
	onMariaDB = databaseKind{"mariadb", "MariaDB", func(t *trial) (string, db.Pool, error) {
		url, pool, err := newMariaDB(t)
		return url, sqldb.New(pool, db.MySQL), err
	}}
)

func (d *database) handoffPool() db.Pool { return pgxdb.New(d.Pool) }

func newSQLite(t *trial) (string, *sql.DB, error) {
	dir, err := os.MkdirTemp(t.lab.dir, "sqlite")
	if err != nil {
		return "", nil, err
	}
	t.onClose(func() error { return os.RemoveAll(dir) })
	path := filepath.Join(dir, "handoff.db")
	pool, err := sqlite.Open(t.ctx, path)
	if err == nil {
		t.onClose(pool.Close)
	}
	return "sqlite:" + path, pool, err
}

// newMariaDB starts a server of its own, with durable commits.
func newMariaDB(t *trial) (string, *sql.DB, error) {
	server, err := testenv.StartMariaDB(true)
	if err != nil {
		return "", nil, err
	}
	t.onClose(server.Close)
	u, _ := url.Parse(server.URL)
	pool, err := mysqlurl.Open(u)
	if err == nil {
		t.onClose(pool.Close)
		pool.SetMaxIdleConns(8)
	}
	return server.URL, pool, err
}
