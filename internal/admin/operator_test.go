package admin_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/idempotency"
	"github.com/handoff/handoff/inbox"
	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testapp"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

func runRelay(a *testapp.App, routes ...relay.Route) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() {
		done <- relay.Run(ctx, a.Pool, relay.Config{Routes: routes, Logger: a.Logger, Lease: time.Minute})
	}()
	stop = sync.OnceFunc(func() {
		cancel()
		a.Must(<-done)
	})
	a.Cleanup(stop)
	return stop
}

func commit(a *testapp.App, events ...handoff.Event) {
	tx := a.Begin()
	a.Must(a.Box.Enqueue(a.Context(), tx, events...))
	a.Must(tx.Commit(a.Context()))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func register(a *testapp.App, name, topics string) {
	a.Must(a.Store.Register(a.Context(), store.NewRoute{Definition: store.Definition{Name: name, Kind: store.LogRoute, Topics: topics, Destination: "discard:"}}))
}

// insertMany adds events e1 to eN in one statement. topic and key are expressions over i.
func insertMany(a *testapp.App, from, to int, topic, key string) {
	a.Exec(fmt.Sprintf(`INSERT INTO handoff_events (event_id, topic, event_key)
		WITH RECURSIVE d(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM d WHERE i < 399), n(i) AS (SELECT a.i * 400 + b.i FROM d a, d b WHERE a.i <= %[4]d / 400)
		SELECT concat('e', i), %[1]s, %[2]s FROM n WHERE i BETWEEN %[3]d AND %[4]d ORDER BY i`, topic, key, from, to))
}

func outline(a *testapp.App, term string) string {
	var lines []string
	for _, step := range must(admin.Trace(a.Context(), a.Store, term)).Steps {
		if step.Kind == admin.RequestStep {
			step.Name = step.Text
		}
		lines = append(lines, strings.TrimSpace(fmt.Sprint(step.Depth, " ", step.Kind, " ", step.Name, " ", step.State)))
	}
	return strings.Join(lines, "\n")
}

func TestTraceRunsFromTheRequestToTheEventsThatItsConsumersCaused(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		ctx := a.Context()
		consumer := must(inbox.New(a.Box, "warehouse", func(ctx context.Context, tx db.Tx, e handoff.Event) error {
			return a.Box.Enqueue(ctx, tx, handoff.Event{Topic: "parcels", Key: e.ID + "'s parcel", ID: "packed-" + e.ID})
		}))
		a.Must(a.Store.Register(ctx, store.NewRoute{Definition: store.Definition{Name: "warehouse", Kind: store.InboxRoute, Topics: "*", Destination: "inbox:"}}))
		api := idempotency.Handle(a.Box, func(r *http.Request) string { return r.URL.Path },
			func(w http.ResponseWriter, r *http.Request, tx db.Tx) error {
				w.WriteHeader(http.StatusCreated)
				return a.Box.Enqueue(r.Context(), tx, handoff.Event{Topic: "orders", Key: "order of " + r.URL.Path[1:], ID: r.URL.Path[1:]})
			})
		for user, key := range map[string]string{"ann": "first", "bob": "second"} {
			r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/"+user, nil)
			r.Header.Set("Idempotency-Key", `"`+key+`"`)
			api.ServeHTTP(httptest.NewRecorder(), r)
		}
		var calls atomic.Int64
		runRelay(a,
			relay.Route{Name: "orders", Topics: []string{"orders"}, Backoff: retry.Backoff{Initial: time.Millisecond}, Sink: transport.Func(func(ctx context.Context, e handoff.Event) error {
				if e.ID == "ann" {
					switch n := calls.Add(1); {
					case n <= 2:
						return fmt.Errorf("shelf %d is busy", n)
					case n == 3:
						return errors.New("the door is shut")
					}
				}
				return consumer.Apply(ctx, e)
			})},
			relay.Route{Name: "parcels", Topics: []string{"par*"}, Sink: transport.Func(func(context.Context, handoff.Event) error {
				return retry.Reject(errors.New("no carrier"))
			})})
		const want = `0 request answered 201 Created
1 event ann
2 route orders failed
2 route orders failed
2 route orders delivered
2 consumer warehouse applied
2 event packed-ann
3 route parcels dead`
		a.Until("the whole trace", func() bool { return outline(a, "first") == want })
		for _, term := range []string{"ann", "packed-ann", "order of ann", ` "first" `} {
			if got := outline(a, term); got != want {
				t.Errorf("the trace of %q is\n%s", term, got)
			}
		}
		fate := must(admin.ShowEvent(ctx, a.Store, "ann"))[0].Fates[0]
		if got := fmt.Sprint(fate.Earlier[0].Attempts, fate.Earlier[0].Error, fate.Earlier[1].Attempts, fate.Earlier[1].Error); got != "2shelf 2 is busy3the door is shut" {
			t.Errorf("the earlier errors are %s", got)
		}
		a.Must(consumer.Apply(ctx, handoff.Event{Topic: "orders", ID: "foreign"}))
		if got := outline(a, "foreign"); !strings.HasPrefix(got, "0 event foreign\n1 consumer warehouse applied\n1 event packed-foreign") {
			t.Errorf("the trace of an event from another database is\n%s", got)
		}
		for _, term := range []string{"nothing", "ANN", "\x00", "\xff", "", "%", "' OR ''='"} {
			if _, err := admin.Trace(ctx, a.Store, term); !errors.Is(err, admin.ErrNotFound) {
				t.Errorf("the trace of %q: %v", term, err)
			}
		}
	})
}

func TestTraceEndsWhereCausesGoInACircle(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		commit(a, handoff.Event{Topic: "t", ID: "hen", Cause: "egg"}, handoff.Event{Topic: "t", ID: "egg", Cause: "hen"})
		if got := outline(a, "hen"); got != "0 event hen\n1 event egg" {
			t.Errorf("the trace is\n%s", got)
		}
	})
}

func TestDeadEventsAreGroupedPreviewedAndDecidedOnRecord(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		ctx := store.WithActor(a.Context(), "the night shift")
		insertMany(a, 0, 29, `'orders'`, `concat('k', i % 12)`)
		runRelay(a, relay.Route{Sink: transport.Func(func(_ context.Context, e handoff.Event) error {
			switch n := e.Seq - 1; {
			case n < 2:
				return retry.Reject(fmt.Errorf("order %s has no currency", e.ID))
			case n < 12:
				return retry.Reject(fmt.Errorf("order %s has no total", e.ID))
			}
			return nil
		})})
		status := func() admin.RouteStatus {
			return append(must(admin.ReadStatus(ctx, a.Store)).Routes, admin.RouteStatus{})[0]
		}
		a.Until("all to be parked", func() bool { return status().Parked == 30 && status().Dead == 12 })
		if s := status(); !s.Attention || s.HeldKeys != 12 || s.StuckSince.IsZero() {
			t.Errorf("status: %+v", s)
		}
		if first := must(admin.ShowEvent(ctx, a.Store, "e24"))[0].Fates[0].WaitsFor; first != "e0" {
			t.Errorf("the last event of a key waits for %q", first)
		}
		held := must(admin.HeldKeys(ctx, a.Store, "", 7))
		if len(held) != 7 || held[5].Behind != 2 || held[6].Behind != 1 {
			t.Errorf("held keys: %+v", held)
		}
		groups := must(admin.GroupDead(ctx, a.Store, store.Selection{}, 10))
		if len(groups) != 2 || groups[0].Events != 10 || !strings.Contains(groups[1].Error, "currency") {
			t.Fatalf("groups: %+v", groups)
		}
		selection := store.Selection{Group: groups[0].ID}
		preview := must(admin.PreviewDecision(ctx, a.Store, selection))
		if preview.Reach != (store.Reach{Events: 10, Keys: 10, Behind: 14}) {
			t.Errorf("preview: %+v", preview)
		}
		for _, none := range []store.Selection{{Group: "no group"}, {DiedBy: preview.At.Add(-time.Hour)}} {
			if n := must(admin.SkipDead(ctx, a.Store, none)); n != 0 {
				t.Fatalf("%+v skipped %d events", none, n)
			}
		}
		must(admin.SkipDead(ctx, a.Store, selection))
		a.Until("what the preview promised", func() bool { return status().Delivered == preview.Behind })
		changes := must(a.Store.Changes(ctx, time.Time{}, 10))
		if len(changes) != 1 || changes[0].Actor != "the night shift" || changes[0].Action != "skip" || changes[0].Events != 10 || !strings.Contains(changes[0].Detail, groups[0].ID) {
			t.Errorf("audit: %+v", changes)
		}
	})
}

func TestLongLogIsSearchedThroughItsIndexAndItsBacklogEstimated(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		ctx := a.Context()
		register(a, "all", "*")
		register(a, "half", "even")
		register(a, "rare", "rare")
		a.Must(a.Store.SetPaused(ctx, "all", true))
		if a.Dialect != db.SQLite {
			late := a.Begin()
			a.Must(late.Run(ctx, db.Statement{SQL: `INSERT INTO handoff_events (event_id, topic) VALUES ('late', 'rare')`}))
			defer func() {
				a.Must(late.Commit(ctx))
				catchUp(a)
				if n := len(must(admin.Search(ctx, a.Store, "late", 5)).Events); n != 1 || a.Count("handoff_index") != 256 {
					t.Errorf("found %d events that committed late, with %d rows of index", n, a.Count("handoff_index"))
				}
			}()
		}
		const events = 52_000
		insertMany(a, 1, events, `CASE WHEN i = 777 THEN 'rare' WHEN i % 2 = 0 THEN 'even' ELSE 'odd' END`, `concat('k', i % 5000)`)
		check := func(tallied bool) {
			for i, want := range []int64{events, events / 2, 1} {
				r := must(admin.ReadStatus(ctx, a.Store)).Routes[i]
				if r.Estimated != (want > 1 && !tallied) || !r.Estimated && r.Backlog != want || r.Backlog < want*99/100 || r.Backlog > want*101/100+1 || r.OldestSeconds == 0 {
					t.Errorf("status: %+v, want a backlog of %d", r, want)
				}
			}
			for _, id := range []string{"e1", "e127", "e128", "e32766", "e32767", "e32768", "e52000"} {
				if finds := must(admin.Search(ctx, a.Store, id, 5)); len(finds.Events) != 1 || finds.Events[0].Fates[0].State != admin.Waiting {
					t.Errorf("searching %s: %+v", id, finds)
				}
			}
			finds := must(admin.Search(ctx, a.Store, "k42", 10))
			if len(finds.Events) != 10 || !finds.More || finds.Events[0].ID != "e50042" || finds.Events[9].ID != "e5042" {
				t.Errorf("searching a key: %+v", finds)
			}
		}
		check(false)
		catchUp(a)
		check(a.Dialect != db.Postgres) // There the index waits for the open transaction.
	})
}

func catchUp(a *testapp.App) {
	indexer := a.Store.Indexer()
	for idle := 0; idle < 3; {
		if !must(indexer.Step(a.Context())) {
			idle++
		}
	}
}

func TestIndexGoesWithTheEventsAndPassesOverAJumpInTheirNumbers(t *testing.T) {
	a := testapp.OnPostgres(t)
	for _, id := range []string{"old", "kept", "new"} {
		commit(a, handoff.Event{Topic: "t", ID: id, Key: "k"})
		a.Exec(`SELECT setval('handoff_events_seq', last_value + 1e12::bigint) FROM handoff_events_seq`)
	}
	catchUp(a)
	if n := len(must(admin.Search(a.Context(), a.Store, "k", 5)).Events); n != 3 || a.Count("handoff_index") != 3*256 {
		t.Fatalf("found %d events, with %d rows of index", n, a.Count("handoff_index"))
	}
	a.Exec(`DELETE FROM handoff_events WHERE event_id = 'old'`)
	a.Exec(`UPDATE handoff_log SET floor_seq = 1e12`)
	catchUp(a)
	if n := len(must(admin.Search(a.Context(), a.Store, "k", 5)).Events); n != 2 || a.Count("handoff_index") != 2*256 {
		t.Fatalf("found %d events, with %d rows of index", n, a.Count("handoff_index"))
	}
}

func TestSamplesTellWhenAnEventWasDeliveredAndRestWhileNothingChanges(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		commit(a, handoff.Event{Topic: "t", ID: "one", Payload: []byte(strings.Repeat("가", 70_000))})
		stop := runRelay(a, relay.Route{Sink: transport.Discard})
		a.Until("the delivery", func() bool { return strings.HasSuffix(outline(a, "one"), "delivered") })
		stop()
		sampler := a.Store.Sampler(time.Hour)
		a.Exec(`DELETE FROM handoff_samples`)
		must(sampler.Step(a.Context()))
		e := must(admin.ShowEvent(a.Context(), a.Store, "one"))[0]
		if f := e.Fates[0]; !f.About || f.At.Before(e.Time) || !e.Cut || !strings.HasSuffix(e.Payload, "가") {
			t.Errorf("the event is cut: %t, and its fate %+v", e.Cut, f)
		}
		a.Exec(`UPDATE handoff_samples SET taken_at = taken_at - 10000000`)
		must(sampler.Step(a.Context()))
		if n := a.Count("handoff_samples"); n != 1 {
			t.Errorf("there are %d samples though nothing changed", n)
		}
		commit(a, handoff.Event{Topic: "t"})
		a.Must(a.Store.SetPaused(a.Context(), "default", true))
		must(sampler.Step(a.Context()))
		if n := a.Number(`SELECT count(*) FROM handoff_samples WHERE delivered = 1 AND backlog = 1`); n != 1 {
			t.Errorf("%d samples show the new backlog", n)
		}
	})
}
