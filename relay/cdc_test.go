package relay_test

import (
	"context"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/handoff/handoff/cdc"
	"github.com/handoff/handoff/cdc/mysql"
	"github.com/handoff/handoff/cdc/postgres"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/relay"
)

func (r *rig) source(address string) (source cdc.Source) {
	var err error
	if r.Dialect == db.MySQL {
		source, err = mysql.New(address)
	} else {
		source, err = postgres.New(address)
	}
	r.must(err)
	return source
}

// onEachChangeLog gives each test a server of its own: making a slot waits for the transactions of all databases.
func onEachChangeLog(t *testing.T, test func(r *rig)) {
	t.Parallel()
	t.Run("postgres", func(t *testing.T) { test(newRig(t, testenv.Open(t, testenv.OwnPostgres(t).URL))) })
	t.Run("mysql", func(t *testing.T) { test(newRig(t, testenv.Open(t, testenv.MySQLWithBinlog(t)))) })
}

// A spy counts the reads of the log, and of the routes, which come at a steady pace and so serve as a clock.
type spy struct {
	db.Pool
	reads, rounds atomic.Int64
}

func (s *spy) Run(ctx context.Context, statements ...db.Statement) error {
	switch sql := statements[0].SQL; {
	case strings.Contains(sql, "handoff_events"):
		s.reads.Add(1)
	case strings.Contains(sql, "handoff_routes"):
		s.rounds.Add(1)
	}
	return s.Pool.Run(ctx, statements...)
}

func (r *rig) untilPollingStops(s *spy) {
	r.Helper()
	reads, since := s.reads.Load(), s.rounds.Load()
	r.until("the polling to stop", func() bool {
		if now := s.reads.Load(); now != reads {
			reads, since = now, s.rounds.Load()
		}
		return s.rounds.Load() > since+1
	})
}

func (r *rig) startWithStream(sink *receiver, address string) *spy {
	s := &spy{Pool: r.Pool}
	r.startWith(s, relay.Config{Routes: []relay.Route{sink.route()}, Source: r.source(address)})
	return s
}

func TestStreamReplacesPolling(t *testing.T) {
	onEachChangeLog(t, func(r *rig) {
		var sink receiver
		r.enqueue(ev("a1"))
		s := r.startWithStream(&sink, r.URL)
		r.untilPollingStops(s)
		late := r.begin()
		r.enqueueIn(late, ev("b1"))
		r.enqueue(ev("a2"))
		r.expect(&sink, "a1 a2")
		r.must(late.Commit(r.Context()))
		r.expect(&sink, "a1 a2 b1")
		r.untilPollingStops(s)
		r.fill(moreThanMemory, `'t'`, `concat('k', i % 100)`)
		r.until("a large transaction", func() bool { return len(sink.events()) == moreThanMemory+3 })
	})
}

func TestRoutePollsWhileTheStreamIsDownAndSaysWhy(t *testing.T) {
	onEachChangeLog(t, func(r *rig) {
		var sink receiver
		proxy := testenv.NewProxy(r.T, r.URL)
		s := r.startWithStream(&sink, proxy.URL)
		r.untilPollingStops(s)
		proxy.Refuse()
		r.enqueue(ev("a1"))
		r.expect(&sink, "a1")
		r.until("status to say why", func() bool { return strings.Contains(r.route("default").Trouble, "so the route polls") })
		if r.Dialect == db.MySQL {
			r.exec(`FLUSH BINARY LOGS`)
			r.exec(`PURGE BINARY LOGS BEFORE '2037-01-01'`)
		} else {
			r.until("the slot to go", func() bool { return r.number(`SELECT count(*) FROM pg_replication_slots`) == 0 })
		}
		proxy.Resume()
		r.untilPollingStops(s)
		r.enqueue(ev("a2"))
		r.expect(&sink, "a1 a2")
		r.until("the trouble to go", func() bool { return r.route("default").Trouble == "" })
	})
}

func TestStreamResumesOnAPromotedStandby(t *testing.T) {
	t.Parallel()
	server := testenv.OwnPostgres(t)
	r := newRig(t, testenv.Open(t, server.URL))
	var sink receiver
	s := r.startWithStream(&sink, r.URL)
	r.enqueue(ev("a1"))
	r.drained("default")
	data, standby := filepath.Join(server.Dir, "data"), filepath.Join(server.Dir, "standby")
	run := func(name string, args ...string) {
		if out, err := exec.Command(name, args...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v: %s", name, err, out)
		}
	}
	run(server.Tool("pg_basebackup"), "-d", server.URL, "-D", standby, "-c", "fast", "--no-sync")
	r.enqueue(ev("a2")) // The standby never gets this one, and gives its number to another.
	r.expect(&sink, "a1 a2")

	// The standby takes the primary's address, as behind a failover's proxy.
	r.must(server.Kill())
	r.must(os.WriteFile(filepath.Join(standby, "recovery.signal"), nil, 0o600))
	r.must(os.WriteFile(filepath.Join(standby, "postgresql.auto.conf"), []byte("restore_command = 'false'\nhot_standby = off\n"), 0o600))
	if os.Geteuid() == 0 {
		run("chown", "-R", "--reference", data, standby)
	}
	r.must(os.RemoveAll(data))
	r.must(os.Rename(standby, data))
	r.must(server.Start())
	r.RawPgx.Reset()
	r.enqueue(ev("a3"))
	r.expect(&sink, "a1 a2 a3")
	r.untilPollingStops(s)
	r.enqueue(ev("a4"))
	r.expect(&sink, "a1 a2 a3 a4")
}

func (r *rig) expectRefusal(address, want string) {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	err := relay.Run(ctx, r.Pool, relay.Config{Routes: []relay.Route{new(receiver).route()}, Source: r.source(address), Logger: r.logger()})
	if err == nil || !strings.Contains(err.Error(), want) {
		r.Errorf("got %v, want %q", err, want)
	}
}

func (r *rig) as(user string) string {
	u, err := url.Parse(r.URL)
	r.must(err)
	u.User = url.User(user)
	return u.String()
}

func TestWrongSettingsForAStreamAreReportedWithTheirRemedy(t *testing.T) {
	t.Parallel()
	newRig(t, testenv.Open(t, testenv.OwnPostgres(t, "wal_level=replica").URL)).refusesItsOwn("ALTER SYSTEM SET wal_level = logical")
	newRig(t, testenv.Open(t, testenv.OwnMariaDB(t).URL)).refusesItsOwn("log_bin = binlog")
	newRig(t, testenv.Open(t, testenv.OwnMariaDB(t, "--log-bin=binlog").URL)).refusesItsOwn("SET GLOBAL binlog_format = 'ROW'")

	r := newRig(t, testenv.Open(t, testenv.MySQLWithBinlog(t)))
	r.expectRefusal(r.as("app"), "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO 'app'@'%'")

	r = newRig(t, testenv.Open(t, testenv.OwnPostgres(t).URL))
	r.exec(`CREATE ROLE app LOGIN`)
	r.expectRefusal(r.as("app"), `ALTER ROLE "app" REPLICATION`)
	r.exec(`ALTER ROLE app REPLICATION`)
	r.expectRefusal(r.as("app"), "CREATE PUBLICATION handoff FOR TABLE public.handoff_events")
	r.expectRefusal(testenv.PgBouncer(t, r.URL), "--cdc-db")
}

func (r *rig) refusesItsOwn(want string) { r.expectRefusal(r.URL, want) }
