package relay_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/retry"
)

// moreThanMemory is more events than a route keeps in memory.
const moreThanMemory = 14_000

func TestOutageSpendsNoAttemptsAndLeavesTheBacklogInTheLog(t *testing.T) {
	for name, mark := range map[string]func(error) error{"topic": retry.Down, "destination": retry.Unreachable} {
		t.Run(name, func(t *testing.T) {
			onEachDialect(t, func(r *rig) {
				sink := new(receiver).answerWith(func(context.Context, handoff.Event) error { return mark(errors.New("bad credentials")) })
				route := sink.route()
				route.MaxAttempts = 1
				r.fill(moreThanMemory, `'t'`, `concat('k', i % 500)`)
				r.start(route)
				r.until("status to say why", func() bool { return strings.Contains(r.route("default").Trouble, "bad credentials") })
				calls := sink.called()
				r.until("more probes", func() bool { return sink.called() >= calls+2 })
				if parked := r.parked("default").Undelivered(); parked > 0 || sink.called() > 200 {
					r.Fatalf("%d events are parked after %d calls", parked, sink.called())
				}
				sink.answerWith(nil)
				r.expectOnceInOrder(sink, moreThanMemory)
				r.until("the trouble to go", func() bool { return r.route("default").Trouble == "" })
			})
		})
	}
}

func TestMissingTopicStarvesNoOther(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		sink := new(receiver).answerWith(func(_ context.Context, e handoff.Event) error {
			if e.Topic == "missing" {
				return retry.Down(errors.New("no stream"))
			}
			return nil
		})
		route := sink.route()
		route.MaxAttempts = 1
		r.fill(moreThanMemory, `'missing'`, `nullif(concat('k', i % 3000), 'k0')`)
		r.enqueue(ev("a1"))
		r.start(route)
		r.expect(sink, "a1")
		sink.answerWith(nil)
		r.expectOnceInOrder(sink, moreThanMemory+1)
		r.drained("default")
	})
}

func TestPoisonEventCannotPassForAnOutage(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		sink := new(receiver).failing(retry.Down(errors.New("404")), "a1")
		route := sink.route()
		route.MaxAttempts = 2
		r.enqueue(ev("a1"))
		r.start(route)
		r.until("probes", func() bool { return sink.called() > 3 })
		others := 0
		r.until("the death", func() bool {
			r.fill(1, `'orders'`, `'other'`)
			others++
			return len(r.dead("default")) == 1
		})
		r.expectOnceInOrder(sink, others)
	})
}

func TestOutageOfOnePartitionKillsNothingAndHoldsNoOther(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		sink := new(receiver).failing(retry.PartlyDown(errors.New("no leader")), "a1")
		route := sink.route()
		route.MaxAttempts = 1
		r.enqueue(ev("a1"), ev("a2"))
		r.start(route)
		others := 0
		r.until("the key to be parked", func() bool {
			r.fill(1, `'orders'`, `'other'`)
			others++
			return r.parked("default").Undelivered() == 2
		})
		r.expectOnceInOrder(sink, others)
		if dead := r.dead("default"); len(dead) > 0 {
			r.Fatalf("dead: %+v", dead)
		}
		sink.answerWith(nil)
		r.expectOnceInOrder(sink, others+2)
		r.drained("default")
	})
}

func TestSlowKeyOverflowsToTheParkedTable(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		release := make(chan struct{})
		sink := new(receiver).answerWith(func(ctx context.Context, e handoff.Event) error {
			if e.Key == "slow" {
				select {
				case <-release:
				case <-ctx.Done():
					return ctx.Err()
				}
			}
			return nil
		})
		config := relay.Config{Routes: []relay.Route{sink.route()}, StopTimeout: time.Millisecond}
		r.fill(moreThanMemory, `'t'`, `'slow'`)
		r.enqueue(ev("a1"))
		stop := r.startWith(r.Pool, config)
		r.expect(sink, "a1")
		stop()
		r.startWith(r.Pool, config)
		r.fill(10, `'t'`, `'slow'`)
		close(release)
		r.expectOnceInOrder(sink, moreThanMemory+11)
		r.drained("default")
	})
}

func TestHangingSinkHoldsNoOtherRouteAndShowsInStatus(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		release := make(chan struct{})
		defer close(release)
		hanging := new(receiver).answerWith(func(context.Context, handoff.Event) error {
			<-release
			return errors.New("too late")
		}).route()
		hanging.Name = "hanging"
		var healthy receiver
		stop := r.startWith(r.Pool, relay.Config{Routes: []relay.Route{hanging, healthy.route()}, StopTimeout: time.Millisecond})
		r.enqueue(ev("a1"), ev("a2"))
		r.expect(&healthy, "a1 a2")
		r.until("status to say why", func() bool { return strings.Contains(r.route("hanging").Trouble, "no answer") })
		stop()
		backlog, err := r.store.Backlog(r.Context(), r.route("hanging").Definition)
		if r.must(err); backlog.Events != 2 || r.route("hanging").Owner != "" {
			r.Fatalf("after the stop: %+v, %+v", backlog, r.route("hanging"))
		}
	})
}

func TestHangingRetriesLeaveRoomForOtherKeys(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		sink := new(receiver).answerWith(func(context.Context, handoff.Event) error { return retry.After(errors.New("busy"), time.Hour) })
		config := relay.Config{Routes: []relay.Route{sink.route()}, StopTimeout: time.Millisecond}
		config.Routes[0].Timeout = time.Hour
		r.fill(200, `'t'`, `concat('k', i)`)
		r.startWith(r.Pool, config)
		r.until("the failures", func() bool { return r.parked("default").Retrying == 200 })
		sink.answerWith(func(ctx context.Context, e handoff.Event) error {
			if e.Topic == "t" {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		r.exec(`UPDATE handoff_parked SET due_at = 1`)
		r.exec(`UPDATE handoff_routes SET nudges = nudges + 1`)
		r.until("the retries", func() bool { return sink.called() >= 232 })
		r.enqueue(ev("a1"))
		r.until("the other key", func() bool {
			return slices.ContainsFunc(sink.events(), func(e handoff.Event) bool { return e.ID == "a1" })
		})
	})
}
