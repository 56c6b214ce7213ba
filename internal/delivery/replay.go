package delivery

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/handoff/handoff/internal/store"
)

// A stored destination holds no secrets, so a replay needs its parent's sink. It runs only beside the parent's
// session, in the process that holds that lease, and so the two together keep to the sink's limits.

// alignReplays runs the replays of the routes that this process holds, and no others.
func (s *supervisor) alignReplays(ctx context.Context, routes []store.Route) {
	wanted := map[string]bool{}
	for _, parent := range s.slots {
		if stored, _ := store.Find(routes, parent.Name); parent.permits == nil || stored.Owner != s.owner {
			continue
		}
		for _, stored := range store.ReplaysOf(routes, parent.Name) {
			replay := s.replays[stored.Name]
			if replay == nil {
				replay = &slot{}
				s.replays[stored.Name] = replay
			}
			if replay.stop == nil {
				replay.Route = parent.Route
				replay.Definition, replay.share = stored.Definition, share{parent.permits.replays, parent.permits.all}
			}
			wanted[stored.Name] = true
			s.steer(ctx, replay, stored, !stored.Paused)
		}
	}
	for name, replay := range s.replays {
		switch {
		case wanted[name]:
		case replay.stop != nil:
			replay.stop()
		default:
			delete(s.replays, name)
		}
	}
}

// stopReplays is called when a slot's session ends or is about to.
func (s *supervisor) stopReplays(parent *slot) {
	parent.permits = nil
	for _, replay := range s.replays {
		if replay.stop != nil && replay.Replay.Parent == parent.Name {
			replay.stop()
		}
	}
}

// errReplayed ends the session of a replay that is done.
var errReplayed = errors.New("the replay is done")

func (s *session) finishReplay(ctx context.Context) error {
	switch done, err := s.Store.FinishReplay(ctx, s.tenure.Lease); {
	case err != nil:
		return fmt.Errorf("finishing the replay: %w", err)
	case done:
		return errReplayed
	}
	return nil
}

// permits count the calls of a sink. Replays together get half of them at most, so that they cannot starve their parent.
type permits struct{ all, replays chan struct{} }

func newPermits(sends int) *permits {
	return &permits{make(chan struct{}, max(sends, 1)), make(chan struct{}, max(sends/2, 1))}
}

// A share is the permits that each send of a route needs, the scarcest first.
type share []chan struct{}

// take waits its turn, and returns what it got. That is all unless ctx has ended.
func (s share) take(ctx context.Context) share {
	for i, permits := range s {
		select {
		case permits <- struct{}{}:
			continue // Nearly always, and without the lock on the context's channel.
		default:
		}
		select {
		case permits <- struct{}{}:
		case <-ctx.Done():
			return s[:i]
		}
	}
	return s
}

func (s share) giveBack() {
	for _, permits := range s {
		<-permits
	}
}

// A pace spaces a replay's sends. The zero value holds nothing back.
type pace struct {
	// each is the time that an event takes up, and next when another batch may go.
	each, next time.Duration
}

// burst is how much sending a pace lets go at once, which makes up for timers that fire late.
const burst = 50 * time.Millisecond

func paceAt(rate float64) pace {
	if rate <= 0 {
		return pace{}
	}
	return pace{each: time.Duration(float64(time.Second) / rate)}
}

// batch returns the most events in a batch, given the sink's limit.
func (p pace) batch(most int) int {
	if p.each == 0 {
		return most
	}
	return min(most, max(int(burst/p.each), 1))
}

func (p *pace) spend(events int, now time.Duration) {
	if p.each > 0 {
		p.next = max(p.next, now-burst) + time.Duration(events)*p.each
	}
}
