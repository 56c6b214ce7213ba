package handoff_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/handofftest"
	"github.com/handoff/handoff/internal/testapp"
)

func TestEnqueueThatRidesWithTheCommitBehavesAsIfSentAtOnce(t *testing.T) {
	a := testapp.OnPostgres(t)
	ctx, box := t.Context(), handoff.New(a.Pgx)
	enqueue := func(tx pgx.Tx, payload string) {
		buffer := []byte(payload)
		a.Must(box.Enqueue(ctx, tx, handoff.Event{Topic: "t", Payload: buffer}))
		clear(buffer)
	}
	must := func(_ any, err error) { a.Must(err) }
	commit := func(work func(pgx.Tx)) error {
		tx, _, err := a.Store.BeginInbox(ctx, "any", nil)
		a.Must(err)
		defer tx.Rollback()
		work(a.Pgx.Native(tx))
		return tx.Commit(ctx)
	}
	a.Must(commit(func(tx pgx.Tx) {
		enqueue(tx, "1")
		if n := len(handofftest.EnqueuedIn(t, box, tx)); n != 1 {
			t.Errorf("the transaction sees %d events", n)
		}
		enqueue(tx, "2")
		must(tx.Exec(ctx, "SAVEPOINT s"))
		enqueue(tx, "undone")
		must(tx.Exec(ctx, "ROLLBACK TO s"))
		enqueue(tx, "3")
		enqueue(tx, "4")
		enqueue(tx, "\xff")
		if n := a.Number(`SELECT last_value FROM handoff_events_seq`); n != 5 {
			t.Errorf("%d events were sent before the commit, want all 5 but the last", n)
		}
	}))
	a.Must(commit(func(tx pgx.Tx) {
		enqueue(tx, "5")
		nested, err := tx.Begin(ctx)
		a.Must(err)
		enqueue(tx, "undone")
		a.Must(nested.Rollback(ctx))
	}))
	if commit(func(tx pgx.Tx) {
		enqueue(tx, "never sent")
		ended, cancel := context.WithCancel(ctx)
		cancel()
		_, _ = tx.Exec(ended, "SELECT 1")
	}) == nil {
		t.Error("a transaction committed without its event")
	}
	var kept pgx.Tx
	a.Must(commit(func(tx pgx.Tx) { kept = tx }))
	if box.Enqueue(ctx, kept, handoff.Event{Topic: "t"}) == nil {
		t.Error("a transaction that is over took an event")
	}
	wantPayloads(a, "1 2 3 4 \xff 5")
}
