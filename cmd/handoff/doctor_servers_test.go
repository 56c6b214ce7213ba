package main

import (
	"database/sql"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/transport"
)

const enqueueSecret = `INSERT INTO handoff_events (topic, payload) VALUES ('orders', 'hunter2')`

// leaveOpen runs the statements in a transaction that stays open.
func (o operator) leaveOpen(statements ...string) db.Tx {
	o.Helper()
	tx, err := o.Pool.Begin(o.Context(), sql.LevelRepeatableRead)
	testenv.Require(o.T, err)
	o.Cleanup(tx.Rollback)
	for _, statement := range statements {
		testenv.Require(o.T, tx.Run(o.Context(), db.Statement{SQL: statement}))
	}
	return tx
}

func (o operator) awaitFinding(phrase string, present bool, args ...string) {
	o.Helper()
	// InnoDB renews its list of transactions only once nobody has read it for 100 ms.
	pace := time.NewTimer(0)
	defer pace.Stop()
	testenv.Eventually(o.T, "the finding "+phrase, func() bool {
		if o.Dialect == db.MySQL {
			pace.Reset(150 * time.Millisecond)
			<-pace.C
		}
		return findingWith(o.examine(args...), phrase) >= 0 == present
	})
}

func TestDoctorOnPostgres(t *testing.T) {
	server := testenv.OwnPostgres(t, "fsync=on")
	o := operator{t, testenv.Open(t, server.URL)}
	o.healthy()

	t.Log("durability")
	for phrase, cause := range map[string]string{
		"full_page_writes is off":                  `ALTER SYSTEM SET full_page_writes = off`,
		"synchronous_commit is off, so":            `ALTER SYSTEM SET synchronous_commit = off`,
		"synchronous_commit is off for every role": `ALTER DATABASE postgres SET synchronous_commit = off`,
		"is off for the role postgres":             `ALTER ROLE postgres SET synchronous_commit = false`,
		"handoff_parked is unlogged":               `ALTER TABLE handoff_parked SET UNLOGGED`,
	} {
		o.sql(cause)
		o.sql(`SELECT pg_reload_conf()`)
		o.awaitFinding(phrase, true)
		o.apply(o.finds(transport.Error, phrase).Remedy)
		o.awaitFinding(phrase, false)
	}
	standby, err := pgconn.Connect(t.Context(), server.URL+"&replication=true")
	testenv.Require(t, err)
	o.finds(transport.Note, "commits wait for no standby")
	testenv.Require(t, standby.Close(t.Context()))
	o.sql(`SELECT pg_create_physical_replication_slot('forgotten', true)`)
	o.apply(o.finds(transport.Warning, "replication slot forgotten").Remedy)
	o.findsNo("replication slot")
	o.sql(`ALTER SEQUENCE handoff_events_seq CACHE 20`)
	o.finds(transport.Error, "caches numbers")
	o.sql(`ALTER SEQUENCE handoff_events_seq CACHE 1`)

	t.Log("privileges")
	o.sql(`CREATE ROLE "the app" LOGIN`)
	app := o.as(strings.Replace(server.URL, "postgres@", "the%20app@", 1))
	o.grantWhatDoctorAsks(app)

	t.Log("transactions")
	shop := o.as(server.URL + "&application_name=shop")
	shop.leaveOpen(enqueueSecret)
	o.findsNo("transaction")
	app.finds(transport.Unchecked, "has enqueued an event")
	long := o.finds(transport.Warning, `(user "postgres", application "shop", from 127.0.0.1:`, "--patience", "1ns")
	if !strings.Contains(long.Problem, "idle in transaction") || !strings.Contains(long.Problem, "has enqueued an event") {
		t.Errorf("the finding is %+v", long)
	}
	o.apply(long.Remedy)
	o.awaitFinding("shop", false, "--patience", "1ns")
	reader := shop.leaveOpen(`SELECT 'hunter2'`)
	o.finds(transport.Warning, "holds a snapshot", "--patience", "1ns")
	reader.Rollback()
	shop.leaveOpen(enqueueSecret, `PREPARE TRANSACTION 'it''s'`).Rollback()
	open, err := admin.OpenTransactions(t.Context(), store.New(o.Pool))
	if err != nil || len(open) != 1 || open[0].GID != "it's" || !open[0].Enqueued {
		t.Fatalf("the open transactions are %+v, %v", open, err)
	}
	o.apply(o.finds(transport.Warning, "prepared", "--patience", "1ns").Remedy)
	o.findsNo("prepared", "--patience", "1ns")
}

func TestDoctorFindsFsyncOff(t *testing.T) {
	o := operator{t, testenv.Open(t, testenv.Postgres(t))}
	var fsync string
	testenv.Require(t, o.RawPgx.QueryRow(t.Context(), `SHOW fsync`).Scan(&fsync))
	if found := findingWith(o.examine(), "fsync is off") >= 0; found != (fsync == "off") {
		t.Errorf("fsync is %s, and found is %v", fsync, found)
	}
}

// grantWhatDoctorAsks starts with an account that may not enqueue, and wants the remedies to be enough for a relay.
func (o operator) grantWhatDoctorAsks(app operator) {
	o.Helper()
	o.apply(app.finds(transport.Error, "lacks INSERT on handoff_events", "--writer").Remedy)
	if report := app.examine("--writer"); !report.Healthy {
		o.Errorf("a writer has %+v", report.Findings)
	}
	app.sql(enqueueSecret)
	app.finds(transport.Unchecked, "the account may not look")
	for _, f := range app.examine().Findings {
		if f.Check == "privileges" {
			o.apply(f.Remedy)
		}
	}
	if i := slices.IndexFunc(app.examine().Findings, func(f admin.Finding) bool { return f.Severity == transport.Error }); i >= 0 {
		o.Fatalf("after the grants: %+v", app.examine().Findings)
	}
	stop := app.relay("--to", "discard:")
	testenv.Eventually(o.T, "the delivery", func() bool { return o.status().Delivered == 2 })
	if log := stop(); strings.Contains(log, "denied") {
		o.Errorf("the relay lacks a privilege: %s", log)
	}
}

func TestDoctorOnMariaDB(t *testing.T) {
	// The usual administrator may not grant. The server runs as another user, who cannot read the test's folder.
	accounts := filepath.Join(os.TempDir(), "handoff-"+testenv.Name()+".sql")
	testenv.Require(t, os.WriteFile(accounts, []byte("CREATE DATABASE handoff;\nCREATE USER admin;\nGRANT ALL ON *.* TO admin WITH GRANT OPTION;\n"), 0o644)) //nolint:gosec // The server must read it.
	t.Cleanup(func() { _ = os.Remove(accounts) })
	server := testenv.OwnMariaDB(t, "--init-file="+accounts, "--innodb-flush-log-at-trx-commit=1", "--log-bin=binlog", "--sync-binlog=1", "--binlog-format=ROW")
	login := func(user string) string { return strings.Replace(server.URL, "//app@", "//"+user+"@", 1) }
	o := operator{t, testenv.Open(t, login("admin"))}
	o.healthy()

	t.Log("durability")
	for cause, want := range map[string]transport.Finding{
		`SET GLOBAL innodb_flush_log_at_trx_commit = 2`: {Severity: transport.Error, Problem: "innodb_flush_log_at_trx_commit is 2"},
		`SET GLOBAL sync_binlog = 0`:                    {Severity: transport.Warning, Problem: "sync_binlog is 0"},
		`ALTER TABLE handoff_claims ENGINE = MyISAM`:    {Severity: transport.Error, Problem: "handoff_claims uses the engine MyISAM"},
	} {
		o.sql(cause)
		o.apply(o.finds(want.Severity, want.Problem).Remedy)
		o.findsNo(want.Problem)
	}
	o.sql(`SET GLOBAL binlog_format = 'STATEMENT'`)
	o.finds(transport.Error, "binlog_format is STATEMENT")
	o.sql(`SET GLOBAL binlog_format = 'ROW'`)

	t.Log("privileges")
	o.sql(`CREATE USER shop`)
	o.sql(`GRANT SELECT ON handoff_events TO shop`)
	shop := o.as(login("shop"))
	o.grantWhatDoctorAsks(shop)

	t.Log("transactions")
	shop.finds(transport.Unchecked, "may not see open transactions")
	shop.leaveOpen(enqueueSecret)
	o.awaitFinding(`user "shop"`, true, "--patience", "1ns")
	o.findsNo("transaction")
	o.apply(o.finds(transport.Warning, "and has written", "--patience", "1ns").Remedy)
	o.awaitFinding(`user "shop"`, false, "--patience", "1ns")
	shop.leaveOpen(`SELECT count(*) FROM handoff_events`)
	o.awaitFinding("holds a snapshot", true, "--patience", "1ns")
	xa := o.as(login("shop"))
	xa.RawSQL.SetMaxOpenConns(1)
	for _, statement := range []string{`XA START 'x'`, enqueueSecret, `XA END 'x'`, `XA PREPARE 'x'`} {
		xa.sql(statement)
	}
	testenv.Require(t, xa.RawSQL.Close())
	o.awaitFinding("without a session (prepared)", true, "--patience", "1ns")
}

func TestDoctorFindsSQLiteSettingsOfTheApplication(t *testing.T) {
	o := operator{t, testenv.Open(t, testenv.SQLite(t))}
	o.RawSQL.SetMaxOpenConns(1)
	o.do("", "migrate")
	o.sql(`PRAGMA synchronous = NORMAL`)
	o.sql(`PRAGMA journal_mode = DELETE`)
	report := admin.Doctor(t.Context(), store.New(o.Pool), admin.DoctorOptions{})
	if report.Healthy || findingWith(report, "synchronous is NORMAL") < 0 || findingWith(report, "no write-ahead log") < 0 {
		t.Errorf("the findings are %+v", report.Findings)
	}
}
