package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/lanes"
)

// InboxClaim is the claim under which a consumer applies an event: that of the business key, or without one
// that of the id. Only an id promises the same content.
func InboxClaim(consumer string, e *event.Event, businessKey string) Claim {
	if businessKey != "" {
		return Claim{ID: hash(nil, "inbox key", consumer, businessKey)}
	}
	return Claim{ID: hash(nil, "inbox", consumer, e.ID), Fingerprint: receivedContent(e)}
}

// receivedContent leaves out what a transport may add or change between deliveries.
func receivedContent(e *event.Event) int64 { return Fingerprint(e.Payload, e.Topic, e.Key) }

// An InboxView is what a consumer needs to know before it applies events.
type InboxView struct {
	Now time.Time
	// Open says that the consumer is stored and not paused.
	Open bool
	// Held are those of the lanes asked about that have parked events.
	Held map[int64]bool
}

// BeginInbox opens a transaction for a consumer's handler, which [Store.CommitLent] ends.
func (s *Store) BeginInbox(ctx context.Context, consumer string, laneIDs []int64) (db.Tx, InboxView, error) {
	var (
		view    = InboxView{Held: map[int64]bool{}}
		now, id int64
	)
	first := []db.Statement{scanning(s.statement(
		`SELECT ?, EXISTS (SELECT 1 FROM handoff_routes WHERE name = ? AND NOT paused)`, s.now, consumer), &now, &view.Open)}
	if len(laneIDs) > 0 {
		first = append(first, s.byIndex(eachRow(s.selectHeld(laneIDs), func() { view.Held[id] = true }, &id))...)
	}
	// Under a stricter level, a claim that another process commits meanwhile would fail the whole batch.
	tx, err := s.beginLent(ctx, sql.LevelReadCommitted, first...)
	view.Now = timeOf(now)
	return tx, view, err
}

// A Parking is a received event that its consumer has not applied.
type Parking struct {
	Event *event.Event
	// Claim is the one that applying it would take.
	Claim Claim
	// State is what the event waits for if it is the first of its key, and Wait how long if that is a retry.
	State    lanes.State
	Wait     time.Duration
	Attempts int
	Error    string
}

// doubted, as the attempts of a queued row, says that the event would be dead if it were the first of its key.
// A person's retry sets the attempts to 0, which tells it apart.
const doubted = -1

var errDoubted = errors.New("when the event came it was malformed, in conflict with an earlier one, or older than the consumer's claims; " +
	"see whether it has been applied, then retry or skip it")

// Doubt marks those of a consumer's loaded events that must not be applied without a person.
func Doubt(items []*lanes.Item) {
	for _, item := range items {
		if item.Attempts == doubted {
			item.Attempts, item.Invalid = 0, cmp.Or(item.Invalid, errDoubted)
		}
	}
}

// Park adds events to a consumer's parked rows, in order, and returns those that it added. It passes over an event
// that has been applied or parked before. Their names and headers must be valid.
func (s *Store) Park(ctx context.Context, consumer string, events []Parking, keep time.Duration) (added []Parking, err error) {
	var (
		exists, turn, id int64
		ids              = make([]ClaimID, len(events))
		laneIDs          = make([]int64, len(events))
		applied          = map[ClaimID]*Claim{}
		held             = map[int64]bool{}
	)
	for i, p := range events {
		ids[i], laneIDs[i] = p.Claim.ID, lanes.ID(consumer, p.Event.Topic, p.Event.Key)
	}
	tx, err := s.begin(ctx, counting(s.nudge(consumer), &exists), scanning(s.statement(`SELECT ?`, lastTurn), &turn),
		s.selectClaims(s.amongClaims(ids), applied), eachRow(s.selectHeld(laneIDs), func() { held[id] = true }, &id))
	if err != nil {
		return nil, err
	}
	defer tx.Rollback()
	if exists == 0 {
		return nil, NoRoute(consumer)
	}
	// Parking takes a claim of its own, so that a redelivery makes no second row and the effect's claim stays free.
	var (
		waiting  []int
		receipts []Claim
	)
	for i, p := range events {
		if done := applied[p.Claim.ID]; done == nil || done.Fingerprint != p.Claim.Fingerprint {
			waiting = append(waiting, i)
			receipts = append(receipts, Claim{ID: hash(nil, "parked", consumer, p.Event.ID, strconv.FormatInt(receivedContent(p.Event), 10))})
		}
	}
	verdicts, err := s.TakeClaims(ctx, tx, receipts, keep)
	if err != nil {
		return nil, err
	}
	var statements []db.Statement
	for n, i := range waiting {
		if verdicts[n] != Won {
			continue
		}
		p, lane := events[i], laneIDs[i]
		if lane != 0 && held[lane] {
			if p.State == lanes.Dead {
				p.Attempts = doubted
			}
			p.State = lanes.Queued
		}
		held[lane] = true
		turn++
		added, statements = append(added, p), append(statements, s.insertParked(consumer, turn, lane, p))
	}
	if len(added) == 0 {
		return nil, nil
	}
	if err := tx.Commit(ctx, append(statements, s.promote(consumer, laneIDs))...); err != nil {
		return nil, fmt.Errorf("parking: %w", err)
	}
	return added, nil
}

func (s *Store) insertParked(consumer string, turn, lane int64, p Parking) db.Statement {
	var laneValue, dueAt, createdAt any = nil, nil, s.now
	if lane != 0 {
		laneValue = lane
	}
	if p.State != lanes.Queued {
		dueAt = splice(`? + ?`, s.now, p.Wait.Microseconds())
	}
	if !p.Event.Time.IsZero() {
		createdAt = p.Event.Time.UnixMicro()
	}
	return s.statement(`INSERT INTO handoff_parked (error_group, `+parkedColumns+`) VALUES (`+placeholderList(20)+`)`,
		append([]any{errorGroup(p.Error), consumer, turn, laneValue, string(p.State), dueAt, int64(p.Attempts), p.Error, p.Event.Seq, createdAt,
			int64(len(p.Event.Payload))}, contentOf(p.Event)...)...)
}

// selectHeld yields those of the lanes that have parked events.
func (s *Store) selectHeld(laneIDs []int64) db.Statement {
	return s.statement(`SELECT v.lane FROM ? WHERE (SELECT q.turn FROM `+s.ofLane+` LIMIT 1) IS NOT NULL`, s.laneTable(laneIDs))
}
