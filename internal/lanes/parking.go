package lanes

import "time"

// parking is what a table has decided about parked rows and not yet saved.
type parking struct {
	turn      int64             // the last one given out
	changes   map[int64]*Change // by the row's new turn
	died      []Death
	waiting   int  // events behind held lanes
	hungry    bool // whether a held lane has sent all that it had loaded
	nextSave  uint64
	saved     uint64
	lingering map[*lane]struct{} // empty, but the database may still give a stale answer about them
}

// A Death tells of an event that now waits for a person.
type Death struct{ ID, Topic, Error string }

// A Save is what must be written in one transaction with the position.
type Save struct {
	Changes []*Change
	// Unfinished are the events that are neither confirmed nor parked. The position still owes them.
	Unfinished []int64
	// Confirmed counts the events delivered since the last save.
	Confirmed int64
	Died      []Death
	// Loaded are the parked rows in memory, which a load after this save must pass over.
	Loaded map[int64]bool
}

// Unsaved reports whether a save would write anything, whether that includes parked rows,
// and whether sending waits for it.
func (t *Table) Unsaved() (anything, parks, urgent bool) {
	parks = len(t.changes)+t.waiting > 0
	return parks || t.confirmed > 0, parks, t.hungry || parks && (t.log.full() || t.Backlogged())
}

// Backlogged reports whether reading and sending have to wait until a save takes the changes.
func (t *Table) Backlogged() bool { return len(t.changes) >= t.log.limit.Count/4 }

// BeginSave returns what to write. No other save may begin before [Table.EndSave],
// and if this one fails the table must be dropped. Without write it only prepares a load,
// which is allowed while there are no rows to write.
func (t *Table) BeginSave(write bool) Save {
	save := Save{Died: t.died, Loaded: map[int64]bool{}}
	if write {
		save.Confirmed, t.confirmed = t.confirmed, 0
	}
	for _, l := range t.lanes {
		if len(l.behind) > 0 {
			t.parkAll(l.behind)
			l.behind = nil
			t.schedule(l)
		}
		for _, item := range l.queue {
			if item.Turn == 0 {
				save.Unfinished = append(save.Unfinished, item.Seq)
			} else {
				save.Loaded[item.Turn] = true
			}
		}
	}
	for _, change := range t.changes {
		save.Changes = append(save.Changes, change)
	}
	clear(t.changes)
	t.died, t.waiting, t.hungry = nil, 0, false
	t.nextSave++
	return save
}

// EndSave notes that the save has committed.
func (t *Table) EndSave() { t.saved = t.nextSave - 1 }

// Load takes the first parked events of one key, read after the last save and before the next.
// complete says that the key has no others, so that later events may follow them in memory.
func (t *Table) Load(items []*Item, complete bool, now time.Duration) {
	l, _ := t.laneOf(items[0])
	for _, item := range items {
		t.take(item, l, now)
	}
	l.queue = append(l.queue, items...)
	if l.held = !complete; complete {
		t.waiting -= len(l.behind)
		l.queue, l.behind = append(l.queue, l.behind...), nil
	}
	t.schedule(l)
}

// Forget drops the empty lanes about which the database now gives the right answer.
// No answer may be on its way: call it between reads.
func (t *Table) Forget() {
	for l := range t.lingering {
		if l.save > t.saved {
			continue
		}
		delete(t.lingering, l)
		if len(l.queue)+len(l.behind) == 0 {
			delete(t.lanes, l.laneKey)
		}
	}
}

func (t *Table) retire(l *lane) {
	l.queue = nil
	if l.key == "" || !l.held && l.save == 0 {
		delete(t.lanes, l.laneKey)
	} else {
		t.lingering[l] = struct{}{}
	}
}

func (t *Table) touch(l *lane) int64 {
	if l.id == 0 {
		l.id = ID(t.policy.Route, l.topic, l.key)
	}
	l.save = t.nextSave
	return l.id
}

// park returns the change that gives item a row at the end of its key's, or that rewrites the one it has.
func (t *Table) park(item *Item) *Change {
	change := t.changes[item.Turn]
	if change == nil {
		change = &Change{From: item.Turn, Seq: item.Seq, State: Queued, Attempts: item.Attempts}
		if item.Key == "" {
			change.State = Retrying
		}
	}
	if item.Turn == 0 || item.Loose {
		t.turn++
		item.Turn, item.Loose = t.turn, false
	}
	change.Turn, change.Lane = item.Turn, t.touch(item.lane)
	t.changes[item.Turn] = change
	return change
}

func (t *Table) ensureParked(item *Item) {
	if item.Turn == 0 || item.Loose {
		t.park(item)
	}
}

// parkAll parks the items and lets go of them.
func (t *Table) parkAll(items []*Item) {
	for _, item := range items {
		t.ensureParked(item)
		item.release()
	}
	clear(items)
}

// parkLane parks a whole lane and keeps only what is in flight. That is parked too,
// or a restart would find it in the log and put it behind its successors.
func (t *Table) parkLane(l *lane) {
	for _, item := range l.queue[:l.sending] {
		t.ensureParked(item)
	}
	t.parkAll(l.queue[l.sending:])
	l.queue, l.held = l.queue[:l.sending], true
}

// unpark removes the row of a confirmed event.
func (t *Table) unpark(item *Item) {
	l := item.lane
	removal := &Change{Turn: item.Turn, From: item.Turn, Lane: t.touch(l), Remove: true}
	if pending := t.changes[item.Turn]; pending != nil {
		removal.From = pending.From
	}
	if removal.From == 0 {
		delete(t.changes, item.Turn)
	} else {
		t.changes[item.Turn] = removal
	}
	t.hungry = t.hungry || l.held && l.key != "" && len(l.queue) == 0
}

// Patience is how long a slow key or a topic that is down may fill the memory before it is parked.
const Patience = 2 * time.Second

// Shed makes room, where memory is full, by parking slow keys and topics that are down. Call it only while
// the sink could take more. starving says that the log has events of other topics ahead: without any,
// the backlog of an outage is best left where it is. Shed reports whether it parked anything.
func (t *Table) Shed(now time.Duration, starving bool) bool {
	logFull := t.log.full()
	// A load waits for half of its budget.
	parkedFull := 2*t.parked.used.Count > t.parked.limit.Count || 2*t.parked.used.Bytes > t.parked.limit.Bytes
	if !logFull && !parkedFull {
		return false
	}
	shed := false
	for _, l := range t.lanes {
		if len(l.queue) == l.sending {
			continue
		}
		first, last := l.queue[0], l.queue[len(l.queue)-1]
		inLog, inParked := logFull && last.pool == &t.log, parkedFull && first.pool == &t.parked
		if o := t.outages[l.topic]; o != nil {
			if o.unreachable || now-o.since < Patience || !inParked && (!inLog || !starving) {
				continue
			}
			if first.sawOutage && l.sending == 0 {
				t.park(first).State = Retrying // Due anew, so that the next load offers other keys as probes.
			}
		} else if !inLog && !inParked || now-l.queue[l.sending].arrived < Patience || !t.hogs(l) {
			continue
		}
		t.parkLane(l)
		t.schedule(l)
		shed = true
	}
	for _, o := range t.outages {
		o.untried.prune()
		o.tried.prune()
	}
	return shed
}

// hogs reports whether a lane has more than its share of the memory, given how many the sink takes at once.
func (t *Table) hogs(l *lane) bool {
	if l.sending == 0 {
		return false
	}
	waiting := l.queue[l.sending:]
	limit := waiting[0].pool.limit
	share := 4 * min(t.policy.Limits.Sends*t.policy.Limits.Events, 256)
	bytes := 0
	for _, item := range waiting {
		bytes += item.Size
	}
	return len(waiting)*share >= limit.Count || bytes*share >= limit.Bytes
}
