package main

import (
	"context"
	"time"

	"github.com/handoff/handoff/internal/event"
)

const (
	limitName  = "no database"
	normalName = "Handoff, normal"
	funcName   = "Handoff, transport.Func"
)

var eventsPerSecond = []string{"events/s"}

// backlogs say how many events each system drains, so that all take about as long.
type backlogs map[string]int

var jetStreamBacklogs = backlogs{handoffName: 150_000, watermillName: 8000, riverName: 20_000, skipLockedName: 60_000}

func init() {
	const nothingBacklog = 500_000
	register(scenario{
		name: "drain-jetstream", rank: 10, title: "Drain a backlog to JetStream", columns: eventsPerSecond,
		contestants: append(drainers(usualLoad, toJetStream, jetStreamBacklogs),
			drainer(cdcName, cdcSystem, usualLoad, toJetStream, jetStreamBacklogs[handoffName]),
			contestant{limitName, func(t *trial) (figures, error) { return publishOnly(t, false) }},
			contestant{limitName + ", only Nats-Msg-Id", func(t *trial) (figures, error) { return publishOnly(t, true) }}),
		targets: []target{
			{what: "Handoff ÷ the faster library", value: ratio(0, handoffName, watermillName, riverName), atLeast: 5},
			{what: "Handoff ÷ SKIP LOCKED", value: ratio(0, handoffName, skipLockedName), atLeast: 1.5},
			{what: "Handoff ÷ SKIP LOCKED (aim)", value: ratio(0, handoffName, skipLockedName), atLeast: 2},
			{what: "Handoff ÷ no database (aim)", value: ratio(0, handoffName, limitName), atLeast: 0.8},
			{what: "Handoff, CDC ÷ polling", value: ratio(0, cdcName, handoffName), atLeast: 1},
		},
	}, scenario{
		name: "drain-noop", rank: 11, title: "Drain a backlog to a sink that does nothing", columns: eventsPerSecond,
		contestants: append(drainers(usualLoad, toNothing,
			backlogs{handoffName: nothingBacklog, watermillName: 20_000, riverName: 30_000, skipLockedName: 150_000}),
			drainer(funcName, handoffSystem, usualLoad, toFunc, nothingBacklog)),
		targets: []target{
			{what: "Handoff (transport.Discard) ÷ the faster library", value: ratio(0, handoffName, watermillName, riverName), atLeast: 20},
			{what: "Handoff (transport.Discard) ÷ SKIP LOCKED", value: ratio(0, handoffName, skipLockedName), atLeast: 3},
			{what: "Handoff (transport.Func) ÷ the faster library", value: ratio(0, funcName, watermillName, riverName), atLeast: 20},
			{what: "Handoff (transport.Func) ÷ SKIP LOCKED", value: ratio(0, funcName, skipLockedName), atLeast: 3},
		},
	}, scenario{
		name: "drain-open-tx", rank: 40, title: "Drain to JetStream with a transaction left open and 5% rollbacks", columns: eventsPerSecond,
		contestants: append(everySystem(drainPastOpenTransaction),
			drainer(normalName, handoffSystem, usualLoad, toJetStream, jetStreamBacklogs[handoffName])),
		targets: []target{{what: "Handoff ÷ normal", value: ratio(0, handoffName, normalName), atLeast: 0.8}},
	}, scenario{
		name: "drain-keys", rank: 60, title: "Drain to JetStream with other keys", columns: eventsPerSecond,
		contestants: []contestant{
			drainer("Handoff, 1 key", handoffSystem, load{keys: 1, bytes: usualLoad.bytes}, toJetStream, 10_000),
			drainer("Handoff, 10 keys", handoffSystem, load{keys: 10, bytes: usualLoad.bytes}, toJetStream, 40_000),
			drainer("Handoff, Zipf over 1,000 keys", handoffSystem, load{keys: 1000, skewed: true, bytes: usualLoad.bytes}, toJetStream, 40_000),
			drainer("Handoff, a key for each event", handoffSystem, load{bytes: usualLoad.bytes}, toJetStream, 100_000),
			drainer("Handoff, no keys", handoffSystem, load{keyless: true, bytes: usualLoad.bytes}, toJetStream, 100_000),
			drainer("Handoff, Zipf over 70,000 keys, 1,700 bytes", handoffSystem, load{keys: 70_000, skewed: true, bytes: 1700}, toJetStream, 30_000),
		},
	}, scenario{
		name: "drain-16k", rank: 61, title: "Drain 16 KiB payloads to JetStream", columns: eventsPerSecond,
		contestants: drainers(load{keys: usualLoad.keys, bytes: 16 << 10}, toJetStream,
			backlogs{handoffName: 4000, watermillName: 1000, riverName: 2000, skipLockedName: 4000}),
	}, scenario{
		name: "drain-webhook", rank: 62, columns: eventsPerSecond,
		title: "Drain to a webhook that takes 20 ms; only Handoff and Watermill keep a key's order",
		contestants: drainers(usualLoad, toWebhook,
			backlogs{handoffName: 3000, watermillName: 25, riverName: 6000, skipLockedName: 6000}),
	})
}

func drainers(l load, open opener, sizes backlogs) []contestant {
	var all []contestant
	for _, s := range systems {
		all = append(all, drainer(s.name, s, l, open, sizes[s.name]))
	}
	return all
}

func drainer(name string, s system, l load, open opener, size int) contestant {
	return contestant{name, func(t *trial) (figures, error) {
		n := t.scaled(size)
		d, to, err := backlogFor(t, s, l, open, n)
		if err != nil {
			return nil, err
		}
		box, err := s.open(d, forThroughput)
		if err != nil {
			return nil, err
		}
		return drain(t, to, n, func(ctx context.Context) error { return box.relay(ctx, to) })
	}}
}

// backlogFor returns a database in which n events wait, and their destination.
func backlogFor(t *trial, s system, l load, open opener, n int) (*database, *destination, error) {
	d, err := s.backlog(t, l, n)
	if err != nil {
		return nil, nil, err
	}
	to, err := open.forEvents(t, n)
	return d, to, err
}

// drain times a relay from its start until it has delivered n events and has stopped, so that bookkeeping counts.
func drain(t *trial, to *destination, n int, relay func(context.Context) error) (figures, error) {
	f, err := t.rate(n, func() error {
		defer t.background(relay)()
		return to.wait(n)
	})
	if err != nil {
		return nil, err
	}
	return f, to.verify(n)
}

// publishOnly is the limit: the client's asynchronous publishing of events that are in memory already.
func publishOnly(t *trial, idOnly bool) (figures, error) {
	events := usualLoad.source().series(0, t.scaled(jetStreamBacklogs[handoffName]))
	for i := range events {
		events[i].ID, events[i].Seq, events[i].Time = event.NewID(), int64(i), time.Now()
	}
	s, err := newStream(t, 0)
	if err != nil {
		return nil, err
	}
	s.idOnly = idOnly
	f, err := t.rate(len(events), func() error { return s.publishAll(t.ctx, events) })
	if err != nil {
		return nil, err
	}
	return f, s.holds(len(events))
}

// blockedAfter is how long a relay may deliver nothing before it counts as blocked by the open transaction.
const blockedAfter = time.Second

func drainPastOpenTransaction(t *trial, s system) (figures, error) {
	n := t.scaled(jetStreamBacklogs[s.name])
	d, box, err := s.empty(t, forThroughput)
	if err != nil {
		return nil, err
	}
	open, err := leaveOpen(t, d, box, usualLoad.source()(n))
	if err != nil {
		return nil, err
	}
	if err := s.fill(t.ctx, d, box, usualLoad, n); err != nil {
		return nil, err
	}
	// To a reader, a deleted row is what a rollback leaves: a dead tuple and a gap in the numbers.
	gaps, err := d.Exec(t.ctx, "DELETE FROM "+s.table+" WHERE hashint8("+s.serial+") % 20 = 0")
	if err != nil {
		return nil, err
	}
	if err := s.vacuum(t.ctx, d); err != nil {
		return nil, err
	}
	to, err := opener(toJetStream).forEvents(t, n+1)
	if err != nil {
		return nil, err
	}
	committed := n - int(gaps.RowsAffected())
	var done bool
	f, err := t.rate(committed, func() (err error) {
		defer startRelay(t, box, to)()
		if done, err = to.waitWhileMoving(1, blockedAfter); !done {
			return err
		}
		return to.wait(committed)
	})
	if err != nil {
		return nil, err
	}
	if !done {
		f = figures{0}
	}
	if err := open.Commit(t.ctx); err != nil {
		return nil, err
	}
	if box, err = s.open(d, forThroughput); err != nil {
		return nil, err
	}
	startRelay(t, box, to)
	return f, to.verify(committed + 1)
}
