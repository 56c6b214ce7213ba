// Package rabbitmq delivers events to RabbitMQ over AMQP 0-9-1, and receives them from it.
package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/template"
	"github.com/handoff/handoff/transport"
)

const (
	sends     = 8
	batchSize = 512
	// surelyFits is a payload size that a broker is trusted to take before it has taken one.
	surelyFits = 64 << 10
)

// SinkOptions configure a [Sink]. With the zero value an event's routing key is its topic.
type SinkOptions struct {
	// Mapping gives the routing key and further headers.
	Mapping transport.Mapping
	// Access gives the user and password, and TLS.
	Access transport.Access
	// Timeout bounds one send. The default is 10 seconds.
	Timeout time.Duration
}

// A Sink publishes persistent messages to one exchange, and confirms each once it has reached a queue and
// RabbitMQ has confirmed it. It declares nothing. It implements [transport.Sink].
type Sink struct {
	servers     *broker.Servers
	exchange    string
	mapping     *template.Mapping
	timeout     time.Duration
	connections *broker.Keeper[*connection]
}

// NewSink returns a sink for amqp://[user:password@]host[:port][,host[:port]…][/VHOST][?exchange=NAME], or
// amqps://… for TLS. Without an exchange, the routing key names a queue.
// It connects when it first sends, and again whenever the connection is lost.
func NewSink(url string, options SinkOptions) (_ *Sink, err error) {
	s := new(Sink)
	if s.servers, err = parseServers(url, options.Access); err == nil {
		s.mapping, err = template.Compile(options.Mapping, rules)
	}
	if err == nil {
		s.timeout, err = broker.Timeout(options.Timeout)
	}
	if err != nil {
		return nil, fmt.Errorf("rabbitmq: %w", err)
	}
	s.exchange, s.connections = s.servers.Query.Get("exchange"), broker.NewKeeper(s.servers, connect)
	return s, nil
}

// With a longer name of a header, the client would close the connection under all other events.
var rules = template.Rules{
	CheckTarget: checkRoutingKey, Reserved: reserved, EscapeTarget: template.OneWord,
	MaxHeaderName: maxName - (len("cloudEvents_") - len("ce-")),
}

func checkRoutingKey(key string) error {
	if len(key) > maxName {
		return errors.New("a routing key has at most 255 bytes")
	}
	return nil
}

// reserved includes the two headers that add routing keys.
func reserved(name string) bool {
	return name == "CC" || name == "BCC" || cloudevents.AMQP.Reserves(name)
}

// Limits implements [transport.Sink]. PerKey is 1 because a queue takes a message after refusing the one before.
func (*Sink) Limits() transport.Limits {
	return transport.Limits{Sends: sends, Events: batchSize, PerKey: 1}
}

// Destination implements [transport.Sink].
func (s *Sink) Destination() string {
	if s.exchange == "" {
		return s.servers.Destination()
	}
	return s.servers.Destination() + "?exchange=" + url.QueryEscape(s.exchange)
}

// Close closes the connection. What is not yet confirmed fails.
func (s *Sink) Close() error {
	s.connections.Close()
	return nil
}

// Send implements [transport.Sink].
func (s *Sink) Send(ctx context.Context, batch transport.Batch) {
	s.connections.Send(ctx, batch, s.mapping, s.timeout, func(ctx context.Context, c *connection, _ *broker.Link, groups []broker.Group) {
		(&flight{Sink: s, connection: c, batch: batch}).run(ctx, groups)
	})
}

// A connection lends a channel to each send, so that one which the broker closes takes no other send with it.
type connection struct {
	conn session
	link *broker.Link
	idle chan *channel
	// fits is a payload size that the broker takes.
	fits atomic.Int64
	// alarm says why the broker has stopped reading, if it has.
	alarm atomic.Pointer[amqp.Blocking]
}

func connect(link *broker.Link) (*connection, error) {
	conn, err := dial(link)
	if err != nil {
		return nil, err
	}
	c := &connection{conn: conn, link: link, idle: make(chan *channel, sends)}
	c.fits.Store(surelyFits)
	alarms := conn.NotifyBlocked(make(chan amqp.Blocking, 1))
	link.Go(func() {
		for alarm := range alarms {
			c.alarm.Store(&alarm)
		}
	})
	return c, nil
}

// A channel is in confirm mode, and has nothing under way while it is idle.
type channel struct {
	*amqp.Channel
	// returns has room for all that is under way, since the client drops a return that has to wait.
	returns chan amqp.Return
	closed  chan *amqp.Error
}

func (c *connection) borrow() (*channel, error) {
	for {
		select {
		case ch := <-c.idle:
			if !ch.IsClosed() {
				return ch, nil
			}
		default:
			ch, err := c.conn.Channel()
			if err != nil {
				return nil, err
			}
			return &channel{ch, ch.NotifyReturn(make(chan amqp.Return, batchSize)), ch.NotifyClose(make(chan *amqp.Error, 1))}, ch.Confirm(false)
		}
	}
}

func (c *connection) giveBack(ch *channel) {
	select {
	case c.idle <- ch:
	default:
		c.discard(ch)
	}
}

func (c *connection) discard(ch *channel) { c.link.Go(func() { _ = ch.Close() }) }
