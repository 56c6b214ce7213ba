package main

import (
	"context"
	"errors"
	"time"

	"github.com/handoff/handoff/db/pgxdb"
	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

// choreLoad lets the first event die without holding up another.
var choreLoad = load{keys: usualLoad.keys, bytes: usualLoad.bytes, loner: true}

const choreBacklog = 150_000

func init() {
	const retentionName, deadName = "Handoff, retention running", "Handoff, one dead event"
	register(scenario{
		name: "drain-chores", rank: 63, title: "Drain to JetStream beside retention or a dead event",
		columns: []string{"events/s", "% deleted meanwhile"},
		contestants: []contestant{
			drainer(normalName, handoffSystem, choreLoad, toJetStream, choreBacklog),
			{retentionName, drainWithRetention},
			{deadName, drainPastDeadEvent},
		},
		targets: []target{
			{what: "retention running ÷ normal", value: ratio(0, retentionName, normalName)},
			{what: "one dead event ÷ normal", value: ratio(0, deadName, normalName)},
		},
	}, scenario{
		name: "drain-parked", rank: 64, title: "Drain parked events to JetStream after `RetryDead`", columns: eventsPerSecond,
		contestants: []contestant{
			{"Handoff, behind 1,000 dead events", func(t *trial) (figures, error) { return drainParked(t, usualLoad.keys, 40_000) }},
			{"Handoff, all dead", func(t *trial) (figures, error) { return drainParked(t, 0, 20_000) }},
		},
	}, scenario{
		name: "replay", rank: 64, title: "Replay a route to JetStream, planning included", columns: eventsPerSecond,
		contestants: []contestant{{handoffName, replayAll}},
	})
}

func replayAll(t *trial) (figures, error) {
	n := t.scaled(choreBacklog)
	d, to, err := backlogFor(t, handoffSystem, usualLoad, toJetStream, n)
	if err != nil {
		return nil, err
	}
	// The route starts after the events, so the replay is all that the stream gets.
	s := store.New(d.handoffPool())
	if err := s.Register(t.ctx, store.NewRoute{
		Definition: store.Definition{Name: defaultRoute, Kind: store.LogRoute, Topics: "*", Destination: to.sink.Destination()},
		Start:      store.Start{Said: true, Now: true},
	}); err != nil {
		return nil, err
	}
	return drain(t, to, n, func(ctx context.Context) error {
		if _, err := admin.StartReplay(ctx, s, admin.ReplayRequest{All: true}); err != nil {
			return err
		}
		return handoffRelay{pool: d.handoffPool(), sink: to.sink}.run(ctx)
	})
}

func drainWithRetention(t *trial) (figures, error) {
	n := t.scaled(choreBacklog)
	d, to, err := backlogFor(t, handoffSystem, choreLoad, toJetStream, n)
	if err != nil {
		return nil, err
	}
	f, err := drain(t, to, n, handoffRelay{pool: pgxdb.New(d.Pool), sink: to.sink, retention: time.Millisecond}.run)
	if err != nil {
		return nil, err
	}
	var kept int
	err = d.QueryRow(t.ctx, `SELECT count(*) FROM handoff_events`).Scan(&kept)
	return append(f, 100*float64(n-kept)/float64(n)), err
}

var errRejected = retry.Reject(errors.New("the benchmark rejects this event"))

func reject(context.Context, transport.Event) error { return errRejected }

// rejectingFirst rejects event 0. That starts its batch, since it is the first in the log.
type rejectingFirst struct{ transport.Sink }

func (s rejectingFirst) Send(ctx context.Context, batch transport.Batch) {
	if report := batch.Report; numberOf(batch.Events[0].Payload) == 0 {
		report(0, errRejected)
		batch.Events, batch.Report = batch.Events[1:], func(i int, err error) { report(i+1, err) }
	}
	s.Sink.Send(ctx, batch)
}

func drainPastDeadEvent(t *trial) (figures, error) {
	n := t.scaled(choreBacklog)
	d, to, err := backlogFor(t, handoffSystem, choreLoad, toJetStream, n)
	if err != nil {
		return nil, err
	}
	f, err := drain(t, to, n-1, handoffRelay{pool: pgxdb.New(d.Pool), sink: rejectingFirst{to.sink}, silent: true}.run)
	if err != nil {
		return nil, err
	}
	return f, d.expectRows(t.ctx, "handoff_parked", 1)
}

// named gives a sink another's destination, so that the stored route accepts both.
type named struct {
	transport.Sink
	destination string
}

func (s named) Destination() string { return s.destination }

func drainParked(t *trial, keys, size int) (figures, error) {
	n, l := t.scaled(size), load{keys: keys, bytes: usualLoad.bytes}
	to, err := opener(toJetStream).forEvents(t, n)
	if err != nil {
		return nil, err
	}
	d, err := t.prepared(l.describe("parked", n), func(d *database) error {
		if err := handoffSystem.stock(t.ctx, d, l, n); err != nil {
			return err
		}
		defer t.background(handoffRelay{pool: pgxdb.New(d.Pool), sink: named{transport.Func(reject), to.sink.Destination()}, silent: true}.run)()
		return awaitParked(t, d, n)
	})
	if err != nil {
		return nil, err
	}
	pool := pgxdb.New(d.Pool)
	f, err := drain(t, to, n, func(ctx context.Context) error {
		if _, err := store.New(pool).RetryDead(ctx, store.Selection{Route: defaultRoute}); err != nil {
			return err
		}
		return handoffRelay{pool: pool, sink: to.sink}.run(ctx)
	})
	if err != nil {
		return nil, err
	}
	return f, d.expectRows(t.ctx, "handoff_parked", 0)
}
