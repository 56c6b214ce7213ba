package main

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/handoff/handoff"
)

const (
	// pace is 1,000 events a second.
	pace          = time.Millisecond
	pacedEvents   = 2000
	rollbackEvery = 20

	p99Column = 1
)

var percentileColumns = []string{"p50, ms", "p99, ms", "p99 of the transaction alone, ms"}

func init() {
	normal := func(t *trial, s system) (figures, error) { return latency(t, s, false) }
	register(scenario{
		name: "latency-steady", rank: 30, title: "Enqueue to JetStream's acknowledgement at 1,000 events/s",
		columns:     percentileColumns,
		contestants: append(everySystem(normal), contestant{cdcName, func(t *trial) (figures, error) { return normal(t, cdcSystem) }}),
		targets: []target{
			{what: "Handoff's p99, ms", value: figure(p99Column, handoffName), atMost: 5},
			{what: "Handoff's p99 with CDC, ms", value: figure(p99Column, cdcName), atMost: 2},
		},
	}, scenario{
		name: "latency-open-tx", rank: 41, title: "Enqueue to acknowledgement with a transaction left open and 5% rollbacks",
		columns: percentileColumns,
		contestants: append(everySystem(func(t *trial, s system) (figures, error) { return latency(t, s, true) }),
			contestant{normalName, func(t *trial) (figures, error) { return normal(t, handoffSystem) }}),
		targets: []target{{what: "Handoff's p99 ÷ normal", value: ratio(p99Column, handoffName, normalName), atMost: 1.2}},
	})
}

var errRollback = errors.New("roll back")

func latency(t *trial, s system, troubled bool) (figures, error) {
	d, box, err := shop(t, s, forLatency)
	if err != nil {
		return nil, err
	}
	n := warmUp + t.scaled(pacedEvents)
	to, err := opener(toJetStream).forEvents(t, n+1)
	if err != nil {
		return nil, err
	}
	to.at = make([]time.Time, n+1)
	events := usualLoad.source()
	var open pgx.Tx
	if troubled {
		if open, err = leaveOpen(t, d, box, events(n)); err != nil {
			return nil, err
		}
	}
	rollsBack := func(number int) bool { return troubled && number%rollbackEvery == rollbackEvery-1 }
	one := placeOrder(d, func(ctx context.Context, tx pgx.Tx, events ...handoff.Event) error {
		if err := box.enqueue(ctx, tx, events...); err != nil || !rollsBack(numberOf(events[0].Payload)) {
			return err
		}
		return errRollback
	})
	committed := n
	if troubled {
		committed -= n / rollbackEvery
	}

	var began []time.Time
	transactions := make([]time.Duration, n)
	if _, err := t.measure(func() (err error) {
		startRelay(t, box, to)
		began, err = paced(t.ctx, n, func(ctx context.Context, number int) error {
			defer func(start time.Time) { transactions[number] = time.Since(start) }(time.Now())
			if err := one(ctx, events(number)); !errors.Is(err, errRollback) {
				return err
			}
			return nil
		})
		return err
	}); err != nil {
		return nil, err
	}
	blocked := troubled && to.arrived() == 0
	if !blocked {
		if err := to.wait(committed); err != nil {
			return nil, err
		}
	}
	if troubled {
		if err := open.Commit(t.ctx); err != nil {
			return nil, err
		}
		committed++
	}
	if err := to.verify(committed); err != nil || blocked {
		return figures{math.Inf(1), math.Inf(1), math.Inf(1)}, err
	}
	var delays []time.Duration
	for number := warmUp; number < n; number++ {
		if to.seen[number].Load() == rollsBack(number) {
			return nil, errors.New("an event arrived although its transaction rolled back")
		}
		if !rollsBack(number) {
			delays = append(delays, to.at[number].Sub(began[number]))
		}
	}
	return append(percentiles(delays, 0.5, 0.99), percentiles(transactions[warmUp:], 0.99)...), nil
}

// paced starts work for each number below n on schedule, however long earlier calls take, and returns when each began.
func paced(ctx context.Context, n int, work func(ctx context.Context, number int) error) ([]time.Time, error) {
	group, ctx := errgroup.WithContext(ctx)
	began, start := make([]time.Time, n), time.Now()
	for number := range n {
		if sleep(ctx, time.Until(start.Add(time.Duration(number)*pace))) != nil {
			break
		}
		began[number] = time.Now()
		group.Go(func() error { return work(ctx, number) })
	}
	return began, group.Wait()
}

// percentiles returns, in milliseconds, the delay that each share of the delays does not exceed.
func percentiles(delays []time.Duration, shares ...float64) (f figures) {
	slices.Sort(delays)
	for _, share := range shares {
		f = append(f, delays[int(math.Ceil(share*float64(len(delays))))-1].Seconds()*1000)
	}
	return f
}
