package relay_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/position"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

func TestTwentyRelaysSendEachEventOnce(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		var sink receiver
		r.fill(1000, `'t'`, `concat('k', i % 10)`)
		for range 20 {
			r.startWith(r.Pool, relay.Config{Routes: []relay.Route{sink.route()}, Lease: time.Minute})
		}
		r.drained("default")
		r.expectOnceInOrder(&sink, 1000)
	})
}

func TestCleanStopsRepeatNothing(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		sink := new(receiver).answerWith(func(context.Context, handoff.Event) error {
			time.Sleep(time.Millisecond) // So that each stop finds sends in flight.
			return nil
		})
		r.fill(2000, `'t'`, `concat('k', i % 10)`)
		for len(sink.events()) < 2000 {
			before := len(sink.events())
			stop := r.startWith(r.Pool, relay.Config{Routes: []relay.Route{sink.route()}, Lease: time.Hour})
			r.until("progress", func() bool { return len(sink.events()) >= min(before+300, 2000) })
			stop()
		}
		r.expectOnceInOrder(sink, 2000)
		if route := r.route("default"); route.Owner != "" || route.Delivered != 2000 {
			r.Fatalf("after the stop: %+v", route)
		}
	})
}

func TestOldOwnerCannotWrite(t *testing.T) {
	onEachDriver(t, func(r *rig) {
		route := store.Definition{Name: "r", Kind: store.LogRoute, Topics: "*"}
		r.must(r.store.Register(r.Context(), store.NewRoute{Definition: route}))
		r.enqueue(ev("a1"))
		acquire := func(owner string) *store.Lease {
			lease, err := r.store.Acquire(r.Context(), route, owner, time.Hour)
			r.must(err)
			return lease
		}
		old := acquire("old")
		if acquire("new") != nil {
			r.Fatal("two relays hold the lease")
		}
		r.exec(`UPDATE handoff_routes SET lease_until = 1`)
		current := acquire("new")
		moved := position.Position{Mark: 1, MarkID: "a1"}
		for _, err := range []error{
			r.store.Save(r.Context(), old, moved, lanes.Save{}),
			r.store.Save(r.Context(), old, moved, lanes.Save{Changes: []*lanes.Change{{Turn: 1, Seq: 1, State: lanes.Dead}}}),
			r.store.Renew(r.Context(), old, time.Hour, ""),
		} {
			if !errors.Is(err, store.ErrLeaseLost) {
				r.Errorf("the old owner got %v", err)
			}
		}
		r.must(r.store.Release(r.Context(), old, ""))
		if r.route("r").Owner != "new" || r.number(`SELECT mark FROM handoff_routes`) != 0 || len(r.dead("r")) > 0 {
			r.Fatal("the old owner changed something")
		}
		r.must(r.store.Save(r.Context(), current, moved, lanes.Save{}))
		r.exec(`UPDATE handoff_routes SET version = version - 1`) // As a failover to a lagging standby leaves it.
		if err := r.store.Save(r.Context(), current, moved, lanes.Save{}); !errors.Is(err, store.ErrLeaseLost) {
			r.Fatalf("a save over an older position got %v", err)
		}
	})
}

func TestOwnerCutOffFromTheDatabaseStopsSendingAndAStandbyTakesOver(t *testing.T) {
	r := onPostgres(t)
	proxy := testenv.NewProxy(t, r.URL)
	defer proxy.Resume()
	calledOff := make(chan struct{})
	callOff := sync.OnceFunc(func() { close(calledOff) })
	old := new(receiver).answerWith(func(ctx context.Context, _ handoff.Event) error {
		<-ctx.Done()
		callOff()
		return nil // The destination took it after all.
	})
	config := relay.Config{Routes: []relay.Route{old.route()}, Lease: 2 * time.Second}
	config.Routes[0].Timeout = time.Hour
	r.enqueue(ev("a1"), ev("a2"))
	r.startWith(testenv.Open(t, proxy.URL).Pool, config)
	r.until("the send", func() bool { return old.called() > 0 })
	proxy.Stall()
	var standby receiver
	r.start(standby.route())
	r.expect(&standby, "a1 a2")
	<-calledOff
	r.expect(old, "a1")
}

func TestRelayOutlastsADatabaseThatIsDown(t *testing.T) {
	r := onPostgres(t)
	proxy := testenv.NewProxy(t, r.URL)
	pool := testenv.Open(t, proxy.URL).Pool
	proxy.Refuse()
	var sink receiver
	r.startWith(pool, relay.Config{Routes: []relay.Route{sink.route()}})
	r.until("the complaint", func() bool { return strings.Contains(r.logged(), "the database fails") })
	proxy.Resume()
	r.enqueue(ev("a1"))
	r.drained("default")
	proxy.Cut()
	r.enqueue(ev("a2"))
	r.expect(&sink, "a1 a2")
}

func TestRoutesSpreadOverRelays(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		config := relay.Config{Lease: 3 * time.Second}
		for i := range 4 {
			config.Routes = append(config.Routes, relay.Route{Name: fmt.Sprint(i), Sink: transport.Discard})
		}
		shares := func(want int) func() bool {
			return func() bool {
				owned := map[string]int{}
				for _, route := range config.Routes {
					owned[r.route(route.Name).Owner]++
				}
				return owned[""] == 0 && owned[r.route("0").Owner] == want && len(owned) == 4/want
			}
		}
		r.startWith(r.Pool, config)
		r.until("one relay to have all", shares(4))
		stop := r.startWith(r.Pool, config)
		r.until("each to have half", shares(2))
		stop()
		r.until("the first to have all again", shares(4))
	})
}

func TestRouteThatDiffersFromTheStoredOneIsRefused(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		var sink receiver
		r.enqueue(ev("a1"))
		route := sink.route()
		route.Topics = []string{"orders", "a"}
		r.start(route)
		r.drained("default")
		for want, change := range map[string]func(*relay.Route){
			"a changed filter is a new route": func(route *relay.Route) { route.Topics = nil },
			"handoff route move default":      func(route *relay.Route) { route.Sink, route.Topics = transport.Discard, []string{"a,orders"} },
			"say where it starts":             func(route *relay.Route) { route.Name = "new" },
			"in the future":                   func(route *relay.Route) { route.Name, route.From = "new", relay.Since(time.Now().Add(time.Hour)) },
			"is not \"beginning\"":            func(route *relay.Route) { route.From = "yesterday" },
			"a name is":                       func(route *relay.Route) { route.Name = "two words" },
			"has no sink":                     func(route *relay.Route) { route.Sink = nil },
			"pattern that is empty":           func(route *relay.Route) { route.Topics = []string{""} },
		} {
			changed := route
			change(&changed)
			if err := relay.Run(r.Context(), r.Pool, relay.Config{Routes: []relay.Route{changed}}); err == nil || !strings.Contains(err.Error(), want) {
				r.Errorf("got %v, want %q", err, want)
			}
		}
	})
}

func TestNewRouteStartsWhereItIsTold(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		r.enqueue(ev("a1"), ev("a2"))
		r.age(`event_id = 'a1'`)
		starts := map[relay.Start]string{relay.Beginning: "a1 a2 a3", relay.Since(time.Now().Add(-time.Hour)): "a2 a3", relay.Now: "a3"}
		config, sinks := relay.Config{Retention: relay.Forever}, map[relay.Start]*receiver{}
		for from := range starts {
			sinks[from] = new(receiver)
			route := sinks[from].route()
			route.Name, route.From = fmt.Sprint(len(sinks)), from
			config.Routes = append(config.Routes, route)
		}
		r.startWith(r.Pool, config)
		r.drained("1")
		r.enqueue(ev("a3"))
		for from, want := range starts {
			r.expect(sinks[from], want)
		}
	})
}

func TestPauseMoveAndDeleteTakeEffectOnARunningRelay(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		sink := new(receiver).failing(retry.Reject(errors.New("no")), "b1")
		done := make(chan error)
		go func() {
			done <- relay.Run(r.Context(), r.Pool, relay.Config{Routes: []relay.Route{sink.route()}, Logger: r.logger(), Lease: 3 * time.Second})
		}()
		pause := func() {
			r.must(r.store.SetPaused(r.Context(), "default", true))
			r.until("the owner to let go", func() bool { return r.route("default").Owner == "" })
		}
		resume := func() { r.must(r.store.SetPaused(r.Context(), "default", false)) }
		r.enqueue(ev("a1"))
		r.expect(sink, "a1")
		pause()
		r.enqueue(ev("a2"))
		now := store.Start{Said: true, Now: true}
		if err := r.store.Move(r.Context(), "default", "", now, false); err == nil || !strings.Contains(err.Error(), "not delivered 1 events") {
			r.Fatalf("moving past an event: %v", err)
		}
		r.must(r.store.Move(r.Context(), "default", "", now, true))
		r.enqueue(ev("a3"))
		resume()
		r.expect(sink, "a1 a3")
		r.must(r.store.Move(r.Context(), "default", "", store.Start{Said: true}, false))
		r.expect(sink, "a1 a3 a1 a2 a3")

		r.enqueue(ev("b1"))
		r.until("the death", func() bool { return len(r.dead("default")) == 1 })
		if err := r.store.Delete(r.Context(), "default", false); err == nil || !strings.Contains(err.Error(), "1 undelivered") {
			r.Fatalf("deleting a route with a dead event: %v", err)
		}
		r.must(r.store.Delete(r.Context(), "default", true))
		if err := <-done; err == nil || !strings.Contains(err.Error(), `no route "default"`) || len(r.dead("default")) > 0 {
			r.Fatalf("the relay ended with %v", err)
		}
	})
}
