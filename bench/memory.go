package main

import (
	"github.com/handoff/handoff/db/pgxdb"
	"github.com/handoff/handoff/internal/store"
)

func init() {
	s := scenario{
		name: "memory", rank: 50, title: "Peak resident memory of `handoff relay`", columns: []string{"MB"}, once: true,
		contestants: []contestant{
			{"Handoff, a backlog of 5 million", memoryWithBacklog},
			{"Handoff, 1 MiB payloads", memoryWithLargePayloads},
			{"Handoff, a million parked on a million keys", func(t *trial) (figures, error) { return memoryWithParked(t, 0) }},
			{"Handoff, a million parked on 10 keys", func(t *trial) (figures, error) { return memoryWithParked(t, 10) }},
		},
	}
	for _, c := range s.contestants {
		s.targets = append(s.targets, target{what: c.name, value: figure(0, c.name), atMost: 100})
	}
	register(s)
}

// memoryWithBacklog takes the higher of two peaks: behind a slow webhook, where read-ahead fills up,
// and over the whole backlog at full speed, where a leak would show.
func memoryWithBacklog(t *trial) (figures, error) {
	n := t.scaled(5_000_000)
	d, err := handoffSystem.backlog(t, usualLoad, n)
	if err != nil {
		return nil, err
	}
	received := newTally(t, n)
	slow, err := relayPeak(t, d, func() error { return received.wait(min(n, t.scaled(6000))) },
		"--route", "slow", "--to", slowReceiver(t, received))
	if err != nil {
		return nil, err
	}
	fast, err := relayPeak(t, d, func() error {
		return t.await("delivered events", n, func() (delivered int, err error) {
			err = d.QueryRow(t.ctx, `SELECT coalesce(max(delivered), 0) FROM handoff_routes WHERE name = $1`, defaultRoute).Scan(&delivered)
			return delivered, err
		})
	}, "--from", "beginning", "--to", "discard:")
	return figures{max(slow, fast)}, err
}

func memoryWithLargePayloads(t *trial) (figures, error) {
	n := t.scaled(200)
	d, err := handoffSystem.backlog(t, load{keys: usualLoad.keys, bytes: 1 << 20}, n)
	if err != nil {
		return nil, err
	}
	s, err := newStream(t, 0)
	if err != nil {
		return nil, err
	}
	peak, err := relayPeak(t, d, func() error { return t.await("messages in the stream", n, s.count) }, "--to", t.lab.nats.URL)
	if err != nil {
		return nil, err
	}
	return figures{peak}, s.holds(n)
}

// memoryWithParked sends to a stream that rejects every message, so each key's first event dies and the rest park behind it.
func memoryWithParked(t *trial, keys int) (figures, error) {
	n := t.scaled(1_000_000)
	d, err := handoffSystem.backlog(t, load{keys: keys, bytes: usualLoad.bytes}, n)
	if err != nil {
		return nil, err
	}
	if _, err := newStream(t, 1); err != nil {
		return nil, err
	}
	peak, err := relayPeak(t, d, func() error { return awaitParked(t, d, n) }, "--to", t.lab.nats.URL)
	return figures{peak}, err
}

// relayPeak runs the relay binary until wait returns, and returns its peak memory in MB.
func relayPeak(t *trial, d *database, wait func() error, args ...string) (float64, error) {
	p, err := startBinary(t, append([]string{"relay", "--db", d.url}, args...)...)
	if err != nil {
		return 0, err
	}
	if err := wait(); err != nil {
		return 0, err
	}
	return p.stopAtPeak()
}

// awaitParked waits until the route has parked all of the log's n events.
func awaitParked(t *trial, d *database, n int) error {
	// Counting the parked rows is slow, so it waits for the position, which moves in the transaction that parks.
	if err := t.await("the route's position", n, func() (passed int, err error) {
		err = d.QueryRow(t.ctx, `SELECT coalesce(min(low), 0) FROM handoff_routes`).Scan(&passed)
		return passed, err
	}); err != nil {
		return err
	}
	return t.await("parked events", n, func() (int, error) {
		parked, err := store.New(pgxdb.New(d.Pool)).ParkedCounts(t.ctx)
		return int(parked[defaultRoute].Undelivered()), err
	})
}
