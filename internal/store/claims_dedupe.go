package store

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/event"
)

// Dedupe claims the events' dedupe keys in the caller's transaction, and returns the events that are not duplicates.
// If one is a conflict it returns that alone, and leaves no claim behind.
func (s *Store) Dedupe(ctx context.Context, tx db.Conn, events []event.Event, keep time.Duration) (fresh []event.Event, conflict *event.Event, err error) {
	var claims []Claim
	for i := range events {
		if e := &events[i]; e.DedupeKey != "" {
			claims = append(claims, Claim{ID: hash(nil, "dedupe", e.Topic, e.DedupeKey), Fingerprint: enqueuedContent(e)})
		}
	}
	if len(claims) == 0 {
		return events, nil, nil
	}
	verdicts, err := s.TakeClaims(ctx, tx, claims, keep)
	if err != nil {
		return nil, nil, err
	}
	var undo []db.Statement
	for i, e := range events {
		verdict := Won
		if e.DedupeKey != "" {
			if verdict = verdicts[0]; verdict == Won {
				undo = append(undo, s.statement(`DELETE FROM handoff_claims WHERE ?`, claims[0].ID.test()))
			}
			claims, verdicts = claims[1:], verdicts[1:]
		}
		if verdict == Won {
			fresh = append(fresh, e)
		} else if verdict == Conflict && conflict == nil {
			conflict = &events[i]
		}
	}
	if conflict == nil {
		return fresh, nil, nil
	}
	// A delete and no savepoint, which would cost every caller a subtransaction.
	if len(undo) > 0 {
		if err := tx.Run(ctx, s.byIndex(undo...)...); err != nil {
			return nil, nil, err
		}
	}
	return nil, conflict, nil
}

// enqueuedContent is the fingerprint of all that the sender chose. The cause differs between honest repeats.
func enqueuedContent(e *event.Event) int64 {
	parts := []string{e.ID, e.Key, e.Type, e.ContentType, strconv.FormatInt(e.DeliverAt.UnixMicro(), 10)}
	for _, name := range slices.Sorted(maps.Keys(e.Headers)) {
		parts = append(parts, name, e.Headers[name])
	}
	return Fingerprint(e.Payload, parts...)
}
