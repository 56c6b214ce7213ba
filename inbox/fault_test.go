package inbox_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	client "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/inbox"
	"github.com/handoff/handoff/internal/testapp"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/nats"
	"github.com/handoff/handoff/transport/webhook"
)

func TestDatabaseOutageStopsTheIntakeAndLosesNothing(t *testing.T) {
	a := testapp.OnPostgres(t)
	proxy := testenv.NewProxy(t, a.URL)
	ids, effects := numbered(8, 40)
	s := newSource(ids...)
	var once sync.Once
	down := make(chan struct{})
	start(testapp.Attach(t, testenv.Open(t, proxy.URL)), s, func(ctx context.Context, tx db.Tx, e handoff.Event) error {
		if e.ID == "c20" {
			once.Do(func() {
				proxy.Refuse()
				close(down)
			})
		}
		return record(ctx, tx, e)
	}, inbox.Options{MaxAttempts: 1, Lease: time.Second})
	<-down
	a.Until("the lease to lapse", func() bool {
		routes, err := a.Store.Routes(t.Context())
		return err == nil && routes[0].Owner == ""
	})
	if s.receives.Load() != 1 || s.unacknowledged() == 0 {
		t.Errorf("in the outage: %d calls of Receive, %d messages left", s.receives.Load(), s.unacknowledged())
	}
	proxy.Resume()
	settled(a, s, 0)
	a.WantEffects(effects)
}

func natsReceiver(a *testapp.App, url, stream string) transport.Receiver {
	receiver, err := nats.NewReceiver(url, nats.ReceiverOptions{Stream: stream})
	a.Must(err)
	return receiver
}

// newStream returns a stream, and the way to publish to it what [ev] would make of each id.
func newStream(a *testapp.App) (url, stream string, publish func(ids []string)) {
	url, stream = testenv.NATS(a), testenv.Name()
	conn, err := client.Connect(url)
	a.Must(err)
	a.Cleanup(conn.Close)
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(time.Minute))
	a.Must(err)
	_, err = js.CreateStream(a.Context(), jetstream.StreamConfig{Name: stream})
	a.Must(err)
	return url, stream, func(ids []string) {
		for _, id := range ids {
			_, err := js.PublishMsg(a.Context(), &client.Msg{Subject: stream, Data: []byte(id), Header: client.Header{"ce-id": {id}, "ce-subject": {id[:1]}}})
			a.Must(err)
		}
	}
}

// TestConsumerProcess consumes a stream, and dies in the handler of one event.
func TestConsumerProcess(t *testing.T) {
	a, arguments := testapp.AsChild(t)
	start(a, natsReceiver(a, arguments[0], arguments[1]), func(ctx context.Context, tx db.Tx, e handoff.Event) error {
		err := record(ctx, tx, e)
		if e.ID == arguments[2] {
			testapp.Crash()
		}
		return err
	}, inbox.Options{Lease: time.Second, Batch: 8})
	testapp.Ready("")
}

func TestJetStreamKeepsOrderThroughCrashesAndStandbys(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		url, stream, publish := newStream(a)
		ids, effects := numbered(6, 40)
		publish(ids[:len(ids)/2])
		a.Spawn("TestConsumerProcess", url, stream, "b10")
		a.Until("the first process to begin", func() bool { return a.Count("effects") > 0 })
		a.Spawn("TestConsumerProcess", url, stream, "e15")
		a.Until("the second process to take over", func() bool { return a.Count("handoff_routes WHERE fence > 1") > 0 })
		publish(ids[len(ids)/2:])
		for range 2 {
			start(a, natsReceiver(a, url, stream), record, inbox.Options{Lease: 2 * time.Second})
		}
		a.Until("all effects", func() bool { return a.Count("effects") >= 240 })
		a.WantEffects(effects)
	})
}

func TestMessageThatCrashesDescribeIsDead(t *testing.T) {
	a := testapp.OnPostgres(t)
	url, stream, publish := newStream(a)
	publish([]string{"a", "b1"})
	receiver, err := nats.NewReceiver(url, nats.ReceiverOptions{Stream: stream, Describe: func(e *transport.Event) { e.Type = e.ID[1:2] }})
	a.Must(err)
	start(a, receiver, record, inbox.Options{})
	a.Until("the other message", func() bool { return a.Effects() == "b1" })
	if dead := settled(a, newSource(), 1)[0]; !strings.Contains(dead.Error, "Describe panicked") {
		t.Errorf("the error is %q", dead.Error)
	}
}

func TestStatusSaysWhyNothingComesIn(t *testing.T) {
	a := testapp.OnPostgres(t)
	start(a, natsReceiver(a, testenv.NATS(t), "missing"), record, inbox.Options{Lease: 2 * time.Second})
	a.Until("the reason", func() bool { return a.Count(`handoff_routes WHERE trouble LIKE '%stream "missing"%'`) == 1 })
}

func TestWebhookAnswersOnlyAfterTheCommit(t *testing.T) {
	testapp.OnEachDriver(t, func(a *testapp.App) {
		secrets := []string{"whsec_c2VjcmV0"}
		serve := func() (sink *webhook.Sink, stop func()) {
			receiver, err := webhook.NewReceiver(webhook.ReceiverOptions{Secrets: secrets})
			a.Must(err)
			server := httptest.NewServer(receiver)
			a.Cleanup(server.Close)
			sink, err = webhook.NewSink(server.URL, webhook.SinkOptions{Secrets: secrets})
			a.Must(err)
			a.Cleanup(func() { _ = sink.Close() })
			return sink, start(a, receiver, record, inbox.Options{})
		}
		first, stop := serve()
		second, _ := serve()
		var want []string
		for i, id := range []string{"a1", "a2", "a3", "a4"} {
			e := ev(id)
			e.Time, want = time.Now(), append(want, id)
			for _, sink := range []*webhook.Sink{first, second, first}[i%2:] {
				a.Until("a confirmation", func() bool { return testenv.Send(a.Context(), sink, &e)[0] == nil })
				a.WantEffects(strings.Join(want, " "))
			}
		}
		if stop(); a.Pgx != nil {
			testenv.WantOutcome(a, testenv.Send(a.Context(), first, testenv.Event("orders"))[0], retry.Failed, http.StatusText(http.StatusServiceUnavailable))
		}
	})
}

func TestHandlerThatHidesTheEndOfItsTransactionLosesNoEvent(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		var hidden atomic.Bool
		s := newSource("a1", "b1", "c1")
		start(a, s, gate(a, s, func(ctx context.Context, tx db.Tx, e handoff.Event) error {
			if e.ID != "c1" || hidden.Swap(true) {
				return record(ctx, tx, e)
			}
			if a.LoseTransaction(ctx, tx); a.Dialect != db.SQLite { // There the next statement would commit by itself.
				_ = record(ctx, tx, e)
			}
			return nil
		}), inbox.Options{Workers: 1})
		a.Until("each event to be applied", func() bool { return s.unacknowledged() == 0 && a.Count("handoff_parked") == 0 })
		a.WantEffects("a1 b1 c1")
	})
}
