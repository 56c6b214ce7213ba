package handoff_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/testenv"
)

func TestEnqueue(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, d testenv.Database) {
		if d.Pgx != nil {
			testEnqueue(t, d.Pgx)
		} else {
			testEnqueue(t, d.SQL)
		}
	})
}

func testEnqueue[Tx any](t *testing.T, driver db.Driver[Tx]) {
	box := handoff.New(driver)
	inTx := func(t *testing.T, work func(tx Tx)) {
		tx, err := driver.Begin(t.Context(), 0)
		testenv.Require(t, err)
		defer tx.Rollback()
		if work(driver.Native(tx)); !strings.Contains(t.Name(), "missing") {
			testenv.Require(t, tx.Commit(t.Context()))
		}
	}
	keys := func(topic string) (keys []string) {
		testenv.Require(t, driver.Run(t.Context(), db.Statement{
			SQL: `SELECT event_key FROM handoff_events WHERE topic = '` + topic + `' ORDER BY ` + map[bool]string{true: "row_id", false: "seq"}[driver.Dialect() == db.MySQL],
			Row: func(row db.Row) error { keys = append(keys, ""); return row.Scan(&keys[len(keys)-1]) },
		}))
		return keys
	}

	t.Run("missing tables are named with the way out", func(t *testing.T) {
		inTx(t, func(tx Tx) {
			if err := box.Enqueue(t.Context(), tx, handoff.Event{Topic: "t"}); !errors.Is(err, handoff.ErrSchema) || !strings.Contains(err.Error(), "handoff migrate") {
				t.Error(err)
			}
		})
	})
	testenv.Require(t, box.Migrate(t.Context()))

	t.Run("an invalid event stores nothing and leaves the transaction usable", func(t *testing.T) {
		inTx(t, func(tx Tx) {
			for want, bad := range map[string]handoff.Event{
				"topic is empty":      {},
				"key has 256 bytes":   {Topic: "t", Key: strings.Repeat("k", 256)},
				"1048577 bytes":       {Topic: "t", Payload: make([]byte, 1<<20+1)},
				"holds a NUL":         {Topic: "t", Key: "a\x00"},
				"not UTF-8":           {Topic: "t", Type: "\xff"},
				"printable ASCII":     {Topic: "t", ContentType: "a\r\nb: c"},
				"header name":         {Topic: "t", Headers: map[string]string{"a b": ""}},
				"is reserved":         {Topic: "t", Headers: map[string]string{"CE-ID": ""}},
				"given twice":         {Topic: "t", Headers: map[string]string{"a": "", "A": ""}},
				"headers are over":    {Topic: "t", Headers: map[string]string{"a": strings.Repeat("v", 9000)}},
				"delivery time":       {Topic: "t", DeliverAt: time.Now().AddDate(9000, 0, 0)},
				"be encoded as JSON:": handoff.JSON("t", "k", "Type", make(chan int)),
			} {
				err := box.Enqueue(t.Context(), tx, handoff.Event{Topic: "t", Key: "lost"}, bad)
				if !errors.Is(err, handoff.ErrInvalidEvent) || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "event 2 of 2") {
					t.Errorf("got %v, want %q", err, want)
				}
			}
			testenv.Require(t, box.Enqueue(t.Context(), tx))
			testenv.Require(t, box.Enqueue(t.Context(), tx, handoff.Event{Topic: "t", Key: "kept"}))
		})
		if got := keys("t"); len(got) != 1 || got[0] != "kept" {
			t.Errorf("stored %q", got)
		}
	})

	t.Run("many events keep their order across statements", func(t *testing.T) {
		events := make([]handoff.Event, 7000)
		for i := range events {
			events[i] = handoff.Event{Topic: "many", Key: time.Duration(i).String()}
			if i%350 == 0 {
				events[i].Payload = make([]byte, 1<<20)
			}
		}
		inTx(t, func(tx Tx) { testenv.Require(t, box.Enqueue(t.Context(), tx, events...)) })
		got := keys("many")
		for i, e := range events {
			if i >= len(got) || got[i] != e.Key || e.ID != "" {
				t.Fatalf("event %d of %d is out of place, or the caller's was changed", i, len(got))
			}
		}
	})
}
