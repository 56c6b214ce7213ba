package lanes

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/handoff/handoff/retry"
)

// An outage holds back one topic. Its lanes take turns as the probe, so that one poison event cannot pass
// for an outage, and the first probe that is confirmed ends it.
type outage struct {
	since       time.Duration
	tick        uint64 // sends up to this one began before the outage and prove nothing
	err         error
	unreachable bool

	untried, tried fifo
	// A key that has not been tried may go after a delay that grows with the number of keys that failed.
	// One that has waits for a delay that grows with every failure.
	keys, failures     int
	untriedAt, triedAt time.Duration
}

var probeBackoff = retry.Backoff{Initial: 20 * time.Millisecond, Max: 3 * time.Second}

// forgetOutageAfter drops an outage that has had nothing to probe with for this long.
const forgetOutageAfter = time.Minute

func (o *outage) wait(l *lane) {
	if l.queue[0].sawOutage {
		o.tried.push(l)
	} else {
		o.untried.push(l)
	}
}

func (f *fifo) prune() {
	f.lanes = slices.DeleteFunc(f.lanes, func(l *lane) bool {
		l.listed = len(l.queue) > 0
		return !l.listed
	})
}

func (t *Table) nextProbe(now time.Duration) *lane {
	for topic, o := range t.outages {
		var l *lane
		switch {
		case o.untried.len() > 0:
			if now >= o.untriedAt {
				l = o.untried.pop()
			}
		case o.tried.len() > 0:
			if now >= o.triedAt {
				l = o.tried.pop()
			}
		case now > o.triedAt+forgetOutageAfter:
			delete(t.outages, topic)
		}
		if l != nil {
			// The answer sets the real time. This one keeps a probe that hangs from being the last.
			o.untriedAt, o.triedAt = now+probeBackoff.Max, now+probeBackoff.Max
			return l
		}
	}
	return nil
}

// NextProbe returns when [Table.Next] will have a probe, if any lane waits to be one.
func (t *Table) NextProbe() (at time.Duration, ok bool) {
	for _, o := range t.outages {
		due := o.triedAt
		if o.untried.len() > 0 {
			due = o.untriedAt
		}
		if o.untried.len()+o.tried.len() > 0 && (!ok || due < at) {
			at, ok = due, true
		}
	}
	return at, ok
}

func (t *Table) noteOutage(l *lane, now time.Duration) {
	first := l.queue[0]
	o := t.outages[l.topic]
	if o == nil {
		o = &outage{since: now, tick: t.tick, untriedAt: now, triedAt: now + probeBackoff.Initial}
		t.outages[l.topic] = o
	}
	o.err, o.unreachable = first.result, errors.Is(first.result, retry.ErrUnreachable)
	if l.sentAt > o.tick {
		o.failures++
		if !first.sawOutage {
			o.keys++
		}
		o.untriedAt, o.triedAt = now, now+probeBackoff.Delay(o.failures+1)
		if o.keys > 0 {
			o.untriedAt += probeBackoff.Delay(o.keys)
		}
	}
	first.sawOutage = true
}

// noteFailure lets the next probe go after one that failed by itself, which tells nothing about the topic.
func (t *Table) noteFailure(l *lane, now time.Duration) {
	if o := t.outages[l.topic]; o != nil && l.sentAt > o.tick {
		o.untriedAt, o.triedAt = now, now
		if o.untried.len()+o.tried.len() == 0 {
			delete(t.outages, l.topic)
		}
	}
}

// sitOut parks a lane whose part of the topic is down, so that the other parts flow. It spends no attempt.
func (t *Table) sitOut(l *lane) {
	first := l.queue[0]
	change := t.park(first)
	change.State, change.Wait, change.Error = Retrying, probeBackoff.Max, ErrorText(first.result)
	t.parkLane(l)
}

func (t *Table) noteSuccess(probe *lane) {
	o := t.outages[probe.topic]
	if o == nil || probe.sentAt <= o.tick {
		return
	}
	delete(t.outages, probe.topic)
	for _, waiting := range []*fifo{&o.tried, &o.untried} {
		for l := waiting.pop(); l != nil; l = waiting.pop() {
			l.queue[0].suspect = l.queue[0].sawOutage && !o.unreachable
			t.schedule(l)
		}
	}
}

// An Outage is a topic whose destination takes nothing.
type Outage struct {
	Topic string
	Since time.Duration
	Err   error
	// Unreachable says that the whole destination is down.
	Unreachable bool
	// WantsProbe says that parked events of the topic are worth loading.
	WantsProbe bool
}

// Outages returns the topics that are down, by name.
func (t *Table) Outages(now time.Duration) []Outage {
	var all []Outage
	for topic, o := range t.outages {
		wantsProbe := o.untried.len() == 0 && (o.tried.len() > 0 || now >= o.untriedAt)
		all = append(all, Outage{topic, o.since, o.err, o.unreachable, wantsProbe})
	}
	slices.SortFunc(all, func(a, b Outage) int { return strings.Compare(a.Topic, b.Topic) })
	return all
}
