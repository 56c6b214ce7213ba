package metrics

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

// outcomes is the number of values of [retry.Outcome].
const outcomes = retry.Outage + 1

// A meter holds one route's series, so that a send looks up no label.
type meter struct {
	route         string
	next          relay.SendFunc
	events        [outcomes]prometheus.Counter
	sendTime, lag prometheus.Observer
}

// Relay is a [relay.Middleware]. A replay counts towards its route, but not towards the lag.
func (m *Metrics) Relay(route string, next relay.SendFunc) relay.SendFunc {
	r := &meter{route: route, next: next, sendTime: m.sendTime.WithLabelValues(route), lag: m.lag.WithLabelValues(route)}
	for outcome := range outcomes {
		r.events[outcome] = m.sent.WithLabelValues(route, outcome.String())
	}
	return r.send
}

func (r *meter) send(ctx context.Context, batch transport.Batch) {
	// Each holds an event's outcome plus one. The rest of the work waits for the end of the batch.
	reported := make([]atomic.Int32, len(batch.Events))
	report := batch.Report
	batch.Report = func(i int, err error) {
		outcome, _ := retry.Classify(err)
		reported[i].CompareAndSwap(0, int32(outcome)+1) //nolint:gosec // There are four.
		report(i, err)
	}
	defer r.record(ctx, batch, reported, time.Now())
	r.next(ctx, batch)
}

func (r *meter) record(ctx context.Context, batch transport.Batch, reported []atomic.Int32, began time.Time) {
	now, isReplay := time.Now(), batch.Route != r.route
	r.sendTime.Observe(now.Sub(began).Seconds())
	var counts [outcomes]int
	for i, e := range batch.Events {
		outcome := retry.Failed // What the relay makes of an event without a report.
		if n := reported[i].Load(); n != 0 {
			outcome = retry.Outcome(n - 1)
		}
		if counts[outcome]++; outcome == retry.Confirmed && !isReplay {
			r.lag.Observe(max(now.Sub(e.Time), 0).Seconds()) // The database's clock may be ahead.
		}
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		clear(counts[retry.Failed:]) // The relay called the send off, which spends no attempt.
	}
	for outcome, n := range counts {
		if n > 0 {
			r.events[outcome].Add(float64(n))
		}
	}
}
