package relay_test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var quickly = retry.Backoff{Initial: 5 * time.Millisecond, Max: 20 * time.Millisecond}

// A rig is a migrated database, and the log of the relays that run on it.
type rig struct {
	*testing.T
	testenv.Database
	store *store.Store

	mu  sync.Mutex
	log bytes.Buffer
}

func newRig(t *testing.T, d testenv.Database) *rig {
	r := &rig{T: t, Database: d, store: store.New(d.Pool)}
	_, err := r.store.Migrate(t.Context())
	r.must(err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(r.logged())
		}
	})
	return r
}

func onEachDriver(t *testing.T, test func(r *rig)) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, d testenv.Database) { test(newRig(t, d)) })
}

func onEachDialect(t *testing.T, test func(r *rig)) {
	t.Parallel()
	testenv.EachDialect(t, func(t *testing.T, d testenv.Database) { test(newRig(t, d)) })
}

func onPostgres(t *testing.T) *rig {
	t.Parallel()
	return newRig(t, testenv.Open(t, testenv.Postgres(t)))
}

func (r *rig) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func (r *rig) logger() *slog.Logger { return slog.New(slog.NewTextHandler(r, nil)) }

func (r *rig) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) until(what string, condition func() bool) {
	r.Helper()
	testenv.Eventually(r.T, what, condition)
}

func (r *rig) exec(sql string, args ...any) {
	r.Helper()
	r.must(r.try(sql, args...))
}

func (r *rig) try(sql string, args ...any) error {
	if r.Dialect == db.MySQL {
		sql = regexp.MustCompile(`\$\d`).ReplaceAllString(sql, "?")
	}
	return r.Pool.Run(r.Context(), db.Statement{SQL: sql, Args: args})
}

func (r *rig) number(sql string) (n int64) {
	r.Helper()
	r.must(r.Pool.Run(r.Context(), db.Statement{SQL: sql, Row: func(row db.Row) error { return row.Scan(&n) }}))
	return n
}

// fill inserts n events with plain SQL. topic and key are expressions over i, which is also the payload.
func (r *rig) fill(n int, topic, key string) {
	r.Helper()
	// Two small recursions, since MySQL allows only 1,000 steps.
	r.exec(fmt.Sprintf(`INSERT INTO handoff_events (topic, event_key, payload)
		WITH RECURSIVE d(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM d WHERE i < %d),
			n(i) AS (SELECT 1 + a.i * 200 + b.i FROM d a, d b WHERE a.i <= %d)
		SELECT %s, %s, concat(i) FROM n WHERE i <= %d ORDER BY i`, min(n, 199), n/200, topic, key, n))
}

func (r *rig) begin() db.Tx {
	r.Helper()
	tx, err := r.Pool.Begin(context.WithoutCancel(r.Context()), 0)
	r.must(err)
	r.Cleanup(tx.Rollback)
	return tx
}

func (r *rig) enqueueIn(tx db.Tx, events ...handoff.Event) {
	r.Helper()
	if r.Pgx != nil {
		r.must(handoff.New(r.Pgx).Enqueue(r.Context(), r.Pgx.Native(tx), events...))
	} else {
		r.must(handoff.New(r.SQL).Enqueue(r.Context(), r.SQL.Native(tx), events...))
	}
}

func (r *rig) enqueue(events ...handoff.Event) {
	r.Helper()
	tx := r.begin()
	r.enqueueIn(tx, events...)
	r.must(tx.Commit(r.Context()))
}

// ev returns an event whose id and payload are name, and whose key is name's first letter.
func ev(name string) handoff.Event {
	return handoff.Event{Topic: "orders", Key: name[:1], ID: name, Payload: []byte(name)}
}

// start runs a relay until the returned function, or the end of the test, stops it.
func (r *rig) start(routes ...relay.Route) (stop func()) {
	return r.startWith(r.Pool, relay.Config{Routes: routes})
}

func (r *rig) startWith(pool db.Pool, config relay.Config) (stop func()) {
	// On a loaded machine a short lease runs out, and the repeats that follow would fail tests that expect none.
	config.Logger, config.Lease = r.logger(), cmp.Or(config.Lease, time.Minute)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- relay.Run(ctx, pool, config) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			r.Errorf("relay: %v", err)
		}
	})
	r.Cleanup(stop)
	return stop
}

func (r *rig) route(name string) store.Route {
	r.Helper()
	routes, err := r.store.Routes(r.Context())
	r.must(err)
	route, _ := store.Find(routes, name)
	return route
}

func (r *rig) parked(route string) store.Parked {
	r.Helper()
	counts, err := r.store.ParkedCounts(r.Context())
	r.must(err)
	return counts[route]
}

func (r *rig) dead(route string) []store.Failure {
	r.Helper()
	dead, err := r.store.Failures(r.Context(), store.Selection{Route: route}, lanes.Dead, 1000, event.DefaultMaxPayload)
	r.must(err)
	return dead
}

// drained waits until the route has stored that it owes nothing.
func (r *rig) drained(name string) {
	r.Helper()
	r.until("route "+name+" to be drained", func() bool {
		route := r.route(name)
		backlog, err := r.store.Backlog(r.Context(), route.Definition)
		return err == nil && route.Name != "" && backlog.Events == 0 && r.parked(name).Undelivered() == 0
	})
}

// A receiver is a destination that remembers what it accepted.
type receiver struct {
	mu       sync.Mutex
	answer   func(ctx context.Context, e handoff.Event) error
	accepted []handoff.Event
	calls    int
}

func (s *receiver) answerWith(answer func(ctx context.Context, e handoff.Event) error) *receiver {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answer = answer
	return s
}

// failing answers err to the events of these ids.
func (s *receiver) failing(err error, ids ...string) *receiver {
	return s.answerWith(func(_ context.Context, e handoff.Event) error {
		if slices.Contains(ids, e.ID) {
			return err
		}
		return nil
	})
}

func (s *receiver) route() relay.Route {
	return relay.Route{Backoff: quickly, Sink: transport.Func(func(ctx context.Context, e handoff.Event) error {
		s.mu.Lock()
		answer := s.answer
		s.calls++
		s.mu.Unlock()
		if answer != nil {
			if err := answer(ctx, e); err != nil {
				return err
			}
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.accepted = append(s.accepted, e)
		return nil
	})}
}

func (s *receiver) events() []handoff.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clip(s.accepted)
}

func (s *receiver) called() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls
}

// ids lists the accepted events by key, and within a key in the order of arrival.
func (s *receiver) ids() string {
	events := slices.Clone(s.events())
	slices.SortStableFunc(events, func(a, b handoff.Event) int { return strings.Compare(a.Key, b.Key) })
	ids := make([]string, len(events))
	for i, e := range events {
		ids[i] = e.ID
	}
	return strings.Join(ids, " ")
}

func (r *rig) expect(s *receiver, ids string) {
	r.Helper()
	r.until("the events "+ids, func() bool { return len(s.ids()) >= len(ids) })
	if got := s.ids(); got != ids {
		r.Fatalf("accepted %s, want %s", got, ids)
	}
}

// expectOnceInOrder waits for n events and checks that none came twice and each key ascends.
func (r *rig) expectOnceInOrder(s *receiver, n int) {
	r.Helper()
	r.until(fmt.Sprint(n, " events"), func() bool { return len(s.events()) >= n })
	last := map[[2]string]int64{}
	for _, e := range s.events() {
		key := [2]string{e.Topic, e.Key}
		if e.Key == "" {
			key[1] = e.ID
		}
		if e.Seq <= last[key] {
			r.Fatalf("event %d of %q came after event %d", e.Seq, key, last[key])
		}
		last[key] = e.Seq
	}
	if got := len(s.events()); got != n {
		r.Fatalf("accepted %d events, want %d", got, n)
	}
}
