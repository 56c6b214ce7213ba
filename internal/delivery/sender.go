package delivery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/transport"
)

// A sender calls the sink from a bounded number of workers, and collects the outcomes for the session's loop.
type sender struct {
	route  Route
	tenure *tenure
	ctx    context.Context
	cancel context.CancelFunc

	batches chan []*lanes.Item
	busy    int            // batches handed over and not yet seen to end; the loop's alone
	workers int            // likewise
	since   []atomic.Int64 // when each worker's send began, or 0
	running sync.WaitGroup

	wake     chan struct{}
	mu       sync.Mutex
	outcomes []outcome
	ended    int
	spare    []outcome
}

type outcome struct {
	item *lanes.Item
	err  error
}

func newSender(ctx context.Context, route Route, t *tenure, sends int) *sender {
	s := &sender{
		route: route, tenure: t, batches: make(chan []*lanes.Item, sends),
		since: make([]atomic.Int64, sends), wake: make(chan struct{}, 1),
	}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

func (s *sender) free() bool { return s.busy < len(s.since) }

func (s *sender) send(batch []*lanes.Item) {
	if s.busy++; s.workers < s.busy {
		since := &s.since[s.workers]
		s.workers++
		s.running.Go(func() { s.work(since) })
	}
	s.batches <- batch
}

// letOthersEnd gives the processor to the other workers. The scheduler would run the loop right after each of them,
// and a turn of the loop costs more than a fast send.
func (s *sender) letOthersEnd() {
	if s.busy > 1 {
		runtime.Gosched()
	}
}

// collect passes on the outcomes that have come in.
func (s *sender) collect(report func(*lanes.Item, error)) {
	s.mu.Lock()
	outcomes := s.outcomes
	s.outcomes, s.busy, s.ended = s.spare, s.busy-s.ended, 0
	s.mu.Unlock()
	for _, o := range outcomes {
		report(o.item, o.err)
	}
	clear(outcomes)
	s.spare = outcomes[:0]
}

func (s *sender) work(since *atomic.Int64) {
	for items := range s.batches {
		since.Store(int64(s.tenure.now()) + 1)
		taken := s.route.share.take(s.ctx)
		s.attempt(items)
		taken.giveBack()
		since.Store(0)
	}
}

var errNoOutcome = errors.New("the sink gave no outcome")

// attempt gives every item exactly one outcome, whatever the sink does.
func (s *sender) attempt(items []*lanes.Item) {
	ctx, cancel := context.WithTimeout(s.ctx, s.route.Timeout)
	defer cancel()
	batch := transport.Batch{Route: s.route.Name, Epoch: s.tenure.Epoch, Events: make([]*transport.Event, len(items))}
	if s.route.Replay != nil {
		batch.Route = s.route.Replay.Parent // The sink was made for that route, and the epoch tells the two apart.
	}
	for i, item := range items {
		batch.Events[i] = &item.Event
	}
	batch.Report = func(i int, err error) {
		s.mu.Lock()
		s.post(items, i, err)
		s.mu.Unlock()
		signal(s.wake)
	}
	unreported := errNoOutcome
	defer func() {
		if p := recover(); p != nil {
			unreported = fmt.Errorf("the sink panicked: %v", p)
		}
		unreported = cmp.Or(ctx.Err(), unreported)
		s.mu.Lock()
		for i := range items {
			s.post(items, i, unreported)
		}
		s.ended++
		s.mu.Unlock()
		signal(s.wake)
	}()
	// Checked here because a process that was paused wakes its workers before it notices the time.
	if s.tenure.expired() || s.ctx.Err() != nil {
		unreported = fmt.Errorf("%w: %w", lanes.ErrNotSent, store.ErrLeaseLost)
		return
	}
	s.route.Sink.Send(ctx, batch)
}

func (s *sender) post(items []*lanes.Item, i int, err error) {
	if items[i] == nil {
		return
	}
	switch {
	case err == nil:
	case s.ctx.Err() != nil:
		err = lanes.ErrNotSent
	case err == context.DeadlineExceeded: //nolint:errorlint // A wrapped one has its own words.
		err = fmt.Errorf("no answer within %s: %w", s.route.Timeout, err)
	}
	s.outcomes = append(s.outcomes, outcome{items[i], err})
	items[i] = nil
}

// longest returns how long the oldest send has been running.
func (s *sender) longest() (longest time.Duration) {
	now := s.tenure.now()
	for i := range s.since {
		if since := time.Duration(s.since[i].Load()); since != 0 {
			longest = max(longest, now-since)
		}
	}
	return longest
}

// abandonAfter is how long a sink gets to notice that its context has ended.
const abandonAfter = time.Second

// close calls off the sends, and reports whether they all returned.
func (s *sender) close() bool {
	s.cancel()
	close(s.batches)
	timeout := time.After(abandonAfter)
	for s.busy > 0 {
		select {
		case <-s.wake:
			s.collect(func(*lanes.Item, error) {})
		case <-timeout:
			return false
		}
	}
	s.running.Wait()
	return true
}
