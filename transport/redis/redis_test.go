package redis_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	client "github.com/redis/go-redis/v9"

	"github.com/handoff/handoff/handofftest"
	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/redis"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func newSink(t *testing.T, url string, options redis.SinkOptions) *redis.Sink {
	t.Helper()
	if options.Timeout == 0 {
		options.Timeout = time.Hour
	}
	sink, err := redis.NewSink(url, options)
	return testenv.Closing(t, sink, err)
}

func send(t *testing.T, sink transport.Sink, topic string) error {
	return testenv.Send(t.Context(), sink, testenv.Event(topic))[0]
}

type stream struct {
	*client.Client
	t         *testing.T
	url, name string
}

func newStream(t *testing.T, url string) stream {
	options, err := client.ParseURL(url)
	testenv.Require(t, err)
	options.ReadTimeout, options.Protocol = time.Minute, 2
	return stream{testenv.Closing(t, client.NewClient(options), nil), t, url, testenv.Name()}
}

func (s stream) must(args ...any) {
	s.t.Helper()
	testenv.Require(s.t, s.Do(s.t.Context(), args...).Err())
}

func (s stream) entries(from string) []client.XMessage {
	entries, err := s.XRange(s.t.Context(), s.name, from, "+").Result()
	testenv.Require(s.t, err)
	return entries
}

func (s stream) events() (events []transport.Event) {
	for _, entry := range s.entries("-") {
		e := transport.Event{Payload: []byte(entry.Values["payload"].(string))}
		delete(entry.Values, "payload")
		for name, value := range entry.Values {
			cloudevents.Redis.Read(&e, name, value.(string))
		}
		events = append(events, e)
	}
	return events
}

func (s stream) receiver() transport.Receiver {
	receiver, err := redis.NewReceiver(s.url, redis.ReceiverOptions{Stream: s.name})
	testenv.Require(s.t, err)
	return receiver
}

const password = "hunter2secret"

// crashable returns a stream on a server of its own, and what kills and restarts that.
func crashable(t *testing.T) (*testenv.Server, stream, func() func()) {
	server := testenv.OwnRedis(t, "requirepass "+password)
	return server, newStream(t, testenv.WithUser(server.URL, ":"+password)+"/3"), func() func() {
		_ = server.Kill()
		return func() { _ = server.Start() }
	}
}

func TestSinkSuite(t *testing.T) {
	handofftest.TestSink(t, func(t *testing.T) handofftest.SinkFixture {
		server, s, stop := crashable(t)
		return handofftest.SinkFixture{
			Sink: newSink(t, s.url, redis.SinkOptions{}), Topic: s.name, Received: s.events, Stop: stop, Secrets: []string{password},
			Hang: func() func() { _ = server.Pause(); return func() { _ = server.Resume() } },
		}
	})
}

func TestReceiverSuite(t *testing.T) {
	handofftest.TestReceiver(t, func(t *testing.T) handofftest.ReceiverFixture {
		_, s, stop := crashable(t)
		return handofftest.ReceiverFixture{
			Open: s.receiver, Sink: newSink(t, s.url, redis.SinkOptions{}), Topic: s.name, Stop: stop, Secrets: []string{password},
			Foreign: func(ctx context.Context, payload []byte) { s.Do(ctx, "xadd", s.name, "*", "payload", payload) },
			Unacknowledged: func() int {
				return len(s.entries("(" + s.XInfoGroups(t.Context(), s.name).Val()[0].LastDeliveredID))
			},
		}
	})
}

func TestTemplatesAndThePayloadField(t *testing.T) {
	s := newStream(t, testenv.Redis(t))
	sink := newSink(t, s.url, redis.SinkOptions{PayloadField: "data", Mapping: transport.Mapping{
		Target: "{{" + s.name + "}}:{topic}", Headers: map[string]string{"_class": "shop.{type}"},
	}})
	e, clash := testenv.Event("주문 {key}"), testenv.Event("orders")
	clash.Headers = map[string]string{"data": "x"}
	outcomes := testenv.Send(t.Context(), sink, e, clash)
	testenv.Require(t, outcomes[0])
	testenv.WantOutcome(t, outcomes[1], retry.Rejected, `"data"`)
	s.name = "{" + s.name + "}:주문 {key}"
	if got := s.entries("-")[0].Values; got["data"] != string(e.Payload) || got["_class"] != "shop.OrderCreated" || got["ce-id"] != e.ID {
		t.Errorf("the entry is %v", got)
	}
}

func TestUnusableStreamHoldsNoOther(t *testing.T) {
	server := testenv.OwnRedis(t, "user narrow on >pw ~t* +multi +exec +xadd", "user single on >pw ~* +xadd")
	s, text := newStream(t, server.URL), testenv.Name()
	s.must("set", text, "no stream")
	outcomes := testenv.Send(t.Context(), newSink(t, testenv.WithUser(s.url, "narrow:pw"), redis.SinkOptions{}),
		testenv.Event(text), testenv.Event("forbidden"), testenv.Event(s.name))
	testenv.WantOutage(t, outcomes[0], false, text, "WRONGTYPE")
	testenv.WantOutage(t, outcomes[1], false, "forbidden", "NOPERM")
	testenv.Require(t, outcomes[2])

	testenv.WantOutage(t, send(t, newSink(t, testenv.WithUser(s.url, "single:pw"), redis.SinkOptions{}), s.name), true, "multi")
	if n := len(s.events()); n != 1 {
		t.Errorf("the stream has %d entries, want 1", n)
	}
}

// In a plain pipeline, the commands that follow one which met a passing fault are stored.
func TestNothingIsStoredAfterAFailure(t *testing.T) {
	s := newStream(t, testenv.OwnRedis(t).URL)
	sink := newSink(t, s.url, redis.SinkOptions{})
	ctx, stop := context.WithCancel(t.Context())
	var flapping sync.WaitGroup
	flapping.Go(func() {
		for ctx.Err() == nil {
			s.ConfigSet(t.Context(), "maxmemory", "1")
			s.ConfigSet(t.Context(), "maxmemory", "0")
			time.Sleep(time.Millisecond)
		}
	})
	var events []*transport.Event
	var outcomes []error
	failed, confirmed := 0, 0
	testenv.Eventually(t, "runs that fail and runs that pass", func() bool {
		run := testenv.Run(s.name, fmt.Sprint("key-", len(events)), 50)
		for _, e := range run {
			e.Payload = make([]byte, 4<<10) // The server then reads a run in many parts.
		}
		events, outcomes = append(events, run...), append(outcomes, testenv.Send(t.Context(), sink, run...)...)
		if err := outcomes[len(outcomes)-1]; err == nil {
			confirmed++
		} else {
			failed++
			testenv.WantOutage(t, err, true, "maxmemory")
		}
		return failed > 0 && confirmed > 0 && failed+confirmed >= 30
	})
	stop()
	flapping.Wait()
	testenv.WantPrefix(t, events, outcomes, s.events())
}

func TestFailureWithinATransactionStopsTheRun(t *testing.T) {
	s := newStream(t, testenv.Redis(t))
	s.must("xadd", s.name, "18446744073709551615-18446744073709551612", "payload", "")
	events := append(testenv.Run(s.name, "unsendable", 3), testenv.Run(s.name, "out of ids", 5)...)
	events[1].Headers = map[string]string{"payload": "x"}
	outcomes := testenv.Send(t.Context(), newSink(t, s.url, redis.SinkOptions{}), events...)
	if n := testenv.WantPrefix(t, events, outcomes, s.events()); n != 3 {
		t.Errorf("%d events are confirmed, want 3", n)
	}
}

func TestLargeBatchGoesInSeveralPipelinesInOrder(t *testing.T) {
	first, second := newStream(t, testenv.Redis(t)), newStream(t, testenv.Redis(t))
	events := append(testenv.Run(first.name, "first", 6), testenv.Run(second.name, "second", 6)...)
	for _, e := range events {
		e.Payload = make([]byte, 1<<20)
	}
	outcomes := testenv.Send(t.Context(), newSink(t, first.url, redis.SinkOptions{}), events...)
	if n := testenv.WantPrefix(t, events, outcomes, append(first.events(), second.events()...)); n != len(events) {
		t.Errorf("%d events are confirmed: %v", n, outcomes)
	}
}

func TestLostAnswerIsAnOutageAndIsNotResent(t *testing.T) {
	s := newStream(t, testenv.Redis(t))
	proxy := testenv.NewProxy(t, s.url)
	sink := newSink(t, proxy.URL, redis.SinkOptions{})
	testenv.Require(t, send(t, sink, s.name))
	proxy.StallReplies()
	outcome := make(chan error)
	go func() { outcome <- send(t, sink, s.name) }()
	testenv.Eventually(t, "the stream to store the event", func() bool { return len(s.events()) == 2 })
	proxy.Cut()
	proxy.Resume()
	testenv.WantOutage(t, <-outcome, true, "lost the connection")
	if n := len(s.events()); n != 2 {
		t.Errorf("the stream has %d entries, want 2", n)
	}
}

func TestSinkWaitsForReplicasAndFollowsThePrimary(t *testing.T) {
	first := testenv.OwnRedis(t, "repl-diskless-sync-delay 0")
	second := testenv.OwnRedis(t, "replicaof "+strings.Replace(first.Addr, ":", " ", 1))
	primary, replica := newStream(t, first.URL), newStream(t, second.URL)
	replica.name = primary.name
	both := second.URL + "," + first.Addr
	sink, careful := newSink(t, both, redis.SinkOptions{}), newSink(t, both, redis.SinkOptions{Replicas: 1, Timeout: 2 * time.Second})
	testenv.Require(t, send(t, sink, primary.name))
	testenv.Eventually(t, "a replica to acknowledge", func() bool { return send(t, careful, primary.name) == nil })
	stored := len(replica.events())
	if stored != len(primary.events()) {
		t.Errorf("the replica has only %d entries", stored)
	}

	replica.must("replicaof", "no", "one")
	testenv.WantOutage(t, send(t, careful, primary.name), true)
	host, port, _ := strings.Cut(second.Addr, ":")
	primary.must("replicaof", host, port)
	testenv.WantOutage(t, send(t, sink, primary.name), true, "READONLY")
	testenv.Require(t, send(t, sink, primary.name))
	if n := len(replica.events()); n != stored+1 {
		t.Errorf("the new primary has %d entries, want %d", n, stored+1)
	}
}

func TestTLSAndRotation(t *testing.T) {
	files := testenv.Certificates(t)
	server := testenv.OwnRedis(t, "port 0", "tls-port $PORT", "requirepass "+password,
		"tls-ca-cert-file "+files.CA, "tls-cert-file "+files.Cert, "tls-key-file "+files.Key)
	testenv.CheckAccess(t, files, password, "orders", func(access transport.Access) transport.Sink {
		return newSink(t, "rediss://"+server.Addr, redis.SinkOptions{Access: access})
	})
}

// A process that was paused past its lease reads on. It must take nothing from its successor.
func TestSecondReaderLeavesTheFirstNoGap(t *testing.T) {
	s := newStream(t, testenv.Redis(t))
	sink, events := newSink(t, s.url, redis.SinkOptions{}), testenv.Run(s.name, "key", 20)
	var readers, ready sync.WaitGroup
	for range 2 {
		ready.Add(1)
		readers.Go(func() {
			var open []transport.Message
			err := testenv.Receive(t.Context(), s.receiver(), func(m transport.Message) bool {
				if open = append(open, m); len(open) == 1 {
					ready.Done()
				}
				if m.Event.Seq != int64(len(open)) {
					t.Errorf("event %d came as number %d", m.Event.Seq, len(open))
				} else if len(open) < len(events) {
					return true
				}
				for _, m := range open {
					m.Done(nil)
				}
				return false
			})
			if !errors.Is(err, context.Canceled) {
				t.Error(err)
			}
		})
	}
	for _, e := range events {
		testenv.Require(t, testenv.Send(t.Context(), sink, e)[0])
		ready.Wait()
	}
	readers.Wait()
}

// The server's limit stands in for a network that cannot carry the whole backlog before the read times out.
func TestBacklogOfLargeEntriesIsReadInSmallParts(t *testing.T) {
	const total = 48
	s := newStream(t, testenv.OwnRedis(t, "appendonly no", "client-output-buffer-limit normal 12mb 0 0").URL)
	for range total {
		s.must("xadd", s.name, "*", "payload", make([]byte, 512<<10))
	}
	taken := 0
	err := testenv.Receive(t.Context(), s.receiver(), func(m transport.Message) bool {
		m.Done(nil)
		taken++
		return taken < total
	})
	if taken != total {
		t.Errorf("after %d entries: %v", taken, err)
	}
}

func TestGroupWithAnotherProgramsPendingEntriesIsRefused(t *testing.T) {
	s := newStream(t, testenv.Redis(t))
	s.must("xadd", s.name, "*", "payload", "")
	s.must("xgroup", "create", s.name, "billing", "0")
	s.must("xreadgroup", "group", "billing", "other", "streams", s.name, ">")
	if err := testenv.Receive(t.Context(), s.receiver(), nil); err == nil || !strings.Contains(err.Error(), "pending") {
		t.Errorf("got %v", err)
	}
}
