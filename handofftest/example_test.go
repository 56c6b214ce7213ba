package handofftest_test

import (
	"log"
	"path/filepath"
	"testing"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/sqldb"
	"github.com/handoff/handoff/db/sqlite"
	"github.com/handoff/handoff/handofftest"
	"github.com/handoff/handoff/transport"
)

func Example() {
	// In your own tests this is func TestOrderIsAnnounced(t *testing.T).
	_ = func(t *testing.T) {
		pool, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "test.db"))
		check(err)
		defer func() { check(pool.Close()) }()
		box := handoff.New(sqldb.New(pool, db.SQLite))
		check(box.Migrate(t.Context()))

		tx, err := pool.BeginTx(t.Context(), nil)
		check(err)
		check(box.Enqueue(t.Context(), tx, handoff.JSON("orders", "42", "OrderCreated", "tea")))
		check(tx.Commit())

		handofftest.RequireEnqueued(t, box, handoff.Event{Topic: "orders", Type: "OrderCreated"})
		// For a consumer under test, the sink is transport.Func(consumer.Apply).
		if delivered := handofftest.NewCourier(t, box, transport.Discard).Deliver(); len(delivered) != 1 {
			t.Errorf("delivered %d events, want 1", len(delivered))
		}
	}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
