package relay_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/idempotency"
	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testapp"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/retry"
)

const private = "Elm Street 7"

// personal is [ev] with private data in its payload and a header.
func personal(name string) handoff.Event {
	e := ev(name)
	e.Payload, e.Headers = []byte(private), map[string]string{"address": private}
	return e
}

func (r *rig) erase(request admin.EraseRequest) admin.Erasure {
	r.Helper()
	erasure, err := admin.Erase(r.Context(), r.store, request)
	r.must(err)
	return erasure
}

// traces counts the values in Handoff's tables that hold the private data.
func (r *rig) traces() (n int) {
	r.Helper()
	for table, columns := range map[string]string{
		"events": "headers payload payload_bytes", "parked": "headers payload payload_bytes last_error",
		"failures": "last_error", "claims": "result", "routes": "trouble", "audit": "detail",
	} {
		for column := range strings.FieldsSeq(columns) {
			r.must(r.Pool.Run(r.Context(), db.Statement{SQL: `SELECT ` + column + ` FROM handoff_` + table, Row: func(row db.Row) error {
				var value []byte
				err := row.Scan(&value)
				n += strings.Count(string(value), private)
				return err
			}}))
		}
	}
	return n
}

func (r *rig) expectNoTraces() {
	r.Helper()
	if n := r.traces(); n > 0 {
		r.Fatalf("the private data is still in %d places", n)
	}
}

func (r *rig) eraseIsRefused(key string, undelivered map[string]int64) {
	r.Helper()
	before := r.traces()
	erasure, err := admin.Erase(r.Context(), r.store, admin.EraseRequest{Key: key})
	if !errors.Is(err, admin.ErrUndelivered) || !maps.Equal(erasure.Undelivered, undelivered) || r.traces() < before {
		r.Fatalf("erasing gave %v with %+v, want a refusal for %v", err, erasure.ErasePlan, undelivered)
	}
}

func TestErasedRequestIsStillAnsweredAsAReplay(t *testing.T) {
	onEachDriver(t, func(r *rig) {
		box, runs := testapp.Attach(r.T, r.Database).Box, 0
		handler := idempotency.Handle(box, func(*http.Request) string { return "ada" }, func(w http.ResponseWriter, req *http.Request, tx db.Tx) error {
			runs++
			w.Header().Set("Location", private)
			w.WriteHeader(http.StatusCreated)
			fmt.Fprint(w, private)
			binary := personal("a2")
			binary.Payload = append(binary.Payload, 0xff)
			return box.Enqueue(req.Context(), tx, personal("a1"), binary)
		})
		post := func() *httptest.ResponseRecorder {
			w, req := httptest.NewRecorder(), httptest.NewRequestWithContext(r.Context(), http.MethodPost, "/", nil)
			req.Header.Set("Idempotency-Key", "0123456789abcdef")
			handler.ServeHTTP(w, req)
			return w
		}
		post()
		r.eraseIsRefused("a", map[string]int64{store.Unrouted: 2})
		other, padded := ev("a3"), ev("a4")
		other.Topic, padded.Key = "users", "a "
		r.enqueue(other, padded)
		r.exec(`INSERT INTO handoff_events (event_id, topic, event_key, cause, payload) VALUES ('b1', 'mail', 'b', 'a1', 'b1')`)
		r.deliverAll()

		erased := r.erase(admin.EraseRequest{Key: "a", Topic: "orders"})
		if erased.Events != 2 || erased.Responses != 1 || erased.Caused != 1 || erased.CausedKeys[0] != (store.TopicKey{Topic: "mail", Key: "b"}) {
			r.Fatalf("erased %+v", erased.ErasePlan)
		}
		r.expectNoTraces()
		if w := post(); w.Code != http.StatusCreated || w.Body.Len() > 0 || w.Header().Get("Idempotent-Replayed") != "true" ||
			w.Header().Get("Idempotency-Key") == "" || runs != 1 {
			r.Fatalf("the repeat got %d %v %q, after %d runs", w.Code, w.Header(), w.Body, runs)
		}
		var sink receiver
		fresh := sink.route()
		fresh.Name, fresh.From = "fresh", relay.Beginning
		r.start(fresh)
		r.drained("fresh")
		r.expect(&sink, "a3 a4 b1")
	})
}

func TestErasureFindsAResponseThatHasOutlastedItsEvents(t *testing.T) {
	onEachDriver(t, func(r *rig) {
		box := testapp.Attach(r.T, r.Database).Box
		req := httptest.NewRequestWithContext(r.Context(), http.MethodPost, "/", nil)
		req.Header.Set("Idempotency-Key", "0123456789abcdef")
		idempotency.Handle(box, func(*http.Request) string { return "ada" }, func(w http.ResponseWriter, req *http.Request, tx db.Tx) error {
			fmt.Fprint(w, private)
			return box.Enqueue(req.Context(), tx, ev("b1"), ev("a1"))
		}).ServeHTTP(httptest.NewRecorder(), req)
		r.exec(`DELETE FROM handoff_events`)
		for _, other := range []admin.EraseRequest{{Key: "c"}, {Key: "a", Topic: "users"}} {
			if erased := r.erase(other); erased.Responses != 0 {
				r.Fatalf("%+v erased %+v", other, erased.ErasePlan)
			}
		}
		if erased := r.erase(admin.EraseRequest{Key: "a"}); erased.Responses != 1 {
			r.Fatalf("erased %+v", erased.ErasePlan)
		}
		r.expectNoTraces()
	})
}

func TestForcedErasureGivesUpEveryCopyAndReleasesTheKey(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		var sink receiver
		delayed, unrouted := personal("a3"), personal("a0")
		delayed.DeliverAt, unrouted.Topic = time.Now().Add(time.Hour), "other"
		r.enqueue(unrouted, personal("a1"), personal("a2"), delayed, ev("b1"))
		route := sink.failing(retry.Reject(errors.New("no such "+private)), "a1").route()
		route.Topics = []string{"orders"}
		r.start(route)
		r.until("the key to be parked", func() bool { return r.parked("default").Undelivered() == 3 && r.route("default").Delivered == 1 })
		_, err := r.store.Trim(r.Context(), 0)
		r.must(err)
		r.must(r.store.Register(r.Context(), store.NewRoute{Definition: store.Definition{Name: "consumer", Kind: store.InboxRoute, Topics: "*"}}))
		received := personal("a9")
		_, err = r.store.Park(r.Context(), "consumer", []store.Parking{
			{Event: &received, Claim: store.InboxClaim("consumer", &received, ""), State: lanes.Dead, Error: private},
		}, time.Hour)
		r.must(err)
		r.exec(`INSERT INTO handoff_failures (ended_at, attempts, delivered, route, event_id, topic, event_key, last_error)
			VALUES (4e15, 1, TRUE, 'default', 'gone', 'orders', 'a', '` + private + `')`)
		r.eraseIsRefused("a", map[string]int64{"default": 3, "consumer": 1, store.Unrouted: 1})

		// An event that comes after the plan is neither erased nor left behind the others.
		plan, err := r.store.PlanErase(r.Context(), "", "a")
		r.must(err)
		r.enqueue(ev("a4"))
		r.until("it to be parked", func() bool { return r.parked("default").Undelivered() == 4 })
		r.must(r.store.Erase(r.Context(), plan))
		r.expect(&sink, "a4 b1")
		r.drained("default")
		r.expectNoTraces()
		changes, err := r.store.Changes(r.Context(), time.Time{}, 1)
		if r.must(err); changes[0].Action != "erase" || changes[0].Events != 5 || r.parked("consumer").Dead+r.parked(store.Unrouted).Dead > 0 {
			r.Fatalf("the audit record is %+v", changes)
		}
	})
}

func TestErasedEventLeavesARelaysMemory(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		var (
			sink receiver
			up   atomic.Bool
		)
		r.enqueue(personal("a1"), personal("a2"), ev("b1"))
		r.start(sink.answerWith(func(context.Context, handoff.Event) error {
			if !up.Load() {
				return retry.Unreachable(errors.New("down"))
			}
			return nil
		}).route())
		r.until("the first attempt", func() bool { return sink.called() > 0 })
		r.eraseIsRefused("a", map[string]int64{"default": 2})
		r.erase(admin.EraseRequest{Key: "a", Force: true})
		up.Store(true)
		r.enqueue(ev("a3"))
		r.drained("default")
		r.expect(&sink, "a3 b1")
	})
}

func TestErasureWaitsForAReplay(t *testing.T) {
	r := onPostgres(t)
	var sink receiver
	r.enqueue(personal("a1"), ev("b1"))
	r.deliverAll()
	r.replay(admin.ReplayRequest{Key: "b"})
	name := r.replay(admin.ReplayRequest{All: true}).Name
	r.eraseIsRefused("a", map[string]int64{name: 1})
	r.erase(admin.EraseRequest{Key: "a", Force: true})
	r.start(sink.route())
	r.replayEnds(name, admin.ReplayFinished, 1)
	r.expect(&sink, "b1 b1")
}

// An interruption calls before ahead of each transaction, and fails that with its error.
type interruption struct {
	db.Pool
	before func() error
}

func (i interruption) Begin(ctx context.Context, level sql.IsolationLevel, first ...db.Statement) (db.Tx, error) {
	if err := i.before(); err != nil {
		return nil, err
	}
	return i.Pool.Begin(ctx, level, first...)
}

func TestInterruptedErasureSendsNoBlankAndCanBeFinished(t *testing.T) {
	r := onPostgres(t)
	var (
		sink    receiver
		release = make(chan struct{})
	)
	r.enqueue(personal("a1"), personal("a2"))
	r.start(sink.answerWith(func(_ context.Context, e handoff.Event) error {
		if len(e.Payload) == 0 || e.Key != "a" {
			return nil
		}
		<-release
		return errors.New(private)
	}).route())
	r.until("the first attempt", func() bool { return sink.called() > 0 })
	crashing := store.New(interruption{r.Pool, func() error {
		if r.traces() == 0 {
			return errors.New("crash")
		}
		return nil
	}})
	_, err := admin.Erase(t.Context(), crashing, admin.EraseRequest{Key: "a", Force: true})
	// The log is blank, and the relay now parks copies of it.
	if close(release); err == nil || !strings.Contains(err.Error(), "run it again") {
		t.Fatalf("erasing gave %v", err)
	}
	r.until("the copy to be dead", func() bool { return r.parked("default").Dead == 1 })
	r.erase(admin.EraseRequest{Key: "a", Force: true})
	r.enqueue(ev("b1"))
	r.drained("default")
	r.expect(&sink, "b1")
	r.expectNoTraces()
}

func TestLargeEventErasedInTheMiddleOfAReadIsLeftOut(t *testing.T) {
	r := onPostgres(t)
	large := ev("a1")
	large.Payload = []byte(strings.Repeat("x", 100_000))
	r.enqueue(large, ev("b1"))
	// Only the large payloads are fetched in a transaction.
	reading := store.New(interruption{r.Pool, func() error {
		r.erase(admin.EraseRequest{Key: "a", Force: true})
		return nil
	}})
	request := store.PageRequest{Topics: "*", MaxPayload: event.DefaultMaxPayload, Budget: lanes.Budget{Count: 100, Bytes: 1 << 20}}
	request.Tail = true
	if page, err := reading.ReadPage(t.Context(), request); err != nil || len(page.Items) != 1 || page.Items[0].ID != "b1" || len(page.Seqs) != 2 {
		t.Fatalf("the page is %+v, %v", page, err)
	}
}

func TestStreamOutlastsAnErasure(t *testing.T) {
	onEachChangeLog(t, func(r *rig) {
		var sink receiver
		r.enqueue(personal("a1"))
		r.startWithStream(&sink, r.URL)
		r.drained("default")
		r.until("the stream", func() bool { return strings.Contains(r.logged(), "capture is up") })
		r.erase(admin.EraseRequest{Key: "a"})
		name := r.replay(admin.ReplayRequest{All: true}).Name
		r.enqueue(ev("a2"))
		if r.expect(&sink, "a1 a2"); name != "" || strings.Contains(r.logged(), "capture is down") {
			r.Fatalf("the stream went down, or %q replays the erased event", name)
		}
	})
}

func TestErasureNeitherWaitsForAnOpenTransactionNorTouchesItsEvent(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		if r.Dialect == db.SQLite {
			return // It has one writer.
		}
		var sink receiver
		r.enqueue(personal("a1"))
		r.deliverAll()
		open := r.begin()
		r.enqueueIn(open, ev("a2"))
		r.erase(admin.EraseRequest{Key: "a"})
		r.must(open.Commit(r.Context()))
		r.start(sink.route())
		r.expect(&sink, "a2")
		r.expectNoTraces()
	})
}
