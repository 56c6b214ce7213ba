// Package lanes decides which of a route's events may be sent, and which are parked.
// It has no clock, goroutine or SQL: the route's loop passes in the time and does the I/O.
//
// A lane is the events of one topic and key that are in memory; a keyless event has a lane of its own.
// A lane is held while the parked table has events of its key that the lane lacks. Later events then go
// behind those. The table in the database is the truth, and a lane overrides it only while that may be stale.
package lanes

import (
	"errors"
	"time"

	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

// A Policy is the settings of a route.
type Policy struct {
	Route       string
	Limits      transport.Limits // none is zero
	MaxAttempts int
	Backoff     retry.Backoff
	// Log and Parked bound the events in memory by where they came from, so that neither starves the other.
	Log, Parked Budget
}

// A Budget is an amount of events.
type Budget struct{ Count, Bytes int }

type pool struct{ used, limit Budget }

func (p *pool) room() Budget {
	return Budget{p.limit.Count - p.used.Count, p.limit.Bytes - p.used.Bytes}
}

func (p *pool) full() bool { return p.used.Count >= p.limit.Count || p.used.Bytes >= p.limit.Bytes }

type laneKey struct {
	topic, key string
	keyless    *Item
}

type lane struct {
	laneKey
	id       int64   // ID of the key, worked out on first need
	queue    []*Item // may be sent, in order; the first few are in flight
	behind   []*Item // came while the lane was held; parked by the next save
	sending  int     // events in flight
	awaited  int     // of those, the ones not yet reported
	sentAt   uint64  // the table's tick at that time
	retrying bool    // whether they count against the share of retries
	held     bool
	listed   bool   // whether it is in a queue of lanes
	save     uint64 // the save that carries its latest change
}

// A Table is the lanes of one route.
type Table struct {
	policy      Policy
	lanes       map[laneKey]*lane
	fresh       fifo // lanes that are ready
	retries     fifo // the same, with a first event that has failed before
	retrying    int  // lanes in flight from retries
	outages     map[string]*outage
	tick        uint64 // orders sends and outages
	log, parked pool
	confirmed   int64

	parking
}

// New returns an empty table. lastTurn is at least the turn of every parked row.
func New(policy Policy, lastTurn int64) *Table {
	return &Table{
		policy: policy, lanes: map[laneKey]*lane{}, outages: map[string]*outage{},
		log: pool{limit: policy.Log}, parked: pool{limit: policy.Parked},
		parking: parking{turn: lastTurn, changes: map[int64]*Change{}, lingering: map[*lane]struct{}{}, nextSave: 1},
	}
}

// Room returns how much more may be read from the log and loaded from the parked table. It can be negative.
func (t *Table) Room() (log, parked Budget) { return t.log.room(), t.parked.room() }

// MayReadOn reports whether the next read may begin before a page of that size is admitted.
// Room must be left, and nothing may wait for a save or for [Table.Forget], which needs a moment between reads.
func (t *Table) MayReadOn(page Budget) bool {
	room := t.log.room()
	return room.Count > page.Count && room.Bytes > page.Bytes && len(t.lingering) == 0 && !t.Backlogged()
}

// Admit takes the next event of the log, or a delayed one that has come due. held says whether the parked
// table had rows of its key at some moment since the last [Table.Forget].
func (t *Table) Admit(item *Item, held bool, now time.Duration) {
	if item.Turn == 0 && !item.DeliverAt.IsZero() {
		t.turn++
		t.changes[t.turn] = &Change{Turn: t.turn, Seq: item.Seq, State: Delayed, Until: item.DeliverAt}
		return
	}
	l, isNew := t.laneOf(item)
	if isNew {
		l.held = held
	}
	t.take(item, l, now)
	if l.held {
		l.behind = append(l.behind, item)
		t.waiting++
		return
	}
	l.queue = append(l.queue, item)
	t.schedule(l)
}

func (t *Table) laneOf(item *Item) (l *lane, isNew bool) {
	key := laneKey{topic: item.Topic, key: item.Key}
	if item.Key == "" {
		key.keyless = item
	}
	if l = t.lanes[key]; l == nil {
		l, isNew = &lane{laneKey: key}, true
		t.lanes[key] = l
	}
	return l, isNew
}

func (t *Table) take(item *Item, l *lane, now time.Duration) {
	item.lane, item.arrived, item.pool = l, now, &t.log
	if item.Turn != 0 {
		item.pool = &t.parked
	}
	item.pool.used.Count++
	item.pool.used.Bytes += item.Size
}

func (item *Item) release() {
	item.pool.used.Count--
	item.pool.used.Bytes -= item.Size
}

// schedule puts a lane where it belongs after its queue has changed.
func (t *Table) schedule(l *lane) {
	switch {
	case l.sending > 0:
	case len(l.queue) == 0:
		t.retire(l)
	case l.listed:
	case l.queue[0].Attempts > 0:
		t.retries.push(l)
	default:
		t.fresh.push(l)
	}
}

// Next returns the next batch to send, or nothing. Each of its items must be passed to [Table.Report].
func (t *Table) Next(now time.Duration) []*Item {
	limits := t.policy.Limits
	var batch []*Item
	for len(batch) < limits.Events {
		l := t.nextLane(now)
		if l == nil {
			break
		}
		if invalid := l.queue[0].Invalid; invalid != nil {
			t.fail(l, invalid, retry.Rejected, 0)
			t.schedule(l)
			continue
		}
		most := min(limits.PerKey, limits.Events-len(batch), len(l.queue))
		if l.retrying = l.queue[0].Attempts > 0; l.retrying {
			t.retrying++
			most = 1
		}
		for l.sending < most && l.queue[l.sending].Invalid == nil {
			l.sending++
		}
		t.tick++
		l.awaited, l.sentAt = l.sending, t.tick
		if batch == nil {
			batch = make([]*Item, 0, min(limits.Events, t.log.used.Count+t.parked.used.Count, (t.fresh.len()+1)*limits.PerKey))
		}
		batch = append(batch, l.queue[:l.sending]...)
	}
	return batch
}

func (t *Table) nextLane(now time.Duration) *lane {
	for {
		// Retries get half of the sink at most: events that hang until their timeout must not take all of it.
		var l *lane
		if t.retrying < max(1, t.policy.Limits.Sends*t.policy.Limits.Events/2) {
			l = t.retries.pop()
		}
		if l == nil {
			l = t.fresh.pop()
		}
		if l == nil {
			return t.nextProbe(now)
		}
		o := t.outages[l.topic]
		if o == nil || l.queue[0].Invalid != nil {
			return l
		}
		o.wait(l)
	}
}

// ErrNotSent reports an event whose send was called off. It spends no attempt.
var ErrNotSent = errors.New("the send was called off")

// Report takes the outcome of an item that [Table.Next] returned.
func (t *Table) Report(item *Item, err error, now time.Duration) {
	l := item.lane
	item.result = err
	if l.awaited--; l.awaited > 0 {
		return
	}
	sent := l.sending
	l.sending = 0
	if l.retrying {
		t.retrying--
	}
	for ; sent > 0 && l.queue[0].result == nil; sent-- {
		t.confirm(l)
	}
	if sent > 0 && !errors.Is(l.queue[0].result, ErrNotSent) {
		// Whatever followed the first failure was not stored, and is sent again at no cost.
		first := l.queue[0]
		outcome, delay := retry.Classify(first.result)
		switch {
		// A parked event would begin its topic's outage anew each time that it is loaded.
		case outcome == retry.Outage && (first.suspect || first.Turn != 0) && errors.Is(first.result, retry.ErrPartlyDown):
			t.noteFailure(l, now)
			t.sitOut(l)
		case outcome == retry.Outage && (!first.suspect || errors.Is(first.result, retry.ErrUnreachable)):
			t.noteOutage(l, now)
		default:
			t.noteFailure(l, now)
			t.fail(l, first.result, outcome, delay)
		}
	}
	t.schedule(l)
}

func (t *Table) confirm(l *lane) {
	item := l.queue[0]
	l.queue[0] = nil
	l.queue = l.queue[1:]
	item.release()
	t.confirmed++
	if item.Turn != 0 {
		t.unpark(item)
	}
	if len(t.outages) > 0 {
		t.noteSuccess(l)
	}
}

// maxRetryAfter bounds the delay that a destination or handler may ask for.
const maxRetryAfter = 24 * time.Hour

// AfterFailure returns what becomes of an event that has now failed that many times, and how long it waits.
func (p Policy) AfterFailure(attempts int, outcome retry.Outcome, asked time.Duration) (State, time.Duration) {
	if outcome == retry.Rejected || attempts >= p.MaxAttempts {
		return Dead, 0
	}
	return Retrying, max(p.Backoff.Delay(attempts), min(asked, maxRetryAfter))
}

// fail parks the lane, whose first event has failed.
func (t *Table) fail(l *lane, err error, outcome retry.Outcome, delay time.Duration) {
	first := l.queue[0]
	first.Attempts++
	change := t.park(first)
	change.Attempts, change.Error = first.Attempts, ErrorText(err)
	if change.State, change.Wait = t.policy.AfterFailure(first.Attempts, outcome, delay); change.State == Dead {
		t.died = append(t.died, Death{first.ID, first.Topic, change.Error})
	}
	t.parkLane(l)
}

// A fifo is a queue of lanes. It passes over those that were emptied while they waited.
type fifo struct{ lanes []*lane }

func (f *fifo) len() int { return len(f.lanes) }

func (f *fifo) push(l *lane) {
	l.listed = true
	f.lanes = append(f.lanes, l)
}

func (f *fifo) pop() *lane {
	for len(f.lanes) > 0 {
		l := f.lanes[0]
		f.lanes[0] = nil
		f.lanes = f.lanes[1:]
		if l.listed = false; len(l.queue) > 0 {
			return l
		}
	}
	return nil
}
