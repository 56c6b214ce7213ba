package metrics_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/idempotency"
	"github.com/handoff/handoff/inbox"
	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/testapp"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/metrics"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func scrape(m *metrics.Metrics) string {
	w := httptest.NewRecorder()
	m.Handler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return w.Body.String()
}

// lacks returns the lines of want that are not in a scrape.
func lacks(m *metrics.Metrics, want string) (missing []string) {
	got := scrape(m)
	for line := range strings.Lines(strings.TrimSpace(want)) {
		if line = strings.TrimSpace(line); !strings.Contains(got, "\n"+line+"\n") {
			missing = append(missing, line)
		}
	}
	return missing
}

func wantLines(t *testing.T, m *metrics.Metrics, want string) {
	t.Helper()
	if missing := lacks(m, want); missing != nil {
		t.Errorf("%q is not in\n%s", missing, scrape(m))
	}
}

func awaitLines(t *testing.T, m *metrics.Metrics, want string) {
	t.Helper()
	defer wantLines(t, m, want) // It tells what is missing if the wait ends the test.
	testenv.Eventually(t, "the metrics", func() bool { return lacks(m, want) == nil })
}

// background runs until the test ends.
func background(t *testing.T, run func(context.Context) error) {
	var running sync.WaitGroup
	running.Go(func() { testenv.Require(t, run(t.Context())) })
	t.Cleanup(running.Wait)
}

// An inlet is a receiver whose messages the test hands in.
type inlet chan transport.Message

func (inlet) Exclusive() bool { return false }
func (inlet) Source() string  { return "test:" }

func (in inlet) Receive(ctx context.Context, intake transport.Intake) error {
	for {
		select {
		case m := <-in:
			if err := intake.Take(ctx, m); err != nil {
				m.Done(err)
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (in inlet) deliver(t *testing.T, id, payload string) {
	done := make(chan error, 1)
	in <- transport.Message{Event: handoff.Event{Topic: "orders", Key: id[:1], ID: id, Payload: []byte(payload)}, Done: func(err error) { done <- err }}
	testenv.Require(t, <-done)
}

func TestScrapeTellsTheStateAndHasEveryMetricThatIsNamed(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		m := metrics.New(metrics.Options{Database: a.Pool, Logger: a.Logger})
		a.Exec(`CREATE TABLE outbox (id varchar(36) PRIMARY KEY, aggregate_type varchar(36), aggregate_id varchar(36), event_type varchar(36),
			payload text, created_at timestamp NULL, published_at timestamp NULL)`)
		tx := a.Begin()
		a.Must(a.Box.Enqueue(a.Context(), tx,
			handoff.Event{Topic: "private", Key: "private-1"}, handoff.Event{Topic: "private", Key: "private-2", Type: "poison"},
			handoff.Event{Topic: "private", Key: "private-2"}, handoff.Event{Topic: "private", DeliverAt: time.Now().Add(time.Hour)}))
		a.Must(tx.Commit(a.Context()))
		background(a.T, func(ctx context.Context) error {
			return relay.Run(ctx, a.Pool, relay.Config{
				Middleware: []relay.Middleware{m.Relay}, Logger: a.Logger, Adopt: []relay.Table{{Name: "outbox"}},
				Routes: []relay.Route{{Name: "bus", Sink: transport.Func(func(_ context.Context, e handoff.Event) error {
					if e.Type == "poison" {
						return retry.Reject(errors.New("private"))
					}
					return nil
				})}},
			})
		})
		m.ObserveRequest(nil, idempotency.Committed)
		m.ObserveInbox("billing", inbox.Applied, 1)
		awaitLines(a.T, m, `
			handoff_database_up 1
			handoff_relay_events_total{outcome="confirmed",route="bus"} 1
			handoff_relay_events_total{outcome="rejected",route="bus"} 1
			handoff_relay_lag_seconds_count{route="bus"} 1
			handoff_route_backlog_events{kind="log",route="bus"} 2
			handoff_route_parked_events{kind="log",route="bus"} 2
			handoff_route_dead_events{kind="log",route="bus"} 1
			handoff_route_delayed_events{kind="log",route="bus"} 1
			handoff_route_delivered_events_total{kind="log",route="bus"} 1
			handoff_route_held_keys{kind="log",route="bus"} 1
			handoff_route_needs_attention{kind="log",route="bus"} 1
			handoff_route_owned{kind="log",route="bus"} 1
			handoff_route_paused{kind="log",route="bus"} 0
			handoff_route_stuck{kind="log",route="bus"} 1
			handoff_unrouted_events 0`)
		// Except in SQLite, the table's name starts with its schema's.
		pending := regexp.MustCompile(`handoff_table_pending_rows\{table="\S*outbox"\} 0`)
		a.Until("the adopted table", func() bool { return pending.MatchString(scrape(m)) })
		got := scrape(m)
		if strings.Contains(got, "private") {
			a.Errorf("the scrape has a topic, key or error:\n%s", got)
		}
		if problems, err := testutil.CollectAndLint(m); err != nil || len(problems) > 0 {
			a.Errorf("lint: %v %v", problems, err)
		}
		checkNames(a.T, got)
	})
}

// checkNames compares a scrape with the names in the rules, the dashboard and the manual.
func checkNames(t *testing.T, scrape string) {
	var text []byte
	for _, path := range []string{"deploy/prometheus/alerts.yaml", "deploy/prometheus/alerts_test.yaml", "deploy/grafana/dashboard.json", "docs/monitoring.md"} {
		var err error
		text, err = os.ReadFile("../" + path)
		testenv.Require(t, err)
		for _, name := range regexp.MustCompile(`handoff_\w+`).FindAllString(string(text), -1) {
			portable := !strings.HasPrefix(name, "handoff_process_") || runtime.GOOS == "linux"
			if portable && !regexp.MustCompile(`\n(# TYPE )?`+name+`[ {]`).MatchString(scrape) {
				t.Errorf("%s names %s, which no scrape has", path, name)
			}
		}
	}
	for _, name := range regexp.MustCompile(`# TYPE (\w+)`).FindAllStringSubmatch(scrape, -1) {
		if !strings.HasPrefix(name[1], "handoff_process_") && !strings.Contains(string(text), "`"+name[1]+"`") {
			t.Errorf("the manual lacks %s", name[1])
		}
	}
}

func TestReplayHasNoSeriesOfItsOwn(t *testing.T) {
	a := testapp.New(t, testenv.Open(t, testenv.SQLite(t)))
	m := metrics.New(metrics.Options{Database: a.Pool})
	a.Exec(`INSERT INTO handoff_events (topic, payload) VALUES ('orders', '{}')`)
	var sent atomic.Bool
	background(t, func(ctx context.Context) error {
		return relay.Run(ctx, a.Pool, relay.Config{Middleware: []relay.Middleware{m.Relay}, Logger: a.Logger, Routes: []relay.Route{{
			Sink: transport.Func(func(context.Context, handoff.Event) error {
				if sent.Swap(true) {
					return retry.Reject(errors.New("not again"))
				}
				return nil
			}),
		}}})
	})
	awaitLines(t, m, `handoff_route_delivered_events_total{kind="log",route="default"} 1`)
	replay, err := admin.StartReplay(t.Context(), a.Store, admin.ReplayRequest{All: true})
	a.Must(err)
	awaitLines(t, m, `
		handoff_relay_events_total{outcome="rejected",route="default"} 1
		handoff_replay_backlog_events 1
		handoff_replays_needing_attention 1`)
	if got := scrape(m); strings.Contains(got, replay.Name) {
		t.Errorf("the scrape names the replay:\n%s", got)
	}
}

func TestRequestsAreCountedByOutcome(t *testing.T) {
	a, m := testapp.New(t, testenv.Open(t, testenv.SQLite(t))), metrics.New(metrics.Options{})
	var handler http.Handler
	post := func(key string, status int) {
		r := httptest.NewRequest(http.MethodPost, "/"+strconv.Itoa(status), nil)
		r.Header.Set("Idempotency-Key", key)
		handler.ServeHTTP(httptest.NewRecorder(), r)
	}
	handler = idempotency.Handle(a.Box, func(*http.Request) string { return "user" }, func(w http.ResponseWriter, r *http.Request, _ db.Tx) error {
		status, err := strconv.Atoi(r.URL.Path[1:])
		if w.WriteHeader(status); status == http.StatusCreated {
			post("a", status) // While the first is at work.
		}
		return err
	}, idempotency.Options{Observe: m.ObserveRequest})
	for _, step := range []struct {
		key     string
		status  int
		outcome idempotency.Outcome
	}{
		{"a", 201, "committed"}, {"a", 201, "replayed"}, {"a", 200, "key-reused"}, {"", 200, "invalid"},
		{"b", 409, "refused"}, {"c", 429, "deferred"}, {"d", 503, "failed"},
	} {
		post(step.key, step.status)
		wantLines(t, m, `handoff_idempotent_requests_total{outcome="`+string(step.outcome)+`"} 1`)
	}
	wantLines(t, m, `handoff_idempotent_requests_total{outcome="in-flight"} 1`)
}

func TestInboxEventsAreCountedByOutcome(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		m, in := metrics.New(metrics.Options{}), make(inlet)
		var recovered atomic.Bool
		consumer, err := inbox.New(a.Box, "billing", func(_ context.Context, _ db.Tx, e handoff.Event) error {
			switch {
			case string(e.Payload) == "poison":
				return retry.Reject(errors.New("no"))
			case string(e.Payload) == "flaky" && !recovered.Swap(true):
				return errors.New("not yet")
			}
			return nil
		}, inbox.Options{Observe: m.ObserveInbox, Logger: a.Logger, Backoff: retry.Backoff{Initial: time.Millisecond}})
		a.Must(err)
		background(a.T, func(ctx context.Context) error { return consumer.Run(ctx, in) })
		for _, e := range [][2]string{{"a1", ""}, {"a1", ""}, {"b1", "poison"}, {"b2", ""}, {"b2", ""}, {"c1", "flaky"}} {
			in.deliver(a.T, e[0], e[1])
		}
		a.Must(consumer.Apply(a.Context(), handoff.Event{Topic: "orders", Key: "a", ID: "a1"}))
		awaitLines(a.T, m, `
			handoff_inbox_events_total{consumer="billing",outcome="applied"} 2
			handoff_inbox_events_total{consumer="billing",outcome="duplicate"} 3
			handoff_inbox_events_total{consumer="billing",outcome="failed"} 2
			handoff_inbox_events_total{consumer="billing",outcome="postponed"} 1`)
	})
}

func batchOf(route string, events int) transport.Batch {
	batch := transport.Batch{Route: route, Report: func(int, error) {}}
	for range events {
		batch.Events = append(batch.Events, &handoff.Event{Time: time.Now().Add(-time.Minute)})
	}
	return batch
}

func TestSendsAreCountedUnderTheirConfiguredRoute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := metrics.New(metrics.Options{})
		send := m.Relay("bus", func(_ context.Context, batch transport.Batch) {
			time.Sleep(2 * time.Second)
			batch.Report(0, nil)
			batch.Report(0, errors.New("only the first report counts"))
			batch.Report(1, retry.Down(errors.New("down")))
		})
		calledOff, cancel := context.WithCancel(t.Context())
		cancel()
		send(t.Context(), batchOf("bus", 3))
		send(t.Context(), batchOf("a-replay", 3))
		send(calledOff, batchOf("bus", 3))
		wantLines(t, m, `
			handoff_relay_events_total{outcome="confirmed",route="bus"} 3
			handoff_relay_events_total{outcome="outage",route="bus"} 2
			handoff_relay_events_total{outcome="failed",route="bus"} 2
			handoff_relay_send_duration_seconds_sum{route="bus"} 6
			handoff_relay_lag_seconds_sum{route="bus"} 124`)
		if strings.Contains(scrape(m), "a-replay") {
			t.Error("the replay has a label value of its own")
		}
	})
}

func TestSendAllocatesNothingPerEvent(t *testing.T) {
	send, batch := metrics.New(metrics.Options{}).Relay("bus", transport.Discard.Send), batchOf("bus", 1000)
	if n := testing.AllocsPerRun(10, func() { send(t.Context(), batch) }); n > 3 {
		t.Errorf("a batch takes %v allocations", n)
	}
}

// A silent database answers nothing.
type silent struct {
	db.Pool
	asked atomic.Int64
}

func (*silent) Dialect() db.Dialect { return db.Postgres }

func (s *silent) Run(ctx context.Context, _ ...db.Statement) error {
	s.asked.Add(1)
	<-ctx.Done()
	return ctx.Err()
}

func TestScrapesShareOneReadWithADeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		database := &silent{}
		m := metrics.New(metrics.Options{Database: database, Logger: slog.New(slog.DiscardHandler)})
		var scrapes sync.WaitGroup
		for range 20 {
			scrapes.Go(func() { wantLines(t, m, "handoff_database_up 0") })
		}
		scrapes.Wait()
		scrape(m)
		shared := database.asked.Load()
		time.Sleep(time.Second)
		if scrape(m); shared != 1 || database.asked.Load() != 2 {
			t.Errorf("21 scrapes asked %d times, and with one a second later %d times", shared, database.asked.Load())
		}
	})
}
