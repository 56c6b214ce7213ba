package relay_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/relay"
)

// churn makes holes and lets the route deliver and save past them, which gives it time to settle what it can.
func (r *rig) churn(sink *receiver) {
	r.Helper()
	for range 4 {
		tx := r.begin()
		r.enqueueIn(tx, ev("rolled back"))
		tx.Rollback()
		delivered := len(sink.events())
		r.fill(1, `'churn'`, `'z'`)
		r.until("the event to be delivered and saved", func() bool { return r.route("default").Delivered > int64(delivered) })
	}
}

func orders(sink *receiver) (ids []string) {
	for _, e := range sink.events() {
		if e.Topic == "orders" {
			ids = append(ids, e.ID)
		}
	}
	return ids
}

func (r *rig) expectOrders(sink *receiver, want string) {
	r.Helper()
	r.until(want, func() bool { return len(orders(sink)) > strings.Count(want, " ") })
	if got := strings.Join(orders(sink), " "); got != want {
		r.Fatalf("accepted %s, want %s", got, want)
	}
}

func onEachServer(t *testing.T, test func(r *rig)) {
	onEachDriver(t, func(r *rig) {
		if r.Dialect != db.SQLite { // It has one writer.
			test(r)
		}
	})
}

func TestLateCommitIsDeliveredWhileOthersFlow(t *testing.T) {
	onEachServer(t, func(r *rig) {
		var sink receiver
		stop := r.start(sink.route())
		idle, late := r.begin(), r.begin()
		r.must(idle.Run(r.Context(), db.Statement{SQL: `SELECT count(*) FROM handoff_events`}))
		r.enqueueIn(late, ev("a1"))
		r.churn(&sink)
		stop()
		r.start(sink.route())
		r.churn(&sink)
		r.must(late.Commit(r.Context()))
		r.enqueue(ev("a2"))
		r.expectOrders(&sink, "a1 a2")
		r.until("every hole to be settled", func() bool { return r.number(`SELECT mark - low FROM handoff_routes`) == 0 })
	})
}

func TestEarlyTransactionIDDoesNotReorderAKey(t *testing.T) {
	onEachServer(t, func(r *rig) {
		var sink receiver
		r.exec(`CREATE TABLE things (n integer)`)
		r.start(sink.route())
		early := r.begin()
		r.must(early.Run(r.Context(), db.Statement{SQL: `INSERT INTO things VALUES (1)`}))
		r.enqueue(ev("a1"))
		r.enqueueIn(early, ev("a2"))
		r.must(early.Commit(r.Context()))
		r.expect(&sink, "a1 a2")
	})
}

func TestPreparedTransactionIsDeliveredAfterACrash(t *testing.T) {
	t.Parallel()
	server := testenv.OwnPostgres(t)
	r := newRig(t, testenv.Open(t, server.URL))
	var sink receiver
	r.start(sink.route())
	tx := r.begin()
	r.enqueueIn(tx, ev("a1"))
	r.churn(&sink)
	r.must(tx.Run(r.Context(), db.Statement{SQL: `PREPARE TRANSACTION 'p'`}))
	tx.Rollback()
	r.churn(&sink)
	r.must(server.Kill())
	r.must(server.Start())
	r.RawPgx.Reset()
	r.churn(&sink)
	r.exec(`COMMIT PREPARED 'p'`)
	r.enqueue(ev("a2"))
	r.expectOrders(&sink, "a1 a2")
}

func TestRouteFromNowGetsWhatCommitsAfterItsStart(t *testing.T) {
	onEachServer(t, func(r *rig) {
		late := r.begin()
		r.enqueueIn(late, ev("a1"))
		r.enqueue(ev("b1"))
		var sink receiver
		route := sink.route()
		route.From = relay.Now
		r.start(route)
		r.until("the route", func() bool { return r.route("default").Owner != "" })
		r.churn(&sink)
		r.must(late.Commit(r.Context()))
		r.expectOrders(&sink, "a1")
	})
}

func TestLogThatMovedBackIsRedelivered(t *testing.T) {
	resetSequence := func(r *rig) {
		r.exec(map[db.Dialect]string{
			db.Postgres: `SELECT setval('handoff_events_seq', 1, false)`,
			db.MySQL:    `TRUNCATE handoff_events`,
			db.SQLite:   `DELETE FROM sqlite_sequence`,
		}[r.Dialect])
	}
	cases := map[string]func(r *rig){
		"truncated, sequence behind the mark": func(r *rig) {
			r.exec(`DELETE FROM handoff_events`)
			resetSequence(r)
			r.enqueue(ev("a1"), ev("a2"))
		},
		"truncated, sequence past the mark again": func(r *rig) {
			r.exec(`DELETE FROM handoff_events`)
			resetSequence(r)
			r.enqueue(ev("a1"), ev("a2"))
			r.fill(10, `'t'`, `'k'`)
		},
		"rows below the retention floor": func(r *rig) {
			r.exec(`DELETE FROM handoff_events WHERE seq < 4`)
			r.exec(`UPDATE handoff_log SET floor_seq = 3`)
			override := map[db.Dialect]string{db.Postgres: "OVERRIDING SYSTEM VALUE"}[r.Dialect]
			r.exec(`INSERT INTO handoff_events (seq, event_id, topic, event_key) ` + override + ` VALUES (1, 'a1', 'orders', 'a'), (2, 'a2', 'orders', 'a')`)
		},
	}
	for name, moveBack := range cases {
		for _, running := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, relay running %t", name, running), func(t *testing.T) {
				onEachDialect(t, func(r *rig) {
					var sink receiver
					config := relay.Config{Routes: []relay.Route{sink.route()}, Lease: 2 * time.Second}
					r.fill(5, `'t'`, `'k'`)
					stop := r.startWith(r.Pool, config)
					r.drained("default")
					if !running {
						stop()
					}
					moveBack(r)
					if !running {
						r.startWith(r.Pool, config)
					}
					r.until("the events", func() bool { return strings.HasPrefix(strings.Join(orders(&sink), " "), "a1 a2") })
					r.enqueue(ev("a3"))
					r.until("the next event", func() bool { return strings.HasSuffix(strings.Join(orders(&sink), " "), "a3") })
					if last := sink.events()[len(sink.events())-1]; last.Seq <= 5 || !strings.Contains(r.logged(), "THE LOG MOVED BACK") {
						r.Fatalf("the sequence is at %d, or nothing was said", last.Seq)
					}
				})
			})
		}
	}
}

func TestDumpAndRestoreSkipsNothing(t *testing.T) {
	t.Parallel()
	old, fresh := testenv.OwnPostgres(t), testenv.OwnPostgres(t)
	r := newRig(t, testenv.Open(t, old.URL))
	for range 300 { // The new cluster's transaction ids start lower.
		r.exec(`SELECT txid_current()`)
	}
	sink := new(receiver).failing(fmt.Errorf("later"), "b1")
	route := sink.route()
	route.MaxAttempts = 1 << 20
	r.enqueue(ev("a1"), ev("b1"), ev("b2"))
	stop := r.start(route)
	r.expect(sink, "a1")
	stop()
	r.enqueue(ev("a2"))

	dump, err := exec.Command(old.Tool("pg_dump"), old.URL).Output()
	r.must(err)
	restore := exec.Command(fresh.Tool("psql"), "-v", "ON_ERROR_STOP=1", fresh.URL)
	restore.Stdin = strings.NewReader(string(dump))
	if out, err := restore.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	r = newRig(t, testenv.Open(t, fresh.URL))
	r.enqueue(ev("a3"))
	sink.answerWith(nil)
	r.start(route)
	r.expect(sink, "a1 a2 a3 b1 b2")
}

func TestCachedSequenceIsRefused(t *testing.T) {
	r := onPostgres(t)
	r.exec(`ALTER SEQUENCE handoff_events_seq CACHE 20`)
	err := relay.Run(t.Context(), r.Pool, relay.Config{Routes: []relay.Route{new(receiver).route()}})
	if err == nil || !strings.Contains(err.Error(), "CACHE 1") {
		t.Fatal(err)
	}
}

func (r *rig) age(where string) {
	r.exec(`UPDATE handoff_events SET created_at = '2020-01-01 00:00:00' WHERE ` + where)
}

func (r *rig) trimAll() (steps int) {
	for more := true; more; steps++ {
		trim, err := r.store.Trim(r.Context(), time.Hour)
		r.must(err)
		more = trim.More
	}
	return steps
}

func TestRetentionDeletesInSmallStepsOnlyWhatIsOldAndDone(t *testing.T) {
	onEachDriver(t, func(r *rig) {
		lowest := func() int64 { return 5001 - r.number(`SELECT count(*) FROM handoff_events`) }
		r.fill(5000, `'t'`, `concat('k', i % 100)`)
		r.age(`payload <> '4500'`)
		if r.trimAll(); lowest() != 1 {
			r.Fatal("events were deleted before any route existed")
		}
		var sink, other receiver
		behind := other.route()
		behind.Name = "behind"
		r.must(r.store.Register(r.Context(), store.NewRoute{Definition: store.Definition{Name: "behind", Kind: store.LogRoute, Topics: "*", Destination: "func:"}}))
		config := relay.Config{Routes: []relay.Route{sink.route()}, Retention: relay.Forever}
		r.startWith(r.Pool, config)
		r.drained("default")
		if r.trimAll(); lowest() != 1 {
			r.Fatal("events were deleted that a route still needs")
		}
		config.Routes = []relay.Route{behind}
		r.startWith(r.Pool, config)
		r.drained("behind")
		if steps := r.trimAll(); lowest() != 4500 || steps < 3 {
			r.Fatalf("the log starts at %d after %d steps", lowest(), steps)
		}
		r.age(`TRUE`)
		if r.trimAll(); lowest() != 5000 {
			r.Fatalf("the log starts at %d, not at the mark", lowest())
		}
		r.enqueue(ev("a1"))
		r.expectOnceInOrder(&sink, 5001)
	})
}

func TestUnroutedEventIsKeptAsDeadAndCanBeRetried(t *testing.T) {
	onEachDriver(t, func(r *rig) {
		var mail, sink receiver
		route := mail.route()
		route.Name, route.Topics = "mail", []string{"mail"}
		later := ev("c1")
		later.DeliverAt = time.Now().Add(1000 * time.Hour).Truncate(time.Second)
		r.enqueue(ev("a1"), ev("a2"), later)
		r.fill(2, `'mail'`, `NULL`)
		r.age(`TRUE`)
		r.startWith(r.Pool, relay.Config{Routes: []relay.Route{route}, Retention: time.Second})
		r.until("retention", func() bool { return r.number(`SELECT count(*) FROM handoff_events`) == 1 })
		if dead := r.dead(store.Unrouted); len(dead) != 3 || string(dead[0].Payload) != "a1" {
			r.Fatalf("kept %+v", dead)
		}
		if n, err := r.store.RetryDead(r.Context(), store.Selection{Route: store.Unrouted}); n != 0 || err != nil {
			r.Fatalf("%d events went back into the log without a route: %v", n, err)
		}
		route = sink.route()
		route.Topics, route.From = []string{"orders"}, relay.Beginning
		r.start(route)
		r.until("the new route", func() bool { return r.route("default").Owner != "" })
		_, err := r.store.SkipDead(r.Context(), store.Selection{Route: store.Unrouted, IDs: []string{"a1"}})
		r.must(err)
		_, err = r.store.RetryDead(r.Context(), store.Selection{Route: store.Unrouted})
		r.must(err)
		r.expect(&sink, "a2")
		r.until("the skipped event to expire, and the delayed one to wait", func() bool {
			return r.number(`SELECT count(*) FROM handoff_parked WHERE state <> 'delayed'`) == 0 &&
				r.number(`SELECT coalesce(max(due_at), 0) FROM handoff_parked`) == later.DeliverAt.UnixMicro()
		})
	})
}
