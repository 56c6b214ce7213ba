package inbox

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/retry"
)

// patience is how long one call may keep the rest of its batch waiting. The event is then parked, at no cost in
// attempts, and gets its full time there. It is longer than PostgreSQL takes to report a deadlock.
const patience = 2 * time.Second

// A batch applies messages in one transaction, and in smaller ones if that fails. It sets no savepoints,
// which would cost every event a round trip and a subtransaction for the sake of the few that fail.
type batch struct {
	*runner
	pace
	// done counts the messages, from the first, whose Done has been called.
	done int
	// applied counts the events that the last try has committed.
	applied int
}

// settle applies or parks each message, in order. An error is the database's.
func (b *batch) settle(ctx context.Context, messages []*message) error {
	if len(messages) == 0 {
		return nil
	}
	at, err := b.try(ctx, messages)
	if err != nil {
		return err
	}
	if at < len(messages) {
		// Halving the rest keeps a batch full of failures from claiming all of it again for each.
		half := (at + len(messages) + 1) / 2
		for _, part := range [][]*message{messages[:at], messages[at:half], messages[half:]} {
			if err := b.settle(ctx, part); err != nil {
				return err
			}
		}
		return nil
	}
	parked, err := b.park(ctx, messages)
	b.observe(Applied, b.applied)
	if err != nil {
		return err
	}
	b.observeRest(len(messages)-b.applied, parked)
	for _, m := range messages {
		m.Done(nil)
	}
	b.done += len(messages)
	return nil
}

// try commits the messages that are not to be parked, and returns len(messages). Or it commits nothing, and returns
// where to split them: it has then marked the message there for parking, or that is not the first.
func (b *batch) try(ctx context.Context, messages []*message) (at int, err error) {
	ctx, cancel := context.WithTimeout(ctx, b.options.Timeout+databaseTimeout)
	defer cancel()
	b.applied = 0
	var laneIDs []int64
	for i, m := range messages {
		if m.laneID != 0 && (i == 0 || m.laneID != messages[i-1].laneID) {
			laneIDs = append(laneIDs, m.laneID)
		}
	}
	tx, view, err := b.store.BeginInbox(ctx, b.name, laneIDs)
	if err != nil {
		return 0, err
	}
	defer tx.Rollback()
	if !view.Open {
		return 0, errClosed
	}
	free, claims := b.sift(messages, view)
	verdicts, err := b.store.TakeClaims(ctx, tx, claims, b.options.Retention)
	if err != nil {
		return 0, err
	}
	var called []int
	began := time.Now()
	for n, i := range free {
		switch verdicts[n] {
		case store.Conflict:
			b.fail(messages[i], retry.Reject(errConflict))
			return i, nil
		case store.Won:
			if len(called) > 0 && time.Since(began) > patience {
				return i, nil // The handlers have become slow.
			}
			if ok, err := b.handle(ctx, tx, messages[i], len(messages) > 1, len(called) == 0); !ok {
				return i, err
			}
			called = append(called, i)
		}
	}
	if len(called) == 0 {
		return len(messages), nil
	}
	// It fails for a deferred constraint, or for an error that a handler kept to itself.
	switch err := b.store.CommitLent(ctx, tx); {
	case err == nil:
		b.applied = len(called)
		return len(messages), nil
	case ctx.Err() != nil:
		return 0, err
	case len(called) == 1:
		b.fail(messages[called[0]], fmt.Errorf("committing: %w", err))
	}
	return called[len(called)/2], nil
}

// sift returns the messages that may be applied now, with their claims, and marks the others for parking.
func (b *batch) sift(messages []*message, view store.InboxView) (free []int, claims []store.Claim) {
	for i, m := range messages {
		switch {
		case m.parking != nil:
		case b.tooOld(&m.Event, view.Now):
			b.fail(m, retry.Reject(errTooOld)) // Parking passes over it if it still has its claim.
		case view.Held[m.laneID]:
			m.postpone()
		default:
			free, claims = append(free, i), append(claims, m.claim)
			continue
		}
		view.Held[m.laneID] = m.laneID != 0
	}
	return free, claims
}

// handle calls the handler, and marks the message for parking if a failure is its own.
// shared says that others wait for it, and first that no handler has worked in tx before.
func (b *batch) handle(ctx context.Context, tx db.Tx, m *message, shared, first bool) (ok bool, err error) {
	timeout := b.options.Timeout
	if shared {
		timeout = min(timeout, patience)
	}
	attempt, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	began := time.Now()
	err = b.call(attempt, tx, &m.Event)
	b.calls, b.took = b.calls+1, b.took+time.Since(began)
	if err == nil {
		return true, nil
	}
	deadlock := isDeadlock(err)
	b.deadlocked = b.deadlocked || deadlock
	switch outcome, asked := retry.Classify(err); {
	case errors.Is(ctx.Err(), context.Canceled):
		return false, ctx.Err()
	case attempt.Err() != nil && timeout == b.options.Timeout:
		b.fail(m, fmt.Errorf("the handler did not finish within %s: %w", timeout, err))
	case attempt.Err() != nil, deadlock && first:
		m.postpone()
	case first, outcome != retry.Failed, asked > 0:
		b.fail(m, err)
	}
	// Any other failure may be the doing of an earlier handler in tx, so the event gets a fresh transaction.
	return false, nil
}

// isDeadlock goes by the text, which every driver has and which outlives wrapping with %v.
func isDeadlock(err error) bool {
	text := strings.ToLower(err.Error())
	return strings.Contains(text, "deadlock") || strings.Contains(text, "40p01")
}

// park returns the events that it has added, which leaves out those that are applied or parked already.
func (b *batch) park(ctx context.Context, messages []*message) ([]store.Parking, error) {
	var events []store.Parking
	for _, m := range messages {
		if m.parking != nil {
			events = append(events, *m.parking)
		}
	}
	if len(events) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	added, err := b.store.Park(ctx, b.name, events, b.options.Retention)
	for _, p := range added {
		if p.State == lanes.Dead {
			b.options.Logger.Error(`event is dead and holds its key; see "handoff dead list"`, "id", p.Event.ID, "topic", p.Event.Topic, "error", p.Error)
		}
	}
	select {
	case b.parked <- struct{}{}:
	default:
	}
	return added, err
}
