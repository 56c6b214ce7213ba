package relay_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	client "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/nats"
)

var errPoison = retry.Reject(errors.New("poison"))

// deliverAll runs the default route until it is drained.
func (r *rig) deliverAll() {
	r.Helper()
	stop := r.start(new(receiver).route())
	r.drained("default")
	stop()
}

func (r *rig) replay(request admin.ReplayRequest) admin.ReplayPlan {
	r.Helper()
	plan, err := admin.StartReplay(r.Context(), r.store, request)
	r.must(err)
	return plan
}

func (r *rig) progress(name string) admin.ReplayProgress {
	r.Helper()
	progress, err := admin.ReadReplay(r.Context(), r.store, name)
	r.must(err)
	return progress
}

func (r *rig) replayEnds(name, state string, sent int64) {
	r.Helper()
	r.until("the replay to end", func() bool { return r.progress(name).State != admin.ReplayRunning })
	if got := r.progress(name); got.State != state || got.Sent != sent || r.parked(name) != (store.Parked{}) {
		r.Fatalf("the replay ended as %+v, want %s with %d sent and nothing parked", got, state, sent)
	}
}

func TestReplaySendsOnlyWhatItsRouteIsDoneWith(t *testing.T) {
	onEachDriver(t, func(r *rig) {
		var first, again receiver
		delayed := ev("d1")
		delayed.DeliverAt = time.Now().Add(time.Hour)
		r.enqueue(ev("a1"), ev("b1"), ev("b2"), ev("c1"), ev("c2"), delayed, ev("e1"), ev("a2"))
		stop := r.start(first.failing(errPoison, "b1", "c1").route())
		r.until("two dead events", func() bool { return r.parked("default").Dead == 2 })
		_, err := r.store.SkipDead(r.Context(), store.Selection{Route: "default", Key: "c"})
		r.must(err)
		r.expect(&first, "a1 a2 c2 e1")
		stop()
		r.erase(admin.EraseRequest{Key: "e"})
		r.enqueue(ev("f1"))

		plan := r.replay(admin.ReplayRequest{All: true})
		if want := (store.LeftOut{Erased: 1, Skipped: 1, Parked: 3, NotReached: 1}); plan.LeftOut != want ||
			plan.Duplicates != 3 || plan.Keys != 2 || plan.Topics["orders"] != 3 || !strings.Contains(plan.Waits, "no relay") {
			r.Fatalf("the plan is %+v, and waits because %q", plan.ReplayPlan, plan.Waits)
		}
		r.start(again.route())
		r.replayEnds(plan.Name, admin.ReplayFinished, 3)
		r.expect(&again, "a1 a2 c2 f1")
	})
}

func TestReplaySelectsByTimeTopicAndKey(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		var sink receiver
		other, padded := ev("a4"), ev("a5")
		other.Topic, padded.Key = "users", "a "
		r.enqueue(ev("a1"), ev("a2"), ev("b1"), ev("a3"), other, padded, ev("a6"))
		r.exec(`UPDATE handoff_events SET created_at = '2020-01-01 00:00:00' WHERE event_id = 'a1'`)
		r.exec(`UPDATE handoff_events SET created_at = '2022-01-01 00:00:00' WHERE event_id NOT IN ('a1', 'a6')`)
		route := sink.route()
		route.From = relay.Now
		r.startWith(r.Pool, relay.Config{Routes: []relay.Route{route}, Retention: relay.Forever})
		r.drained("default")
		plan := r.replay(admin.ReplayRequest{Since: "2021-01-01T00:00:00Z", Until: "24h", Topics: "none, ord*", Key: "a"})
		if plan.BeforeStart != 2 || plan.Duplicates != 0 || plan.Trimmed {
			r.Fatalf("the plan is %+v", plan.ReplayPlan)
		}
		r.replayEnds(plan.Name, admin.ReplayFinished, 2)
		r.expect(&sink, "a2 a3")
	})
}

func TestReplayLeavesALateCommitToItsRoute(t *testing.T) {
	r := onPostgres(t)
	var sink receiver
	r.enqueue(ev("a1"))
	late := r.begin()
	r.enqueueIn(late, ev("b1"))
	r.enqueue(ev("a2"))
	r.deliverAll()
	plan := r.replay(admin.ReplayRequest{All: true})
	r.must(late.Commit(r.Context()))
	r.start(sink.route())
	r.replayEnds(plan.Name, admin.ReplayFinished, 2)
	r.expect(&sink, "a1 a2 b1")
}

func TestReplayKeepsOrderThroughARestartAndHoldsRetention(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		const n = 1500
		var sink receiver
		r.fill(n, `'t'`, `concat('k', i % 20)`)
		r.deliverAll()
		plan := r.replay(admin.ReplayRequest{Topics: "t"})
		if trim, err := r.store.Trim(r.Context(), 0); err != nil || trim.Deleted > 0 {
			r.Fatalf("retention did %+v, %v", trim, err)
		}
		stop := r.start(sink.answerWith(func(_ context.Context, e handoff.Event) error {
			if e.Seq > n/2 {
				return retry.Unreachable(errors.New("down"))
			}
			return nil
		}).route())
		r.until("a part of the replay", func() bool { return r.progress(plan.Name).Sent > 0 })
		stop()
		r.start(sink.answerWith(nil).route())
		r.replayEnds(plan.Name, admin.ReplayFinished, n)
		r.expectOnceInOrder(&sink, n)

		_, err := r.store.Trim(r.Context(), 0)
		r.must(err)
		if plan, err = admin.PlanReplay(r.Context(), r.store, admin.ReplayRequest{Since: "1h"}); err != nil || !plan.Trimmed || plan.Events != 1 {
			r.Fatalf("after retention the plan is %+v, %v", plan.ReplayPlan, err)
		}
	})
}

func TestDeadEventHoldsOnlyItsReplay(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		var sink receiver
		r.enqueue(ev("a1"), ev("a2"), ev("b1"), ev("c1"))
		r.deliverAll()
		name := r.replay(admin.ReplayRequest{All: true}).Name
		r.start(sink.failing(errPoison, "a1", "c1").route())
		r.until("only dead events", func() bool { p := r.progress(name); return p.OnlyDead && p.Dead == 2 })
		r.enqueue(ev("a3"))
		r.expect(&sink, "a3 b1")
		sink.answerWith(nil)
		_, err := r.store.RetryDead(r.Context(), store.Selection{Route: name, Key: "a"})
		r.must(err)
		r.until("the retry", func() bool { return r.progress(name).Sent == 3 })
		_, err = r.store.SkipDead(r.Context(), store.Selection{Route: name})
		r.must(err)
		r.replayEnds(name, admin.ReplayFinished, 3)
		r.expect(&sink, "a3 a1 a2 b1")
	})
}

func TestReplayFollowsItsRoute(t *testing.T) {
	r := onPostgres(t)
	var sink receiver
	r.enqueue(ev("a1"), ev("a2"))
	r.deliverAll()
	// So slow that only the first event goes.
	one, two := r.replay(admin.ReplayRequest{All: true, Rate: 0.001}).Name, r.replay(admin.ReplayRequest{All: true, Rate: 0.001}).Name
	stop := r.start(sink.route())
	r.until("both to begin", func() bool { return r.progress(one).Sent+r.progress(two).Sent == 2 })
	r.must(r.store.SetPaused(r.Context(), one, true))
	r.until("one to pause", func() bool { return r.route(one).Owner == "" })
	r.must(r.store.Delete(r.Context(), one, false))
	r.replayEnds(one, admin.ReplayCancelled, 1)
	r.must(r.store.SetPaused(r.Context(), "default", true))
	r.until("the other to pause with its route", func() bool { return r.route(two).Owner == "" })
	stop()
	r.must(r.store.Move(r.Context(), "default", "discard:", store.Start{}, false))
	if to := r.route(two).Destination; to != "discard:" {
		t.Errorf("after the move, the replay goes to %s", to)
	}
	r.must(r.store.Delete(r.Context(), "default", false))
	r.replayEnds(two, admin.ReplayCancelled, 1)
	r.expect(&sink, "a1 a1")
}

func TestReplayEndsWhenTheLogMovesBack(t *testing.T) {
	r := onPostgres(t)
	r.enqueue(ev("a1"), ev("a2"))
	r.deliverAll()
	name := r.replay(admin.ReplayRequest{All: true}).Name
	r.exec(`TRUNCATE handoff_events RESTART IDENTITY`)
	r.start(new(receiver).route())
	r.replayEnds(name, admin.ReplayCancelled, 0)
}

// narrow is a sink that takes four sends at once.
type narrow struct{ transport.Sink }

func (narrow) Limits() transport.Limits { return transport.Limits{Sends: 4} }

func TestReplaysShareTheSinkWithoutStarvingTheirRoute(t *testing.T) {
	r := onPostgres(t)
	var (
		sink    receiver
		running atomic.Int64
		release = make(chan struct{})
	)
	r.fill(10, `'old'`, `concat(i)`)
	r.deliverAll()
	names := []string{r.replay(admin.ReplayRequest{All: true}).Name, r.replay(admin.ReplayRequest{All: true}).Name}
	route := sink.answerWith(func(_ context.Context, e handoff.Event) error {
		if n := running.Add(1); n > 4 {
			t.Errorf("the sink has %d sends at once", n)
		}
		defer running.Add(-1)
		if e.Topic != "orders" {
			<-release
		}
		return nil
	}).route()
	route.Sink = narrow{route.Sink}
	r.start(route)
	func() {
		defer close(release)
		r.until("the replays to hang", func() bool {
			return running.Load() >= 2 && r.route(names[0]).Owner != "" && r.route(names[1]).Owner != ""
		})
		r.enqueue(ev("a1"))
		r.expect(&sink, "a1")
		r.fill(10, `'new'`, `concat(i)`)
		r.until("the route to hang too", func() bool { return running.Load() >= 4 })
	}()
	for _, name := range names {
		r.replayEnds(name, admin.ReplayFinished, 10)
	}
}

func TestSkippedEventIsRememberedWhileItIsInTheLog(t *testing.T) {
	r := onPostgres(t)
	r.enqueue(ev("a1"), ev("b1"))
	r.must(r.store.Register(r.Context(), store.NewRoute{Definition: store.Definition{Name: "behind", Kind: store.LogRoute, Topics: "*"}}))
	stop := r.start(new(receiver).failing(errPoison, "a1").route())
	r.until("a dead event", func() bool { return r.parked("default").Dead == 1 })
	stop()
	_, err := r.store.SkipDead(r.Context(), store.Selection{Route: "default"})
	r.must(err)
	_, err = r.store.Trim(r.Context(), 0)
	r.must(err)
	if plan := r.replay(admin.ReplayRequest{Route: "default", Key: "a"}); plan.Name != "" || plan.LeftOut.Skipped != 1 {
		t.Fatalf("the plan is %+v", plan.ReplayPlan)
	}
}

func TestPlansCoverALogOfManyPages(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		const n = 20_500
		r.fill(n, `'t'`, `concat('k', i % 2000)`)
		r.must(r.store.Register(r.Context(), store.NewRoute{
			Definition: store.Definition{Name: "default", Kind: store.LogRoute, Topics: "*", Destination: "func:"}, Start: store.Start{Said: true, Now: true},
		}))
		if plan, err := admin.PlanReplay(r.Context(), r.store, admin.ReplayRequest{}); err != nil || plan.Events != n || plan.Keys != 2000 {
			r.Fatalf("the plan is %+v, %v", plan.ReplayPlan, err)
		}
		if erased := r.erase(admin.EraseRequest{Key: "k1"}); erased.Events != 11 {
			r.Fatalf("erased %+v", erased.ErasePlan)
		}
		var sink receiver
		name := r.replay(admin.ReplayRequest{Key: "k0"}).Name
		r.start(sink.route())
		r.replayEnds(name, admin.ReplayFinished, 10)
		r.expectOnceInOrder(&sink, 10)
	})
}

func TestJetStreamDoesNotSwallowAReplay(t *testing.T) {
	url, subject := testenv.NATS(t), testenv.Name()
	r := onPostgres(t)
	conn, err := client.Connect(url)
	r.must(err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	r.must(err)
	stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: subject, Subjects: []string{subject}, Duplicates: time.Hour})
	r.must(err)
	sink, err := nats.NewSink(url, nats.SinkOptions{})
	r.must(err)
	t.Cleanup(func() { r.must(sink.Close()) })
	r.fill(5, `'`+subject+`'`, `'k'`)
	stop := r.start(relay.Route{Sink: sink})
	r.drained("default")
	stop()
	names := []string{r.replay(admin.ReplayRequest{All: true}).Name, r.replay(admin.ReplayRequest{All: true}).Name}
	// A repeat that nobody asked for is still dropped.
	r.must(r.Pool.Run(t.Context(), db.Statement{SQL: `UPDATE handoff_routes SET mark = 0, low = 0 WHERE name = 'default'`}))
	r.start(relay.Route{Sink: sink})
	for _, name := range names {
		r.replayEnds(name, admin.ReplayFinished, 5)
	}
	r.drained("default")
	info, err := stream.Info(t.Context())
	if r.must(err); info.State.Msgs != 15 {
		t.Fatalf("the stream has %d messages, want 15", info.State.Msgs)
	}
}
