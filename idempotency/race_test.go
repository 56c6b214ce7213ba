package idempotency_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/idempotency"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testapp"
	"github.com/handoff/handoff/internal/testenv"
)

// hooked is a pool that lets a test act at the edges of transactions.
type hooked struct {
	db.Pool
	beforeBegin func()
	commit      func(ctx context.Context, tx db.Tx, last []db.Statement) error
}

type hookedTx struct {
	db.Tx
	pool hooked
}

func (h hooked) Begin(ctx context.Context, level sql.IsolationLevel, first ...db.Statement) (db.Tx, error) {
	if h.beforeBegin != nil {
		h.beforeBegin()
	}
	tx, err := h.Pool.Begin(ctx, level, first...)
	if err != nil || h.commit == nil {
		return tx, err
	}
	return hookedTx{tx, h}, nil
}

func (h hookedTx) Commit(ctx context.Context, last ...db.Statement) error {
	if len(last) == 0 || !strings.HasPrefix(last[0].SQL, "INSERT INTO handoff_claims") {
		return h.Tx.Commit(ctx, last...)
	}
	return h.pool.commit(ctx, h.Tx, last)
}

func through(a *testapp.App, h hooked) *testapp.App {
	d := a.Database
	h.Pool = d.Pool
	d.Pool = h
	return testapp.Attach(a.T, d)
}

func TestDuplicateInFlightDoesNotWait(t *testing.T) {
	testapp.OnEachDriver(t, func(a *testapp.App) {
		var h http.Handler
		h = idempotency.Handle(a.Box, byUser, func(w http.ResponseWriter, r *http.Request, tx db.Tx) error {
			if got := want(a, h, request("k", "tea"), "409 in-flight").Header().Get("Retry-After"); got != "1" {
				a.Errorf("Retry-After is %q", got)
			}
			if a.Dialect != db.SQLite {
				elsewhere := protect(a, idempotency.Options{})
				want(a, elsewhere, request("k", "tea"), "409 in-flight")
				want(a, elsewhere, request("other", "milk", "X-Do", "400"), "400 stored")
			}
			return ordering(a)(w, r, tx)
		})
		want(a, h, request("k", "tea"), "201 stored")
		a.WantEffects("tea")
	})
}

func TestRefusalYieldsToADuplicateThatSlipsIn(t *testing.T) {
	testapp.OnEachDriver(t, func(a *testapp.App) {
		begun := 0
		refusing := protect(through(a, hooked{beforeBegin: func() {
			if begun++; begun == 2 {
				want(a, protect(a, idempotency.Options{}), request("k", "tea"), "201 stored")
			}
		}}), idempotency.Options{})
		want(a, refusing, request("k", "tea", "X-Do", "409"), "201 replayed")
		a.WantEffects("tea")
	})
}

func TestRacingRefusalsAndSuccessesAgree(t *testing.T) {
	testapp.OnEachDriver(t, func(a *testapp.App) {
		for round := range 10 {
			key := fmt.Sprint("k", round)
			var (
				racers             sync.WaitGroup
				refused, succeeded atomic.Bool
			)
			for i := range 6 {
				racers.Go(func() {
					h, do := protect(a, idempotency.Options{}), []string{"412", "201"}[(i+round)%2]
					status := http.StatusConflict
					for status == http.StatusConflict {
						status = serve(h, request(key, key, "X-Do", do)).Code
					}
					if saw := map[int]*atomic.Bool{412: &refused, 201: &succeeded}[status]; saw != nil {
						saw.Store(true)
					} else {
						a.Errorf("got %d", status)
					}
				})
			}
			racers.Wait()
			effects := a.Count("effects WHERE name = '" + key + "'")
			if refused.Load() == succeeded.Load() || effects > 1 || succeeded.Load() != (effects == 1) {
				a.Fatalf("refused: %v, succeeded: %v, effects: %d", refused.Load(), succeeded.Load(), effects)
			}
		}
	})
}

func TestPrimaryKeyStopsADuplicateThatTheLockMissed(t *testing.T) {
	a := testapp.OnPostgres(t)
	h := idempotency.Handle(a.Box, byUser, func(w http.ResponseWriter, r *http.Request, tx db.Tx) error {
		a.Must(a.Store.CommitClaim(r.Context(), a.Begin(), store.Claim{ID: store.RequestClaim("ann", "k")}, time.Hour))
		return ordering(a)(w, r, tx)
	})
	want(a, h, request("k", "tea"), "422 key-reused")
	a.WantEffects("")
}

func TestLostAnswerToTheCommitIsFoundOut(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		h := protect(through(a, hooked{commit: func(ctx context.Context, tx db.Tx, last []db.Statement) error {
			return errors.Join(tx.Commit(ctx, last...), io.ErrUnexpectedEOF)
		}}), idempotency.Options{})
		want(a, h, request("k", "tea"), "201 replayed")
		a.WantEffects("tea")
	})
}

// TestServerProcess serves orders, and dies at its first commit if told so.
func TestServerProcess(t *testing.T) {
	a, arguments := testapp.AsChild(t)
	a = through(a, hooked{commit: func(ctx context.Context, tx db.Tx, last []db.Statement) error {
		switch arguments[0] {
		case "before":
			a.Must(tx.Run(ctx, last...))
		case "during":
			go func() { _ = tx.Commit(ctx, last...) }()
			if a.Dialect == db.Postgres {
				a.Until("the commit to be under way", func() bool {
					return a.Count("pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'")+a.Count("effects WHERE name = 'during'") > 0
				})
			}
		case "after":
			a.Must(tx.Commit(ctx, last...))
		default:
			return tx.Commit(ctx, last...)
		}
		testapp.Crash()
		return nil
	}})
	testapp.Ready(httptest.NewServer(protect(a, idempotency.Options{})).URL)
}

func TestHundredDuplicatesAcrossCrashingProcessesMakeOneEffect(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		if a.Dialect == db.Postgres {
			a.Exec(`CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.3); RETURN NULL; END'`)
			a.Exec(`CREATE CONSTRAINT TRIGGER slow_commit AFTER INSERT ON effects INITIALLY DEFERRED
				FOR EACH ROW WHEN (NEW.name = 'during') EXECUTE FUNCTION slow()`)
		}
		for _, when := range []string{"before", "during", "after"} {
			// Both die if they get to commit, so at least one does. Then one that lives takes the place of the first.
			var servers [2]atomic.Value
			for i := range servers {
				servers[i].Store(a.Spawn("TestServerProcess", when).Greeting)
			}
			var (
				racers sync.WaitGroup
				bodies [100]string
			)
			for i := range bodies {
				racers.Go(func() {
					for attempt := i; a.Context().Err() == nil; attempt++ {
						status, body, err := post(servers[attempt%2].Load().(string), when)
						if err == nil && status != http.StatusConflict {
							bodies[i] = fmt.Sprint(status, body)
							return
						}
						time.Sleep(20 * time.Millisecond)
					}
				})
			}
			a.Cleanup(racers.Wait)
			a.Until("a crash", func() bool {
				_, _, first := post(servers[0].Load().(string), when)
				_, _, second := post(servers[1].Load().(string), when)
				return first != nil || second != nil
			})
			servers[0].Store(a.Spawn("TestServerProcess", "never").Greeting)
			racers.Wait()
			for _, body := range bodies {
				if body != bodies[0] || !strings.HasPrefix(body, "201") {
					a.Fatalf("killed %s the commit: answers %q and %q", when, bodies[0], body)
				}
			}
		}
		if a.WantEffects("after before during"); a.Count("handoff_events") != 3 {
			a.Errorf("%d events", a.Count("handoff_events"))
		}
	})
}

// post sends a request whose key and body are both name.
func post(url, name string) (status int, body string, err error) {
	r, _ := http.NewRequest(http.MethodPost, url, strings.NewReader(name))
	r.Header, r.Close = request(name, "").Header, true
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

func TestLookUpNeverScansAndLeavesThePlannerAlone(t *testing.T) {
	t.Parallel()
	a := testapp.New(t, testenv.Open(t, testenv.Postgres(t)+"&pool_max_conns=1"))
	a.Exec(`VACUUM ANALYZE handoff_claims`)
	var scans []int64
	h := idempotency.Handle(a.Box, byUser, func(_ http.ResponseWriter, r *http.Request, tx db.Tx) error {
		return tx.Run(r.Context(), db.Statement{
			SQL: `SELECT pg_stat_get_xact_numscans('handoff_claims'::regclass) WHERE current_setting('enable_seqscan') = 'on'`,
			Row: func(row db.Row) error {
				scans = append(scans, 0)
				return row.Scan(&scans[len(scans)-1])
			},
		})
	})
	for i := range 20 {
		want(a, h, request(fmt.Sprint(i), ""), "200 stored")
	}
	// The counter starts with the scans that built the indexes, and is reset now and then.
	if len(scans) != 20 || scans[19] > scans[0] {
		t.Errorf("table scans seen by the handlers that had their own planner settings: %v", scans)
	}
}

func TestThroughPgBouncer(t *testing.T) {
	a := testapp.OnPostgres(t)
	h := protect(testapp.Attach(t, testenv.Open(t, testenv.PgBouncer(t, a.URL)+"&default_query_exec_mode=exec")), idempotency.Options{})
	want(a, h, request("k", "tea"), "201 stored")
	want(a, h, request("k", "tea"), "201 replayed")
	want(a, h, request("l", "tea", "X-Do", "400"), "400 stored")
	a.WantEffects("tea")
}
