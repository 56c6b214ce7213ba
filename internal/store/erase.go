package store

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/pause"
)

// ErasedType is the content type of an event whose payload and headers were erased. No route sends such an event.
const ErasedType = "application/vnd.handoff.erased"

// isErased tests a row of the log or of the parked events. An event that merely has the type is not dropped.
var isErased = raw(`(coalesce(content_type, '') = '` + ErasedType + `' AND ` + payloadSize + ` = 0)`)

func (c *content) erased(size int64) bool { return size == 0 && string(c.contentType) == ErasedType }

const setErased = `content_type = '` + ErasedType + `', headers = NULL, payload = NULL, payload_bytes = NULL`

// An eraser carries out a plan. Each step can be done again, so a new plan finishes the work of one that was cut off.
type eraser struct {
	*Store
	plan    *ErasePlan
	auditor *auditor
	fences  map[string]int64 // of the routes whose owners were fenced off
}

// Erase blanks what the plan found, in small transactions, and gives up those of its events that are undelivered.
// When it returns, no relay has any of them in memory.
func (s *Store) Erase(ctx context.Context, plan *ErasePlan) error {
	detail := fmt.Sprintf("key %q", plan.Key)
	if plan.Topic != "" {
		detail += fmt.Sprintf(", topic %q", plan.Topic)
	}
	for _, route := range slices.Sorted(maps.Keys(plan.Undelivered)) {
		detail += fmt.Sprintf("; gave up %d on %s", plan.Undelivered[route], route)
	}
	e := &eraser{Store: s, plan: plan, auditor: s.audit(ctx, "erase", "", detail), fences: map[string]int64{}}
	// Once the log is blank and its readers are fenced off, no new copy can have a payload, and no new error is about one.
	for _, step := range []func(context.Context) error{e.log, e.fenceReaders, e.parked, e.failures, e.responses, e.awaitOwners} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	if e.auditor.begun {
		return nil
	}
	return s.write(ctx, e.auditor.record(0)) // That nothing was found is worth a record too.
}

// rest follows a transaction of many, and leaves as much time as that took to others, who on SQLite need the same lock.
func rest(ctx context.Context, began time.Time) error { return pause.For(ctx, time.Since(began)) }

// step is one of those transactions.
func (e *eraser) step(ctx context.Context, statements ...db.Statement) error {
	began := time.Now()
	if err := e.write(ctx, statements...); err != nil {
		return err
	}
	return rest(ctx, began)
}

func (e *eraser) log(ctx context.Context) error {
	var seqs []int64
	for _, logged := range e.plan.logged {
		if !logged.erased {
			seqs = append(seqs, logged.seq)
		}
	}
	for seqs := range slices.Chunk(seqs, eraseRows) {
		var changed int64
		began := time.Now()
		// Under retention's lock, since that copies the events that no route takes.
		tx, err := e.begin(ctx, db.Statement{SQL: lockLogSQL}, counting(e.statement(`UPDATE `+e.events+` SET `+setErased+` WHERE ? AND ? AND NOT ?`,
			in(e.dialect, "seq", seqs), e.ofKey(e.plan), isErased), &changed))
		if err != nil {
			return err
		}
		if err := tx.Commit(ctx, e.auditor.record(changed)); err != nil {
			return err
		}
		if err := rest(ctx, began); err != nil {
			return err
		}
	}
	return nil
}

// fenceReaders looks at the positions anew, since a route may have been created or moved after the plan.
func (e *eraser) fenceReaders(ctx context.Context) error {
	readers, err := e.logReaders(ctx)
	if err != nil {
		return err
	}
	for _, reader := range readers {
		if slices.ContainsFunc(e.plan.logged, func(logged loggedEvent) bool { return reader.owes(logged.seq) }) {
			if err := e.write(ctx, e.fence(reader.Name)...); err != nil {
				return err
			}
		}
	}
	return nil
}

// fence makes a route's owner start over from what is stored. The route's trouble goes too, since it may quote an answer to the event.
func (e *eraser) fence(route string) []db.Statement {
	var fence int64
	return []db.Statement{
		e.statement(`UPDATE handoff_routes SET fence = fence + 1, trouble = '' WHERE name = ?`, route),
		eachRow(e.statement(`SELECT fence FROM handoff_routes WHERE name = ?`, route), func() { e.fences[route] = fence }, &fence),
	}
}

type parkedCopy struct {
	turn, lane int64
	id, state  string
}

// parked searches without a lock, and again until nothing is left, since a row's turn can change before it is locked.
func (e *eraser) parked(ctx context.Context) error {
	for {
		var (
			byRoute = map[string][]parkedCopy{}
			route   string
			c       parkedCopy
		)
		if err := e.pool.Run(ctx, eachRow(e.statement(`SELECT route, turn, coalesce(lane, 0), event_id, state FROM handoff_parked
			WHERE ? AND ? ORDER BY turn DESC`, e.ofKey(e.plan), unerased), func() {
			if e.plan.ids[c.id] {
				byRoute[route] = append(byRoute[route], c)
			}
		}, &route, &c.turn, &c.lane, &c.id, &c.state)); err != nil || len(byRoute) == 0 {
			return err
		}
		// A key's first row goes last, so that none of the others is released on the way.
		for route, copies := range byRoute {
			for copies := range slices.Chunk(copies, eraseRows) {
				if err := e.copies(ctx, route, copies); err != nil {
					return err
				}
			}
		}
	}
}

func (e *eraser) copies(ctx context.Context, route string, copies []parkedCopy) error {
	var (
		turns    []int64
		ids      []string
		held     = map[int64]bool{}
		unlogged int64
		changes  = []db.Statement{e.nudge(route)}
	)
	for _, c := range copies {
		turns, ids, held[c.lane] = append(turns, c.turn), append(ids, c.id), true
		if e.plan.unlogged[c.id] {
			delete(e.plan.unlogged, c.id)
			unlogged++
		}
	}
	switch {
	case route == Unrouted:
		changes = []db.Statement{{SQL: lockLogSQL}}
	case slices.ContainsFunc(copies, func(c parkedCopy) bool { return lanes.State(c.state) != lanes.Skipped }):
		changes = e.fence(route)
	}
	// due_at is set before state, because MySQL lets an assignment see the earlier ones. A turn can be given out again, hence the ids.
	changes = append(changes, e.statement(`UPDATE handoff_parked SET due_at = CASE WHEN state = 'skipped' THEN due_at ELSE ? END,
			state = 'skipped', lane = NULL, size = 0, error_group = 0, last_error = ?, `+setErased+` WHERE ? AND route = ? AND ? AND ?`,
		e.now, erasedError, in(e.dialect, "turn", turns), route, in(e.dialect, "event_id", ids), e.ofKey(e.plan)))
	if delete(held, 0); len(held) > 0 {
		changes = append(changes, e.promote(route, slices.Collect(maps.Keys(held))))
	}
	return e.step(ctx, append(changes, e.auditor.record(unlogged))...)
}

func (e *eraser) failures(ctx context.Context) error {
	var (
		ids []string
		id  string
	)
	if err := e.pool.Run(ctx, eachRow(e.statement(`SELECT DISTINCT event_id FROM handoff_failures WHERE ? AND last_error <> ?`,
		e.ofKey(e.plan), erasedError), func() { ids = append(ids, id) }, &id)); err != nil {
		return err
	}
	for ids := range slices.Chunk(ids, eraseRows) {
		if err := e.step(ctx, e.statement(`UPDATE handoff_failures SET last_error = ? WHERE ? AND ?`,
			erasedError, in(e.dialect, "event_id", ids), e.ofKey(e.plan)), e.auditor.record(0)); err != nil {
			return err
		}
	}
	return nil
}

func (e *eraser) responses(ctx context.Context) error {
	return e.eachResponses(ctx, e.plan, func(blanked []*Claim) error {
		var updates []db.Statement
		for _, c := range blanked {
			// A claim that has expired meanwhile may have been taken anew.
			updates = append(updates, e.statement(`UPDATE handoff_claims SET result = ? WHERE ? AND created_at = ?`,
				c.Result, c.ID.test(), c.CreatedAt.UnixMicro()))
		}
		return e.step(ctx, append(updates, e.auditor.record(0))...)
	})
}

// awaitOwners waits until each lease that was fenced off has been freed or taken anew, or has run out.
func (e *eraser) awaitOwners(ctx context.Context) error {
	for route, fence := range e.fences {
		for {
			var held int64
			if err := e.pool.Run(ctx, scanning(e.statement(`SELECT count(*) FROM handoff_routes WHERE name = ? AND fence = ? AND lease_until > ?`,
				route, fence, e.now), &held)); err != nil {
				return err
			}
			if held == 0 {
				break
			}
			if err := pause.For(ctx, 50*time.Millisecond); err != nil {
				return fmt.Errorf("waiting for the relay of route %q to drop the events from its memory: %w", route, err)
			}
		}
	}
	return nil
}
