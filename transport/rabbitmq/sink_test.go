package rabbitmq_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/handoff/handoff/handofftest"
	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/rabbitmq"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func newSink(t *testing.T, url string, options rabbitmq.SinkOptions) *rabbitmq.Sink {
	t.Helper()
	if options.Timeout == 0 {
		options.Timeout = time.Hour
	}
	sink, err := rabbitmq.NewSink(url, options)
	return testenv.Closing(t, sink, err)
}

func send(t *testing.T, sink transport.Sink, topic string) error {
	return testenv.Send(t.Context(), sink, testenv.Event(topic))[0]
}

func openChannel(t *testing.T, url string) *amqp.Channel {
	t.Helper()
	conn, err := amqp.Dial(url)
	testenv.Require(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	testenv.Require(t, err)
	return ch
}

type queue struct {
	*amqp.Channel
	t         *testing.T
	url, name string
	taken     []amqp.Delivery
}

func newQueue(t *testing.T, url string, arguments amqp.Table) *queue {
	t.Helper()
	q := &queue{Channel: openChannel(t, url), t: t, url: url, name: testenv.Name()}
	_, err := q.QueueDeclare(q.name, true, false, false, false, arguments)
	testenv.Require(t, err)
	t.Cleanup(func() { _, _ = q.QueueDelete(q.name, false, false, false) })
	return q
}

// messages returns all that the queue has ever held.
func (q *queue) messages() []amqp.Delivery {
	for {
		d, ok, err := q.Get(q.name, true)
		if testenv.Require(q.t, err); !ok {
			return q.taken
		}
		q.taken = append(q.taken, d)
	}
}

func (q *queue) events() (events []transport.Event) {
	for _, d := range q.messages() {
		e := transport.Event{Payload: d.Body, ContentType: d.ContentType}
		for name, value := range d.Headers {
			cloudevents.AMQP.Read(&e, name, value.(string))
		}
		events = append(events, e)
	}
	return events
}

// disturbed returns a way to the shared node, and the means to break and to stall it.
func disturbed(t *testing.T) (address string, stop, hang func() func(), secrets []string) {
	proxy := testenv.NewProxy(t, testenv.RabbitMQ(t))
	return proxy.URL, func() func() { proxy.Refuse(); return proxy.Resume }, func() func() { proxy.Stall(); return proxy.Resume },
		[]string{testenv.RabbitMQPassword}
}

func TestSinkSuite(t *testing.T) {
	shared := testenv.RabbitMQ(t)
	handofftest.TestSink(t, func(t *testing.T) handofftest.SinkFixture {
		q := newQueue(t, shared, nil)
		address, stop, hang, secrets := disturbed(t)
		return handofftest.SinkFixture{
			Sink: newSink(t, address, rabbitmq.SinkOptions{}), Topic: q.name, Received: q.events,
			Stop: stop, Hang: hang, Secrets: secrets, Oversize: testenv.RabbitMQMaxMessage + 1,
		}
	})
}

func TestExistingConsumersFindTheirRoutingKeyHeadersAndProperties(t *testing.T) {
	q := newQueue(t, testenv.RabbitMQ(t), nil)
	testenv.Require(t, q.QueueBind(q.name, q.name+".*.OrderCreated", "amq.topic", false, nil))
	sink := newSink(t, q.url+"?exchange=amq.topic", rabbitmq.SinkOptions{Mapping: transport.Mapping{
		Target: "{topic}.{key}.{type}", Headers: map[string]string{"__TypeId__": "com.shop.{type}"},
	}})
	e := testenv.Event(q.name)
	e.Key = "ann@shop.example"
	testenv.Require(t, testenv.Send(t.Context(), sink, e)[0])
	d := q.messages()[0]
	if d.RoutingKey != q.name+".ann@shop%2Eexample.OrderCreated" || d.MessageId != e.ID || d.Type != e.Type || d.ContentType != "application/json" ||
		d.DeliveryMode != amqp.Persistent || d.Timestamp.Unix() != e.Time.Unix() ||
		d.Headers["__TypeId__"] != "com.shop.OrderCreated" || d.Headers["cloudEvents_subject"] != e.Key {
		t.Errorf("the message is %+v", d)
	}
}

func TestUnroutableEventsAreNotConfirmed(t *testing.T) {
	q := newQueue(t, testenv.RabbitMQ(t), nil)
	sink, missing := newSink(t, q.url, rabbitmq.SinkOptions{}), testenv.Name()
	events := testenv.Run(missing, "", sink.Limits().Events)
	// The event that has a queue shares its id with one that has none.
	events[7].Topic, events[7].ID = q.name, events[8].ID
	for range 2 {
		for i, err := range testenv.Send(t.Context(), sink, events...) {
			if i == 7 {
				testenv.Require(t, err)
			} else {
				testenv.WantOutage(t, err, false, missing, "bind one")
			}
		}
	}
}

func TestMissingExchangeIsAnOutageThatEnds(t *testing.T) {
	q := newQueue(t, testenv.RabbitMQ(t), nil)
	sink := newSink(t, q.url+"?exchange="+q.name, rabbitmq.SinkOptions{})
	for _, err := range testenv.Send(t.Context(), sink, testenv.Run("orders", "", 50)...) {
		testenv.WantOutage(t, err, true, "declare the exchange", q.name)
	}
	testenv.Require(t, errors.Join(q.ExchangeDeclare(q.name, "fanout", false, true, false, false, nil), q.QueueBind(q.name, "", q.name, false, nil)))
	testenv.Require(t, send(t, sink, "orders"))
}

func TestFullQueueHoldsNoOther(t *testing.T) {
	full := newQueue(t, testenv.RabbitMQ(t), amqp.Table{"x-max-length": 3, "x-overflow": "reject-publish"})
	roomy := newQueue(t, full.url, nil)
	var events []*transport.Event
	for i := range 100 {
		events = append(events, testenv.Run([]string{roomy.name, full.name}[i%2], fmt.Sprint(i), 1)...)
	}
	outcomes := testenv.Send(t.Context(), newSink(t, full.url, rabbitmq.SinkOptions{}), events...)
	testenv.WantOutage(t, outcomes[99], false, full.name, "make room")
	if n := testenv.WantPrefix(t, events, outcomes, append(full.events(), roomy.events()...)); n != 53 {
		t.Errorf("%d events are confirmed, want 53", n)
	}
}

func TestUnsendableEventIsRejectedAlone(t *testing.T) {
	q := newQueue(t, testenv.RabbitMQ(t), nil)
	events := testenv.Run(q.name, "", 6)
	events[5].Headers = map[string]string{"ce-" + strings.Repeat("x", 243): "the longest name"}
	events[0].Topic = strings.Repeat("x", 255)
	for i, name := range []string{"CC", "BCC", "cloudEvents_id", "ce-" + strings.Repeat("x", 244)} {
		events[i+1].Headers = map[string]string{name: q.name}
	}
	outcomes := testenv.Send(t.Context(), newSink(t, q.url, rabbitmq.SinkOptions{Mapping: transport.Mapping{
		Target: "shop.{topic}", Targets: map[string]string{q.name: q.name},
	}}), events...)
	for _, err := range outcomes[:5] {
		testenv.WantOutcome(t, err, retry.Rejected)
	}
	if testenv.Require(t, outcomes[5]); len(q.messages()) != 1 {
		t.Errorf("the queue has %d messages, want 1", len(q.taken))
	}
}

func TestAnyNodeOfTheListWillDo(t *testing.T) {
	q := newQueue(t, testenv.RabbitMQ(t), nil)
	down := testenv.NewProxy(t, q.url)
	down.Refuse()
	for range 5 {
		testenv.Require(t, send(t, newSink(t, down.URL+","+q.url, rabbitmq.SinkOptions{}), q.name))
	}
}

func TestLostConfirmIsAnOutage(t *testing.T) {
	q := newQueue(t, testenv.RabbitMQ(t), nil)
	proxy := testenv.NewProxy(t, q.url)
	sink := newSink(t, proxy.URL, rabbitmq.SinkOptions{})
	testenv.Require(t, send(t, sink, q.name))
	proxy.StallReplies()
	outcome := make(chan error)
	go func() { outcome <- send(t, sink, q.name) }()
	testenv.Eventually(t, "the queue to store the event", func() bool { return len(q.messages()) == 2 })
	proxy.Cut()
	testenv.WantOutage(t, <-outcome, true, "lost the connection")
}

// One node serves all of this, since each start takes seconds.
func TestTLSClosedChannelCrashAndAlarm(t *testing.T) {
	files := testenv.Certificates(t)
	secure, err := testenv.FreeAddr()
	testenv.Require(t, err)
	server := testenv.OwnRabbitMQ(t, "listeners.ssl.1 = "+secure, "ssl_options.verify = verify_peer", "ssl_options.fail_if_no_peer_cert = true",
		"ssl_options.cacertfile = "+files.CA, "ssl_options.certfile = "+files.Cert, "ssl_options.keyfile = "+files.Key,
		"max_message_size = 4096")
	other := newQueue(t, server.URL, nil)
	testenv.CheckAccess(t, files, testenv.RabbitMQPassword, other.name, func(access transport.Access) transport.Sink {
		return newSink(t, "amqps://handoff@"+secure+"/"+url.PathEscape("/"), rabbitmq.SinkOptions{Access: access})
	})

	q, sink := newQueue(t, server.URL, nil), newSink(t, server.URL, rabbitmq.SinkOptions{})
	// Under so low a limit the broker closes the channel in the middle of a batch.
	mixed := testenv.Run(other.name, "", 40)
	mixed[13].Payload, mixed[30].Payload = make([]byte, 5000), make([]byte, 5000)
	for i, err := range testenv.Send(t.Context(), sink, mixed...) {
		if i == 13 || i == 30 {
			testenv.WantOutcome(t, err, retry.Rejected, "max_message_size")
		} else {
			testenv.Require(t, err)
		}
	}

	events := testenv.Run(q.name, "", 200)
	outcomes := testenv.Send(t.Context(), sink, events...)
	testenv.Require(t, server.Kill())
	testenv.WantOutage(t, send(t, sink, q.name), true)
	testenv.Require(t, testenv.ConfigureRabbitMQ(server, "disk_free_limit.absolute = 100000GB"))
	testenv.Require(t, server.Start())
	q.Channel = openChannel(t, server.URL)
	if n := testenv.WantPrefix(t, events, outcomes, q.events()); n != len(events) {
		t.Errorf("%d events are confirmed", n)
	}

	testenv.Eventually(t, "the sink to name the alarm", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := testenv.Send(ctx, sink, testenv.Event(q.name))[0]
		return errors.Is(err, retry.ErrUnreachable) && strings.Contains(err.Error(), "low on disk")
	})
}
