package inbox_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/handofftest"
	"github.com/handoff/handoff/inbox"
	"github.com/handoff/handoff/internal/delivery"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testapp"
	"github.com/handoff/handoff/retry"
)

func TestDuplicatesHaveOneEffectAndOneFollowUp(t *testing.T) {
	testapp.OnEachDriver(t, func(a *testapp.App) {
		s := newSource("a1", "b1", "a1", "a2", "A1", "a1 ", "a2")
		start(a, s, gate(a, s, func(ctx context.Context, tx db.Tx, e handoff.Event) error {
			return cmp.Or(record(ctx, tx, handoff.Event{Payload: fmt.Appendf(nil, "%x", e.ID)}), a.Box.Enqueue(ctx, tx, handoff.Event{Topic: "invoices"}))
		}), inbox.Options{Workers: 1})
		settled(a, s, 0)
		settled(a, s.send("b1", "a2"), 0)
		if a.Count("effects") != 5 || a.Count("handoff_events") != 5 {
			a.Errorf("effects %s, and %d follow-ups", a.Effects(), a.Count("handoff_events"))
		}
		handofftest.RequireEnqueued(a, a.Box, handoff.Event{Topic: "invoices", Cause: "a2"})

		other, err := inbox.New(a.Box, "other", record)
		a.Must(err)
		a.Must(cmp.Or(other.Apply(a.Context(), ev("a1")), other.Apply(a.Context(), ev("a1"))))
		if a.Count("effects") != 6 {
			a.Errorf("after another consumer: %s", a.Effects())
		}
	})
}

func TestBusinessKeyIsClaimedInPlaceOfTheID(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		s := newSource("a1", "a2", "b1", "b2", "c1", "c2")
		start(a, s, func(ctx context.Context, tx db.Tx, e handoff.Event) error {
			if e.ID == "c1" {
				return retry.Reject(errors.New("no"))
			}
			return record(ctx, tx, e)
		}, inbox.Options{ClaimKey: func(e handoff.Event) string { return strings.Trim(e.Key, "b") }})
		settled(a, s, 1)
		// An event that is skipped has not used up its business key.
		decide(a, a.Store.SkipDead, "c1")
		settled(a, s, 0)
		a.WantEffects("a1 b1 b2 c2")
	})
}

func TestBadEventSpoilsNeitherItsBatchNorOtherKeys(t *testing.T) {
	testapp.OnEachDriver(t, func(a *testapp.App) {
		var fixed atomic.Bool
		s := newSource("a1", "b1", "b2", "b3", "c1", "c2", "d1", "e1", "f1", "a2", "b2", "b3")
		start(a, s, gate(a, s, func(ctx context.Context, tx db.Tx, e handoff.Event) error {
			if err := record(ctx, tx, e); err != nil || fixed.Load() {
				return err
			}
			switch e.ID {
			case "b2":
				return tx.Run(ctx, db.Statement{SQL: "SELECT * FROM missing"})
			case "c1":
				return retry.Reject(errors.New("no\x00\xff"))
			case "e1":
				panic("bug")
			}
			return nil
		}), inbox.Options{Workers: 1, MaxAttempts: 3})
		for _, dead := range settled(a, s, 3) {
			if want := map[string][2]int64{"b2": {3, 1}, "c1": {1, 1}, "e1": {3, 0}}[dead.ID]; want != [2]int64{dead.Attempts, dead.Behind} {
				a.Errorf("%s has %d attempts and %d behind it, want %v", dead.ID, dead.Attempts, dead.Behind, want)
			}
		}
		settled(a, s.send("b2", "b4", "d2"), 3)
		a.WantEffects("a1 a2 b1 d1 d2 f1")

		fixed.Store(true)
		decide(a, a.Store.RetryDead, "b2", "e1")
		decide(a, a.Store.SkipDead, "c1")
		settled(a, s, 0)
		settled(a, s.send("b2", "b5"), 0)
		a.WantEffects("a1 a2 b1 b2 b3 b4 b5 c2 d1 d2 e1 f1")
	})
}

func TestFailureThatShowsLaterIsBlamedOnItsEvent(t *testing.T) {
	a := testapp.OnPostgres(t)
	a.Exec(`CREATE TABLE once (n integer UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
	s := newSource("a1", "b1", "c1", "d1", "e1", "f1", "g1")
	start(a, s, gate(a, s, func(ctx context.Context, tx db.Tx, e handoff.Event) error {
		err := record(ctx, tx, e)
		if sql := map[string]string{"b1": "SELECT 1/0", "e1": "INSERT INTO once VALUES (1), (1)"}[e.ID]; sql != "" {
			_ = tx.Run(ctx, db.Statement{SQL: sql})
		}
		return err
	}), inbox.Options{Workers: 1, MaxAttempts: 1})
	settled(a, s, 2)
	a.WantEffects("a1 c1 d1 f1 g1")
}

func TestHangingEventHoldsOnlyItsKey(t *testing.T) {
	a := testapp.OnPostgres(t)
	release := make(chan struct{})
	s := newSource("a1", "b1", "b2", "c1")
	start(a, s, gate(a, s, func(ctx context.Context, tx db.Tx, e handoff.Event) error {
		if e.ID == "b1" {
			select {
			case <-release:
			case <-ctx.Done():
			}
		}
		return record(ctx, tx, e)
	}), inbox.Options{Workers: 2, Timeout: time.Hour, MaxAttempts: 1})
	a.Until("the other keys", func() bool { return a.Effects() == "a1 c1" })
	close(release)
	settled(a, s, 0)
	a.WantEffects("a1 b1 b2 c1")
}

func TestTimeoutSpendsAnAttemptAndAnOutageNone(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		var calls atomic.Int64
		s := newSource("a1")
		stop := start(a, s, func(ctx context.Context, tx db.Tx, e handoff.Event) error {
			if calls.Add(1) < 4 {
				return retry.Down(errors.New("the bank is closed"))
			}
			return record(ctx, tx, e)
		}, inbox.Options{MaxAttempts: 1})
		settled(a, s, 0)
		stop()
		start(a, s.send("b1"), func(ctx context.Context, _ db.Tx, _ handoff.Event) error {
			<-ctx.Done()
			return ctx.Err()
		}, inbox.Options{MaxAttempts: 1, Timeout: 50 * time.Millisecond})
		if dead := settled(a, s, 1)[0]; !strings.Contains(dead.Error, "did not finish within 50ms") {
			a.Errorf("the error is %q", dead.Error)
		}
		a.WantEffects("a1")
	})
}

func TestOldAndConflictingEventsWaitForAPerson(t *testing.T) {
	testapp.OnEachDriver(t, func(a *testapp.App) {
		old := func(id string) handoff.Event {
			e := ev(id)
			e.Time = time.Now().Add(-31 * 24 * time.Hour)
			return e
		}
		changed := ev("c1")
		changed.Payload = []byte("changed")
		s := newSource("a1", "c1").add(old("a1"), ev("a2"), old("b1"), old("b2"), ev("b3"), changed, ev("c2"))
		start(a, s, record, inbox.Options{})
		for _, dead := range settled(a, s, 2) {
			if phrase := map[string]string{"b1": "older than", "c1": "another topic, key or payload"}[dead.ID]; !strings.Contains(dead.Error, phrase) {
				a.Errorf("%s: %s", dead.ID, dead.Error)
			}
		}
		a.WantEffects("a1 a2 c1")
		decide(a, a.Store.RetryDead, "b1", "c1")
		settled(a, s, 2)
		a.WantEffects("a1 a2 b1 c1")
		decide(a, a.Store.RetryDead, "b2")
		decide(a, a.Store.SkipDead, "c1")
		settled(a, s, 0)
		a.WantEffects("a1 a2 b1 b2 b3 c1 c2")

		for _, e := range []handoff.Event{old("d1"), changed, {Topic: "orders"}} {
			if outcome, _ := retry.Classify(newConsumer(a, record, inbox.Options{}).Apply(a.Context(), e)); outcome != retry.Rejected {
				a.Errorf("Apply of %q: %v", e.ID, outcome)
			}
		}
	})
}

func TestForeignMessagesAreNeitherDroppedNorLoopedOn(t *testing.T) {
	testapp.OnEachDriver(t, func(a *testapp.App) {
		long, large := strings.Repeat("é", 500), []byte(strings.Repeat("\x00", 2000))
		odd := []handoff.Event{
			{ID: long + "1", Topic: "t", Payload: []byte("a1")},
			{ID: long + "2", Topic: "t", Payload: []byte("b1")},
			{ID: "\x00\xff", Topic: "t", Payload: []byte("c1"), DeliverAt: time.Unix(-1, 0)},
			{ID: "key", Topic: "t\x00", Key: long, Type: "\xff", ContentType: "\n", Payload: []byte("d1")},
			{ID: "headers", Topic: "t", Headers: map[string]string{"a b": "", "big": strings.Repeat("x", 70000), "nul": "\x00\xff"}, Payload: []byte("e1")},
			{ID: "no topic", Payload: []byte("f1"), Time: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)},
			{ID: "large", Topic: "t", Payload: large},
		}
		s := newSource().add(odd...).add(odd...).add(handoff.Event{Topic: "t", Payload: []byte("no id")})
		start(a, s, record, inbox.Options{MaxPayload: 1000})
		for _, dead := range settled(a, s, 5) {
			if dead.ID == "large" && string(dead.Payload) != string(large) {
				a.Errorf("%d bytes of the large payload are kept", len(dead.Payload))
			}
		}
		a.WantEffects("a1 b1 c1")
		decide(a, a.Store.RetryDead, "key", "headers", "no topic", "large")
		settled(a, s, 2)
		if a.WantEffects("a1 b1 c1 d1 e1 f1"); s.receives.Load() != 1 {
			a.Errorf("Receive was called %d times", s.receives.Load())
		}
	})
}

// numbered returns events of the keys a, b, … in a seeded order with repeats, and the effects that they must have.
func numbered(keys, each int) (ids []string, effects string) {
	random, next := rand.New(rand.NewPCG(1, 2)), make([]int, keys)
	var sorted []string
	for n := range keys * each {
		sorted = append(sorted, fmt.Sprintf("%c%d", 'a'+n/each, n%each))
		key := random.IntN(keys)
		for next[key] == each {
			key = (key + 1) % keys
		}
		ids, next[key] = append(ids, fmt.Sprintf("%c%d", 'a'+key, next[key])), next[key]+1
		if random.IntN(5) == 0 {
			ids = append(ids, ids[random.IntN(len(ids))])
		}
	}
	return ids, strings.Join(sorted, " ")
}

func TestKeysStayInOrderThroughFailuresInTwoProcesses(t *testing.T) {
	testapp.OnEachDriver(t, func(a *testapp.App) {
		ids, effects := numbered(12, 25)
		var (
			mu     sync.Mutex
			random = rand.New(rand.NewPCG(3, 4))
		)
		flaky := func(ctx context.Context, tx db.Tx, e handoff.Event) error {
			mu.Lock()
			fails := random.IntN(12) == 0
			mu.Unlock()
			if err := record(ctx, tx, e); err != nil || !fails {
				return err
			}
			return errors.New("flaky")
		}
		// Each gets every message, the worst that a broker's redelivery can do.
		first, second := newSource(ids...), newSource(ids...)
		start(a, first, flaky, inbox.Options{Batch: 16})
		start(a, second, flaky, inbox.Options{Batch: 16})
		a.Until("the second process", func() bool { return second.unacknowledged() == 0 })
		settled(a, first, 0)
		a.WantEffects(effects)
	})
}

func TestEventsShareCommitsAndKeysRunInParallel(t *testing.T) {
	a := testapp.OnPostgres(t)
	var inside atomic.Int64
	s := newSource("x", "y", "z")
	start(a, s, func(ctx context.Context, tx db.Tx, e handoff.Event) error {
		if len(e.ID) == 1 {
			inside.Add(1)
			a.Until("three keys at once", func() bool { return inside.Load() >= 3 })
		}
		return record(ctx, tx, e)
	}, inbox.Options{})
	settled(a, s, 0)
	ids, _ := numbered(20, 50)
	settled(a, s.send(ids...), 0)
	if commits := a.Number(`SELECT count(DISTINCT xmin::text) FROM effects`); commits > 900 {
		t.Errorf("%d commits for 1003 events", commits)
	}
}

func TestBatchesThatDeadlockGetThrough(t *testing.T) {
	a := testapp.OnPostgres(t)
	a.Exec(`CREATE TABLE stock AS SELECT generate_series(0, 4) AS item, 0 AS sold`)
	ids, effects := numbered(20, 20)
	s := newSource(ids...)
	start(a, s, func(ctx context.Context, tx db.Tx, e handoff.Event) error {
		return cmp.Or(tx.Run(ctx, db.Statement{SQL: fmt.Sprint(`UPDATE stock SET sold = sold + 1 WHERE item = `, rand.IntN(5))}), record(ctx, tx, e))
	}, inbox.Options{})
	settled(a, s, 0)
	if a.WantEffects(effects); a.Number(`SELECT sum(sold) FROM stock`) != 400 {
		t.Error("the stock is wrong")
	}
}

func TestMemoryIsBoundedAndAStopFinishesTheWorkInHand(t *testing.T) {
	a := testapp.OnPostgres(t)
	s, payload := newSource(), make([]byte, 1<<20)
	for i := range 100 {
		s.add(handoff.Event{Topic: "orders", Key: "a", ID: fmt.Sprint(i), Payload: payload})
	}
	release := make(chan struct{})
	stop := start(a, s, func(ctx context.Context, tx db.Tx, e handoff.Event) error {
		<-release
		return testapp.Effect(ctx, tx, e.ID)
	}, inbox.Options{Timeout: time.Hour, StopTimeout: time.Hour})
	a.Until("the queue to fill", func() bool {
		return s.taken.Load() >= 16 && a.Count("pg_locks WHERE relation = 'handoff_claims'::regclass") > 0
	})
	var stopping sync.WaitGroup
	stopping.Go(stop)
	a.Until("the lease to be freed", func() bool { return a.Count("handoff_routes WHERE lease_until = 0") == 1 })
	if s.taken.Load() != 16 || s.unacknowledged() != 100 {
		t.Errorf("took %d MiB, and acknowledged %d before a commit", s.taken.Load(), 100-s.unacknowledged())
	}
	close(release)
	stopping.Wait()
	if applied := a.Count("effects"); applied == 0 || applied != int64(100-s.unacknowledged()) {
		t.Errorf("%d applied, %d acknowledged", applied, 100-s.unacknowledged())
	}
}

func TestPausedConsumerTakesNothing(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		s := newSource("a1")
		start(a, s, record, inbox.Options{})
		settled(a, s, 0)
		a.Must(a.Store.SetPaused(a.Context(), name, true))
		s.send("a2")
		a.Until("a2 to be offered", func() bool { return s.taken.Load() == 2 })
		a.WantEffects("a1")
		a.Must(a.Store.SetPaused(a.Context(), name, false))
		settled(a, s, 0)
		a.WantEffects("a1 a2")
	})
}

func TestConsumerDeletesExpiredClaims(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		a.Must(newConsumer(a, record, inbox.Options{Retention: time.Microsecond}).Apply(a.Context(), ev("a1")))
		a.Must(newConsumer(a, record, inbox.Options{}).Apply(a.Context(), ev("b1")))
		start(a, newSource(), record, inbox.Options{})
		a.Until("the claim to expire", func() bool { return a.Count("handoff_claims") == 1 })
	})
}

func TestConsumerKeepsHouseOnlyWhereNoRelayDoes(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		a.Exec(`INSERT INTO handoff_parked (turn, due_at, seq, created_at, size, attempts, route, state, last_error, event_id, topic)
			VALUES (1, 1, 0, 1, 0, 1, '(unrouted)', 'skipped', 'no', 'a1', 'orders')`)
		a.Exec(`INSERT INTO handoff_events (topic) VALUES ('orders')`) // No sample is taken until something changes.
		_, _, err := a.Store.Number(a.Context())
		a.Must(err)
		start(a, newSource(), record, inbox.Options{})
		a.Until("a sample, and the old skipped event to go", func() bool { return a.Count("handoff_parked") == 0 && a.Count("handoff_samples") > 0 })

		a.Must(a.Store.Register(a.Context(), store.NewRoute{Definition: store.Definition{Name: "bus", Kind: store.LogRoute, Topics: "*"}}))
		chore := delivery.Chore{Step: func(context.Context) (bool, error) { return false, errors.New("the chore ran beside a relay's") }}
		_, err = chore.UnlessRelayed(a.Store).Step(a.Context())
		a.Must(err)
	})
}

func TestMistakesAreRefused(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		for name, options := range map[string]inbox.Options{"": {}, "a b": {}, "ok": {Batch: -1}, "fine": {Timeout: -1}} {
			if _, err := inbox.New(a.Box, name, record, options); err == nil {
				a.Errorf("%q with %+v is accepted", name, options)
			}
		}
		a.Must(a.Store.Register(a.Context(), store.NewRoute{Definition: store.Definition{Name: name, Kind: store.LogRoute, Topics: "*"}}))
		if err := newConsumer(a, record, inbox.Options{}).Run(a.Context(), newSource()); err == nil || !strings.Contains(err.Error(), "name is taken") {
			a.Errorf("under a route's name: %v", err)
		}
		a.Exec(`DROP TABLE handoff_schema`)
		if err := newConsumer(a, record, inbox.Options{}).Run(a.Context(), newSource()); !errors.Is(err, handoff.ErrSchema) {
			a.Errorf("without tables: %v", err)
		}
	})
}
