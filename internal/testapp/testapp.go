// Package testapp is an application for tests that run on every driver: a migrated outbox and a table of effects.
package testapp

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testenv"
)

// An App has db.Tx as its transaction type, so that one test serves all drivers.
type App struct {
	*testing.T
	testenv.Database
	Box   *handoff.Outbox[db.Tx]
	Store *store.Store
	// Logger writes to the test's output.
	Logger *slog.Logger
}

type driver struct{ db.Pool }

func (driver) Conn(tx db.Tx) db.Conn { return tx }
func (driver) Native(tx db.Tx) db.Tx { return tx }

// Attach returns the application on a database that has its tables, as another process would open it.
func Attach(t *testing.T, d testenv.Database) *App {
	return &App{t, d, handoff.New(driver{d.Pool}), store.New(d.Pool), slog.New(slog.NewTextHandler(t.Output(), nil))}
}

// New creates the application's tables.
func New(t *testing.T, d testenv.Database) *App {
	t.Helper()
	a := Attach(t, d)
	a.Must(a.Box.Migrate(t.Context()))
	serial := map[db.Dialect]string{db.Postgres: "bigserial", db.MySQL: "bigint AUTO_INCREMENT", db.SQLite: "integer"}[d.Dialect]
	a.Exec(`CREATE TABLE effects (n ` + serial + ` PRIMARY KEY, name text NOT NULL)`)
	return a
}

// OnEachDriver runs a parallel test with a new application on each driver.
func OnEachDriver(t *testing.T, test func(a *App)) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, d testenv.Database) { test(New(t, d)) })
}

// OnEachDialect is [OnEachDriver] with one driver for each dialect.
func OnEachDialect(t *testing.T, test func(a *App)) {
	t.Parallel()
	testenv.EachDialect(t, func(t *testing.T, d testenv.Database) { test(New(t, d)) })
}

// OnPostgres makes the test parallel, and returns a new application on pgx.
func OnPostgres(t *testing.T) *App {
	t.Parallel()
	return New(t, testenv.Open(t, testenv.Postgres(t)))
}

// Must ends the test on an error.
func (a *App) Must(err error) {
	a.Helper()
	testenv.Require(a, err)
}

// Until waits for the condition.
func (a *App) Until(what string, condition func() bool) {
	a.Helper()
	testenv.Eventually(a, what, condition)
}

// Exec runs a statement.
func (a *App) Exec(sql string) {
	a.Helper()
	a.Must(a.Pool.Run(a.Context(), db.Statement{SQL: sql}))
}

// Number returns the one value of a query.
func (a *App) Number(sql string) (n int64) {
	a.Helper()
	a.Must(a.Pool.Run(a.Context(), db.Statement{SQL: sql, Row: func(row db.Row) error { return row.Scan(&n) }}))
	return n
}

// Count returns the number of rows in a table.
func (a *App) Count(table string) int64 {
	a.Helper()
	return a.Number(`SELECT count(*) FROM ` + table)
}

// Begin opens a transaction that ends with the test at the latest.
func (a *App) Begin() db.Tx {
	a.Helper()
	tx, err := a.Pool.Begin(context.WithoutCancel(a.Context()), 0)
	a.Must(err)
	a.Cleanup(tx.Rollback)
	return tx
}

// Effect records a named effect. Nothing keeps it from being recorded twice.
func Effect(ctx context.Context, tx db.Conn, name string) error {
	return tx.Run(ctx, db.Statement{SQL: fmt.Sprintf(`INSERT INTO effects (name) VALUES ('%s')`, strings.ReplaceAll(name, "'", "''"))})
}

// Effects lists the committed effects by their first letter, and within that in the order in which they were made.
func (a *App) Effects() string {
	a.Helper()
	var names []string
	a.Must(a.Pool.Run(a.Context(), db.Statement{SQL: `SELECT name FROM effects ORDER BY substr(name, 1, 1), n`, Row: func(row db.Row) error {
		names = append(names, "")
		return row.Scan(&names[len(names)-1])
	}}))
	return strings.Join(names, " ")
}

// WantEffects ends the test unless [App.Effects] are these.
func (a *App) WantEffects(want string) {
	a.Helper()
	if got := a.Effects(); got != want {
		a.Fatalf("the effects are %q, want %q", got, want)
	}
}

// LoseTransaction has the database end tx, and keeps the error to itself as a careless handler would.
// On MySQL tx is the victim of a deadlock.
func (a *App) LoseTransaction(ctx context.Context, tx db.Conn) {
	run := func(conn db.Conn, sql string) error { return conn.Run(ctx, db.Statement{SQL: sql}) }
	var err error
	switch a.Dialect {
	case db.Postgres:
		err = run(tx, `SELECT 1 / 0`)
	case db.SQLite:
		err = run(tx, `INSERT OR ROLLBACK INTO effects (name) VALUES (NULL)`)
	case db.MySQL:
		// InnoDB ends the transaction that has written less, whichever closes the circle.
		rival, waited := a.Begin(), make(chan error)
		err = errors.Join(run(tx, `INSERT INTO effects VALUES (-1, 'lost')`), run(rival, `INSERT INTO effects
			WITH RECURSIVE d(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM d WHERE i < 500) SELECT -i, 'rival' FROM d`))
		if err != nil {
			a.Error(err)
		}
		go func() { waited <- run(rival, `DELETE FROM effects WHERE n = -1`) }()
		err = run(tx, `DELETE FROM effects WHERE n = -2`)
		if stuck := <-waited; stuck != nil {
			a.Error(stuck)
		}
		rival.Rollback()
	}
	if err == nil {
		a.Error("the transaction goes on")
	}
}
