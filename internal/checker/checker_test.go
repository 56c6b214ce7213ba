//go:build unix

package checker

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testenv"
)

var (
	seed   = flag.Uint64("seed", 1, "decides the writers' choices and the order of the faults")
	rounds = flag.Int("rounds", 1, "how often each fault strikes")
	all    = flag.Bool("all", false, "check every pair of database and destination")
)

// usualPairs have each database and each destination. The two meet only in the relay, which is the same for all.
var usualPairs = []string{"postgres/nats", "postgres/kafka", "mariadb/rabbitmq", "mariadb/redis", "sqlite/webhook", "sqlite/nats"}

func TestMain(m *testing.M) { testenv.Main(m) }

// databases return a URL, and the server if there is one to crash.
var databases = map[string]func(t *testing.T) (string, *testenv.Server){
	"sqlite": func(t *testing.T) (string, *testenv.Server) { return testenv.SQLite(t), nil },
	"mariadb": func(t *testing.T) (string, *testenv.Server) {
		server := testenv.OwnMariaDB(t)
		return server.URL, server
	},
	"postgres": func(t *testing.T) (string, *testenv.Server) {
		server := testenv.OwnPostgres(t)
		return server.URL, server
	},
}

func TestNothingIsLostInventedOrReordered(t *testing.T) {
	for database, openDatabase := range databases {
		for name, openDestination := range destinations {
			pair := database + "/" + name
			if !*all && !slices.Contains(usualPairs, pair) {
				continue
			}
			t.Run(pair, func(t *testing.T) {
				t.Parallel()
				url, server := openDatabase(t)
				topic := testenv.Name()
				check(t, url, server, topic, openDestination(t, topic), false)
			})
		}
	}
}

func TestNothingIsLostWithChangeDataCapture(t *testing.T) {
	for name, start := range map[string]func(testing.TB) *testenv.Server{
		"postgres": func(t testing.TB) *testenv.Server { return testenv.OwnPostgres(t) },
		"mariadb":  testenv.OwnMariaDBWithBinlog,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, topic := start(t), testenv.Name()
			check(t, server.URL, server, topic, webhook(t, topic), true)
		})
	}
}

// A run is two relays on one route, and the faults that strike them.
type run struct {
	*testing.T
	*bank
	store  *store.Store
	config string
	// streams makes the relays use CDC, but for the third one started, so that the route changes its source back and forth.
	streams bool
	started int
	sources [2]string
	relays  [2]*testenv.Process
}

func check(t *testing.T, url string, server *testenv.Server, topic string, to destination, streams bool) {
	r := &run{T: t, streams: streams, bank: newBank(t, url, topic), config: filepath.Join(t.TempDir(), "handoff.yaml")}
	r.store = store.New(r.Pool)
	_, err := r.store.Migrate(t.Context())
	testenv.Require(t, err)
	testenv.Require(t, os.WriteFile(r.config, fmt.Appendf(nil,
		"db: %q\nlease: 1500ms\nretention: 2s\nroutes:\n- to: %q\n  max_attempts: 1000\n  backoff: {initial: 10ms, max: 100ms}\n", url, to.url), 0o600))
	for i := range r.relays {
		r.startRelay(i)
	}
	faults := []func(){
		func() { r.replaceOwner(syscall.SIGKILL) },
		func() { r.replaceOwner(syscall.SIGTERM) },
		r.freezeOwner,
		func() { testenv.Require(t, to.down()); r.letWrite(); testenv.Require(t, to.up()) },
	}
	if server != nil {
		faults = append(faults, func() { _, _ = server.Kill(), server.Start() })
	}
	if streams {
		faults = append(faults, r.dropStream, r.dropStream)
	}

	stopWriters := r.startWriters()
	defer stopWriters()
	order := rand.New(rand.NewPCG(*seed, 0))
	for range *rounds {
		for _, i := range order.Perm(len(faults)) {
			r.letDeliver()
			faults[i]()
		}
	}
	r.letDeliver()
	stopWriters()
	if r.Dialect == db.Postgres {
		testenv.Require(t, r.endPrepared(t.Context(), "COMMIT"))
	}
	testenv.Eventually(t, "an empty backlog", func() bool { s, ok := r.status(); return ok && s.Backlog == 0 })

	var arrivals []fact
	for _, payload := range to.payloads() {
		var f fact
		testenv.Require(t, json.Unmarshal(payload, &f))
		arrivals = append(arrivals, f)
	}
	committed := r.facts(t)
	v := judge(committed, arrivals)
	t.Logf("%d events, %d faults: %+v", len(committed), *rounds*len(faults), v)
	if v.lost+v.phantom+v.outOfOrder > 0 || len(committed) == 0 {
		t.Fail()
	}
}

func (r *run) startWriters() (stop func()) {
	kinds := []func(context.Context, *rand.Rand) error{r.quick, r.quick, r.quick, r.quick, r.quick, r.quick, r.longOpen}
	if r.Dialect == db.Postgres {
		kinds = append(kinds, r.twoPhase)
	}
	ctx, cancel := context.WithCancel(r.Context())
	var writers sync.WaitGroup
	for i, kind := range kinds {
		writers.Go(func() { r.write(ctx, rand.New(rand.NewPCG(*seed, uint64(i))), kind) })
	}
	return func() { cancel(); writers.Wait() }
}

// startRelay waits until the relay has connected, since one that finds no database at its start gives up.
func (r *run) startRelay(i int) {
	r.sources[i] = "poll"
	if r.started++; r.streams && r.started%3 != 0 {
		r.sources[i] = "cdc"
	}
	r.relays[i] = testenv.Handoff(r.T, "relay", "--config", r.config, "--source", r.sources[i])
	testenv.Eventually(r.T, "the relay to start", func() bool { return strings.Contains(r.relays[i].Output(), "routes are stored") })
}

func (r *run) status() (admin.RouteStatus, bool) {
	status, err := admin.ReadStatus(r.Context(), r.store)
	if err != nil || len(status.Routes) == 0 {
		return admin.RouteStatus{}, false
	}
	return status.Routes[0], true
}

func (r *run) letWrite() {
	goal := r.commits.Load() + 150
	testenv.Eventually(r.T, "commits", func() bool { return r.commits.Load() >= goal })
}

func (r *run) letDeliver() {
	r.letWrite()
	before := int64(-1)
	testenv.Eventually(r.T, "deliveries", func() bool {
		routes, err := r.store.Routes(r.Context())
		if err != nil {
			return false
		}
		if before < 0 {
			before = routes[0].Delivered
		}
		return routes[0].Delivered > before
	})
}

func (r *run) owner() (owner int) {
	testenv.Eventually(r.T, "an owner", func() bool {
		routes, err := r.store.Routes(r.Context())
		for i, relay := range r.relays {
			if err == nil && strings.Contains(routes[0].Owner, fmt.Sprintf(":%d:", relay.Pid)) {
				owner = i
				return true
			}
		}
		return false
	})
	return owner
}

func (r *run) replaceOwner(signal syscall.Signal) {
	i := r.owner()
	testenv.Require(r.T, r.relays[i].Signal(signal))
	if code := r.relays[i].Wait(); signal == syscall.SIGTERM && code != 0 {
		r.Errorf("a relay that was asked to stop exited with %d", code)
	}
	r.startRelay(i)
}

// freezeOwner stops the owner until the standby has delivered in its place.
func (r *run) freezeOwner() {
	i := r.owner()
	testenv.Require(r.T, r.relays[i].Signal(syscall.SIGSTOP))
	defer func() { testenv.Require(r.T, r.relays[i].Signal(syscall.SIGCONT)) }()
	if r.Dialect == db.SQLite {
		time.Sleep(2 * time.Second) // Past the lease. Nobody can take over if it froze with the write lock.
		return
	}
	testenv.Eventually(r.T, "the takeover", func() bool { return r.owner() != i })
	r.letDeliver()
}

// dropStream gets the route to a relay with a stream, and ends that on the server's side, which drops a temporary slot.
func (r *run) dropStream() {
	find, end := `SELECT active_pid::bigint FROM pg_replication_slots WHERE confirmed_flush_lsn IS NOT NULL`, `SELECT pg_terminate_backend(%d)`
	if r.Dialect == db.MySQL {
		find, end = `SELECT id FROM information_schema.processlist WHERE command = 'Binlog Dump' ORDER BY id`, `KILL %d`
	}
	testenv.Eventually(r.T, "a stream to end", func() bool {
		if r.sources[r.owner()] == "poll" {
			r.replaceOwner(syscall.SIGTERM)
		}
		var id int64
		err := r.Pool.Run(r.Context(), db.Statement{SQL: find, Row: func(row db.Row) error { return row.Scan(&id) }})
		return err == nil && id != 0 && r.Pool.Run(r.Context(), db.Statement{SQL: fmt.Sprintf(end, id)}) == nil
	})
}
