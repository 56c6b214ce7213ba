package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

// A tally records which events a destination has acknowledged. Duplicates count once.
type tally struct {
	trial *trial
	seen  []atomic.Bool
	// at, if it is made before the first event, gets the time of each first acknowledgement.
	at []time.Time

	count, want atomic.Int64
	reached     chan struct{}
}

// newTally returns a tally for the event numbers below n.
func newTally(t *trial, n int) *tally {
	return &tally{trial: t, seen: make([]atomic.Bool, n), reached: make(chan struct{}, 1)}
}

func (y *tally) ack(payload []byte) {
	number := numberOf(payload)
	if number < 0 || number >= len(y.seen) {
		y.trial.fail(fmt.Errorf("an event arrived that was never enqueued: %.60q", payload))
		return
	}
	if y.seen[number].Swap(true) {
		return
	}
	if y.at != nil {
		y.at[number] = time.Now()
	}
	if y.count.Add(1) == y.want.Load() {
		select {
		case y.reached <- struct{}{}:
		default:
		}
	}
}

func (y *tally) arrived() int { return int(y.count.Load()) }

// wait returns as soon as n events have arrived.
func (y *tally) wait(n int) error {
	if done, err := y.waitWhileMoving(n, patience); done || err != nil {
		return err
	}
	return fmt.Errorf("only %d of %d events arrived, and no more in %v", y.arrived(), n, patience)
}

// waitWhileMoving is wait that gives up, without an error, when nothing arrives for a while.
func (y *tally) waitWhileMoving(n int, while time.Duration) (done bool, err error) {
	y.want.Store(int64(n))
	for before := y.arrived(); before < n; before = y.arrived() {
		select {
		case <-y.reached:
		case <-y.trial.ctx.Done():
			return false, context.Cause(y.trial.ctx)
		case <-time.After(while):
			if y.arrived() == before {
				return false, nil
			}
		}
	}
	return true, nil
}
