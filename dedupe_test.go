package handoff_test

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/handofftest"
	"github.com/handoff/handoff/internal/testapp"
)

func deduped(key, payload string) handoff.Event {
	return handoff.Event{Topic: "orders", DedupeKey: key, Payload: []byte(payload)}
}

func wantPayloads(a *testapp.App, want string) {
	a.Helper()
	var payloads []string
	for _, e := range handofftest.Enqueued(a, a.Box) {
		payloads = append(payloads, string(e.Payload))
	}
	if got := strings.Join(payloads, " "); got != want {
		a.Fatalf("enqueued %q, want %q", got, want)
	}
}

func TestDedupeKeyAddsNothingTwiceAndBreaksNoTransaction(t *testing.T) {
	testapp.OnEachDriver(t, func(a *testapp.App) {
		ctx := a.Context()
		tx := a.Begin()
		a.Must(a.Box.Enqueue(ctx, tx, deduped("k", "undone")))
		tx.Rollback()

		tx = a.Begin()
		a.Must(a.Box.Enqueue(ctx, tx, deduped("k", "1"), deduped("", "2"), deduped("k", "1")))
		a.Must(tx.Commit(ctx))

		tx = a.Begin()
		elsewhere := handoff.Event{Topic: "payments", DedupeKey: "k", Payload: []byte("6")}
		a.Must(a.Box.Enqueue(ctx, tx, deduped("k", "1"), deduped("K", "3"), deduped("k ", "4"), deduped("k\x00", "5"), elsewhere))
		for _, change := range []func(*handoff.Event){
			func(e *handoff.Event) { e.Payload = nil },
			func(e *handoff.Event) { e.Key = "x" },
			func(e *handoff.Event) { e.Type = "x" },
			func(e *handoff.Event) { e.ID = "x" },
			func(e *handoff.Event) { e.Headers = map[string]string{"x": ""} },
			func(e *handoff.Event) { e.DeliverAt = time.Now() },
		} {
			other := deduped("k", "1")
			change(&other)
			err := a.Box.Enqueue(ctx, tx, deduped("new", "lost"), deduped("", "lost"), other)
			if conflict, ok := errors.AsType[*handoff.ConflictError](err); !ok || conflict.DedupeKey != "k" || conflict.Topic != "orders" {
				a.Fatalf("%+v: got %v, want a conflict", other, err)
			}
		}
		a.Must(a.Box.Enqueue(ctx, tx, deduped("new", "7")))
		a.Must(testapp.Effect(ctx, tx, "after"))
		a.Must(tx.Commit(ctx))
		a.WantEffects("after")
		wantPayloads(a, "1 2 3 4 5 6 7")
	})
}

func TestRacingDedupeKeysAddEachEventOnce(t *testing.T) {
	testapp.OnEachDriver(t, func(a *testapp.App) {
		var racers sync.WaitGroup
		for i := range 12 {
			racers.Go(func() {
				keys := []string{"a", "b"}
				tx, err := a.Pool.Begin(a.Context(), 0)
				if err == nil {
					defer tx.Rollback()
					err = a.Box.Enqueue(a.Context(), tx, deduped(keys[i%2], "x"), deduped(keys[1-i%2], "x"))
				}
				// InnoDB deadlocks those who wait for a row that is then rolled back.
				if err == nil && (i%3 > 0 || a.Dialect == db.MySQL) {
					err = tx.Commit(a.Context())
				}
				if err != nil {
					a.Error(err)
				}
			})
		}
		racers.Wait()
		wantPayloads(a, "x x")
	})
}

func TestDedupeKeyUnderStricterIsolation(t *testing.T) {
	a := testapp.OnPostgres(t)
	ctx := a.Context()
	for _, level := range []sql.IsolationLevel{sql.LevelRepeatableRead, sql.LevelSerializable} {
		begin := func() db.Tx {
			tx, err := a.Pool.Begin(ctx, level, db.Statement{SQL: "SELECT 1"})
			a.Must(err)
			a.Cleanup(tx.Rollback)
			return tx
		}
		e := deduped(level.String(), "x")
		first, overlapping := begin(), begin()
		a.Must(a.Box.Enqueue(ctx, first, e))
		a.Must(first.Commit(ctx))
		if err := a.Box.Enqueue(ctx, overlapping, e); err == nil || !strings.Contains(err.Error(), "40001") {
			a.Fatalf("a snapshot that cannot see the claim got %v, want a serialization failure", err)
		}
		again := begin()
		a.Must(a.Box.Enqueue(ctx, again, e))
		if _, ok := errors.AsType[*handoff.ConflictError](a.Box.Enqueue(ctx, again, deduped(level.String(), "y"))); !ok {
			a.Error("no conflict")
		}
		a.Must(again.Commit(ctx))
	}
	wantPayloads(a, "x x")
}

// The test would wait for a lock, and end with the context.
func TestOpenTransactionWithDedupeKeysHoldsUpNoOtherKeyAndNoExpiry(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		if a.Dialect == db.SQLite {
			return // It has one writer.
		}
		ctx, cancel := context.WithTimeout(a.Context(), time.Minute)
		defer cancel()
		enqueue := func(first, end int) db.Tx {
			var events []handoff.Event
			for key := first; key < end; key++ {
				events = append(events, deduped(strconv.Itoa(key), "x"))
			}
			tx, err := a.Pool.Begin(ctx, sql.LevelDefault)
			a.Must(err)
			a.Cleanup(tx.Rollback)
			a.Must(a.Box.Enqueue(ctx, tx, events...))
			return tx
		}
		a.Must(enqueue(0, 100).Commit(ctx))
		a.Exec(`UPDATE handoff_claims SET expires_at = 1`)
		open := enqueue(99, 150) // One repeat, and enough keys to tempt the planner to scan the table.
		a.Must(enqueue(200, 201).Commit(ctx))
		_, err := a.Store.ExpireClaims(ctx)
		if a.Must(err); a.Count("handoff_claims") > 2 {
			a.Errorf("%d claims are left, want the new one and at most the repeated one", a.Count("handoff_claims"))
		}
		a.Must(open.Commit(ctx))
	})
}
