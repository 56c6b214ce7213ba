package relay_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/retry"
)

func TestEventsArriveByteForByte(t *testing.T) {
	onEachDriver(t, func(r *rig) {
		sent := []handoff.Event{
			{Payload: []byte(`{"b": 1.50,  "a": "\u0000 \\x41 \" {,}"}`), Type: "Created", Headers: map[string]string{"Trace": "한글\r\n\x00\"\\"}},
			{Payload: []byte{0, 0xff, '\\', 'x', 0xc3}, ContentType: "application/protobuf"},
			{Payload: []byte("NULL"), ID: `an "id", {braced} \`, Cause: "a cause"},
			{},
			{Payload: bytes.Repeat([]byte("é"), 1<<19)},
			{Payload: bytes.Repeat([]byte{0xfe}, 1<<20)},
		}
		for i := range sent {
			sent[i].Topic, sent[i].Key = "주문 orders", `k'"\ ?`
		}
		r.enqueue(sent...)
		for _, e := range sent {
			r.enqueue(e)
		}
		var sink receiver
		r.start(sink.route())
		r.expectOnceInOrder(&sink, 2*len(sent))
		for i, got := range sink.events() {
			want := sent[i%len(sent)]
			if got.Topic != want.Topic || got.Key != want.Key || got.Type != want.Type || got.ContentType != want.ContentType ||
				got.Cause != want.Cause || !bytes.Equal(got.Payload, want.Payload) || !maps.Equal(got.Headers, want.Headers) ||
				got.ID == "" || want.ID != "" && got.ID != want.ID || time.Since(got.Time).Abs() > time.Hour {
				r.Errorf("event %d arrived as %.200q", i, fmt.Sprint(got))
			}
		}
	})
}

func TestPlainInsertIsDelivered(t *testing.T) {
	onEachDriver(t, func(r *rig) {
		const payload = `{"z": 1.0, "a": "\u0000\\"}`
		r.exec(`INSERT INTO handoff_events (topic, event_key, event_type, payload) VALUES ($1, $2, $3, $4)`, "orders", "7", "Created", payload)
		r.exec(`INSERT INTO handoff_events (topic, event_key, headers) VALUES ('orders', '7', '{"n": 1.5, "s": "x", "b": true, "none": null}')`)
		var sink receiver
		r.start(sink.route())
		r.expectOnceInOrder(&sink, 2)
		first, second := sink.events()[0], sink.events()[1]
		uuid := regexp.MustCompile(`^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`)
		if string(first.Payload) != payload || first.Type != "Created" || !uuid.MatchString(first.ID) || first.ID == second.ID {
			r.Errorf("arrived as %+v", first)
		}
		if want := map[string]string{"n": "1.5", "s": "x", "b": "true"}; !maps.Equal(second.Headers, want) {
			r.Errorf("headers %v, want %v", second.Headers, want)
		}
	})
}

func TestRolledBackEventIsNeverDelivered(t *testing.T) {
	onEachDriver(t, func(r *rig) {
		var sink receiver
		r.start(sink.route())
		tx := r.begin()
		r.enqueueIn(tx, ev("a1"))
		tx.Rollback()
		tx = r.begin()
		r.must(tx.Run(r.Context(), db.Statement{SQL: "SAVEPOINT s"}))
		r.enqueueIn(tx, ev("a2"))
		r.must(tx.Run(r.Context(), db.Statement{SQL: "ROLLBACK TO SAVEPOINT s"}))
		r.enqueueIn(tx, ev("a3"))
		r.must(tx.Commit(r.Context()))
		r.expect(&sink, "a3")
		r.until("the holes to be settled", func() bool { return r.number(`SELECT count(*) FROM handoff_routes WHERE mark > 0 AND low = mark`) == 1 })
	})
}

func TestRoutesTakeOnlyTheirTopics(t *testing.T) {
	onEachDriver(t, func(r *rig) {
		for i, topic := range []string{"orders.eu", "Orders.eu", "a_c", "abc", "50%", "50x", "[x]?", "xy", `b\`, "orders"} {
			r.enqueue(handoff.Event{Topic: topic, Key: fmt.Sprint(i), ID: topic})
		}
		var some, all receiver
		filtered := some.route()
		filtered.Name, filtered.Topics = "some", []string{"orders.*, a_c", "50%", "[x]?", `b\`}
		r.start(filtered, all.route())
		r.drained("some")
		r.expect(&some, `orders.eu a_c 50% [x]? b\`)
		r.expectOnceInOrder(&all, 10)
	})
}

func TestLookalikeKeysStayDifferent(t *testing.T) {
	onEachDriver(t, func(r *rig) {
		sink := new(receiver).failing(retry.Reject(errors.New("no")), "dead")
		r.enqueue(handoff.Event{Topic: "t", Key: "cafe", ID: "dead"})
		r.start(sink.route())
		r.until("the death", func() bool { return len(r.dead("default")) == 1 })
		for _, key := range []string{"cafe", "Cafe", "café", "cafe "} {
			r.enqueue(handoff.Event{Topic: "t", Key: key, ID: "<" + key + ">"})
		}
		r.enqueue(handoff.Event{Topic: "T", Key: "cafe", ID: "other-topic"})
		r.until("the held event", func() bool { return r.parked("default").Queued == 1 })
		r.expect(sink, "<Cafe> other-topic <cafe > <café>")
	})
}

func TestFailingEventHoldsOnlyItsKeyUntilRetried(t *testing.T) {
	onEachDriver(t, func(r *rig) {
		sink := new(receiver).failing(errors.New("boom"), "a2")
		route := sink.route()
		route.MaxAttempts = 3
		r.enqueue(ev("a1"), ev("a2"), ev("a3"), ev("b1"))
		stop := r.start(route)
		r.until("the death", func() bool { return len(r.dead("default")) == 1 })
		stop()
		r.start(route)
		r.enqueue(ev("a4"), ev("b2"))
		r.until("the held events", func() bool { return r.parked("default").Queued == 2 })
		r.expect(sink, "a1 b1 b2")
		if dead := r.dead("default")[0]; dead.ID != "a2" || dead.Attempts != 3 || dead.Error != "boom" || dead.Behind != 2 || string(dead.Payload) != "a2" {
			r.Fatalf("dead event: %+v", dead)
		}

		sink.answerWith(nil)
		n, err := r.store.RetryDead(r.Context(), store.Selection{Route: "default", IDs: []string{"a2"}})
		if r.must(err); n != 1 {
			r.Fatalf("retried %d events", n)
		}
		r.enqueue(ev("a5"))
		r.expect(sink, "a1 a2 a3 a4 a5 b1 b2")
		r.drained("default")
	})
}

func TestSkipReleasesTheKeyEvenWithNoRelayRunning(t *testing.T) {
	onEachDriver(t, func(r *rig) {
		sink := new(receiver).failing(retry.Reject(errors.New("no")), "a1")
		r.enqueue(ev("a1"), ev("a2"))
		stop := r.start(sink.route())
		r.until("the death", func() bool { return len(r.dead("default")) == 1 })
		stop()
		if sink.called() != 1 {
			r.Fatalf("a rejected event was tried %d times", sink.called())
		}
		_, err := r.store.SkipDead(r.Context(), store.Selection{Route: "default"})
		r.must(err)
		r.enqueue(ev("a3"))
		r.start(sink.route())
		r.expect(sink, "a2 a3")
	})
}

func TestKeylessEventHoldsNothing(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		sink := new(receiver).failing(retry.Reject(errors.New("no")), "1")
		r.enqueue(handoff.Event{Topic: "t", ID: "1"})
		r.start(sink.route())
		r.until("the death", func() bool { return len(r.dead("default")) == 1 })
		r.enqueue(handoff.Event{Topic: "t", ID: "2"})
		r.expect(sink, "2")
	})
}

func TestRetryAfterIsHonoured(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		sink := new(receiver).failing(retry.After(errors.New("slow down"), time.Hour), "a1")
		r.enqueue(ev("a1"))
		r.start(sink.route())
		r.until("the failure", func() bool { return r.parked("default").Retrying == 1 })
		if wait := time.Until(time.UnixMicro(r.number(`SELECT due_at FROM handoff_parked`))); wait < 50*time.Minute || wait > time.Hour+time.Minute {
			r.Fatalf("the next attempt is due in %s", wait)
		}
	})
}

func TestPanicAndTimeoutAreFailuresWithTheirOwnWords(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		sink := new(receiver).answerWith(func(ctx context.Context, e handoff.Event) error {
			if e.ID == "a1" {
				panic("bug")
			}
			<-ctx.Done()
			return ctx.Err()
		})
		route := sink.route()
		route.MaxAttempts, route.Timeout = 2, 500*time.Millisecond
		r.enqueue(ev("a1"), ev("b1"))
		r.start(route)
		r.until("both deaths", func() bool { return len(r.dead("default")) == 2 })
		for _, dead := range r.dead("default") {
			if want := map[string]string{"a1": "panicked: bug", "b1": "no answer within 500ms"}[dead.ID]; !strings.Contains(dead.Error, want) {
				r.Errorf("%s died of %q, want %q", dead.ID, dead.Error, want)
			}
		}
	})
}

func TestInvalidRowsFromPlainSQLAreDeadAndStopNothing(t *testing.T) {
	onEachDriver(t, func(r *rig) {
		const insert = `INSERT INTO handoff_events (event_id, topic, event_key, headers, payload) VALUES ($1, $2, $3, $4, $5)`
		reasons := map[string]string{"1": "topic is empty", "2": "key has 258 bytes", "3": "not a JSON object", "4": "reserved", "5": "1048577 bytes", "": "id is empty"}
		r.exec(insert, "1", "", "k1", nil, "x")
		r.exec(insert, "2", "t", strings.Repeat("한", 86), nil, "x")
		r.exec(insert, "3", "t", "k3", "{broken", "x")
		r.exec(insert, "4", "t", "k4", `{"ce-id": "forged"}`, "x")
		r.exec(insert, "5", "t", "k5", nil, strings.Repeat("x", 1<<20+1))
		r.exec(insert, "", "t", "k6", nil, "x")
		if r.try(insert, "7", "t", strings.Repeat("k", 5000), nil, "x") == nil {
			r.Error("the database took a key of 5000 bytes")
		}
		if r.Dialect == db.Postgres {
			r.exec(`INSERT INTO handoff_events (topic, deliver_at, created_at) VALUES ('t', 'infinity', '-infinity')`)
		} else if r.try(`INSERT INTO handoff_events (topic, deliver_at) VALUES ('t', 'tomorrow')`) == nil {
			r.Error("the database took a delivery time that is none")
		}
		r.enqueue(ev("a1"))
		var sink receiver
		stop := r.start(sink.route())
		r.until("the deaths", func() bool { return len(r.dead("default")) == len(reasons) })
		r.expect(&sink, "a1")
		for _, dead := range r.dead("default") {
			if !strings.Contains(dead.Error, reasons[dead.ID]) {
				r.Errorf("event %q died of %q, want %q", dead.ID, dead.Error, reasons[dead.ID])
			}
		}

		stop()
		_, err := r.store.RetryDead(r.Context(), store.Selection{Route: "default", IDs: []string{"5"}})
		r.must(err)
		r.startWith(r.Pool, relay.Config{Routes: []relay.Route{sink.route()}, MaxPayload: 2 << 20})
		r.expect(&sink, "a1 5")
		if got := len(sink.events()[1].Payload); got != 1<<20+1 {
			r.Errorf("the large payload arrived with %d bytes", got)
		}
	})
}

func TestDelayedEventWaitsAndHoldsNoKey(t *testing.T) {
	onEachDriver(t, func(r *rig) {
		seoul := time.FixedZone("KST", 9*3600)
		soon, later := ev("a1"), ev("a2")
		soon.DeliverAt, later.DeliverAt = time.Now().Add(time.Second).In(seoul), time.Now().Add(time.Hour).In(seoul)
		sink := new(receiver).answerWith(func(_ context.Context, e handoff.Event) error {
			if e.ID == "a1" && time.Now().Before(soon.DeliverAt) {
				r.Error("the event came early")
			}
			return nil
		})
		r.start(sink.route())
		r.enqueue(later, ev("a3"))
		r.expect(sink, "a3")
		r.enqueue(soon)
		r.expect(sink, "a3 a1")
		if got := sink.events()[1].Time; got.Sub(soon.DeliverAt) < -time.Millisecond {
			r.Errorf("its time is %s, before it was due", got)
		}
		r.until("only the later one to wait", func() bool { return r.parked("default") == store.Parked{Delayed: 1} })
	})
}

func TestDelayedEventJoinsTheTailOfAHeldKey(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		sink := new(receiver).failing(retry.Reject(errors.New("no")), "a2")
		delayed := ev("a1")
		delayed.DeliverAt = time.Now().Add(time.Hour)
		r.enqueue(delayed, ev("a2"), ev("a3"))
		r.start(sink.route())
		r.until("the parking", func() bool { p := r.parked("default"); return p.Dead == 1 && p.Queued == 1 && p.Delayed == 1 })
		r.exec(`UPDATE handoff_parked SET due_at = 1 WHERE state = 'delayed'`)
		r.exec(`UPDATE handoff_routes SET nudges = nudges + 1`)
		r.until("the delayed event to queue", func() bool { return r.parked("default").Queued == 2 })
		sink.answerWith(nil)
		_, err := r.store.RetryDead(r.Context(), store.Selection{Route: "default"})
		r.must(err)
		r.expect(sink, "a2 a3 a1")
	})
}

func TestTenThousandDelayedEventsAreSentOnceEach(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		r.fill(10_000, `'t'`, `NULL`)
		r.exec(`UPDATE handoff_events SET deliver_at = '2037-01-01 00:00:00'`)
		var sink receiver
		r.start(sink.route())
		r.until("the parking", func() bool { return r.parked("default").Delayed == 10_000 })
		r.exec(`UPDATE handoff_parked SET due_at = 1`)
		r.exec(`UPDATE handoff_routes SET nudges = nudges + 1`)
		r.drained("default")
		r.expectOnceInOrder(&sink, 10_000)
	})
}

func TestOrderHoldsThroughRandomFailures(t *testing.T) {
	onEachDriver(t, func(r *rig) {
		var calls atomic.Int64
		sink := new(receiver).answerWith(func(context.Context, handoff.Event) error {
			switch n := calls.Add(1); {
			case n%101 == 0:
				return retry.Down(errors.New("down"))
			case n%17 == 0:
				return errors.New("failed")
			}
			return nil
		})
		r.start(sink.route())
		for range 6 {
			r.fill(250, `concat('t', i % 2)`, `nullif(concat('k', i % 40), 'k0')`)
		}
		r.drained("default")
		r.expectOnceInOrder(sink, 1500)
	})
}
