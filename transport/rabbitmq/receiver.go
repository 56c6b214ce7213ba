package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/transport"
)

// prefetch bounds the messages that are not acknowledged, and so what the client holds.
const prefetch = 512

// ReceiverOptions configure a [Receiver].
type ReceiverOptions struct {
	// Queue is the name of an existing classic or quorum queue. The default is the inbox consumer's name.
	Queue string
	// Describe, if set, can change each event, such as to take its id and key from the payload.
	// It must give the same result for every delivery.
	Describe func(e *transport.Event)
	// Access is as in [SinkOptions].
	Access transport.Access
}

// A Receiver is the only consumer of a queue. It implements [transport.Receiver].
//
// A message has no lasting place in a queue, so one with neither a message id nor an id from Describe
// cannot be told from a repeat. The inbox keeps it as dead.
type Receiver struct {
	options ReceiverOptions
	servers *broker.Servers
}

// NewReceiver returns a receiver for a URL as [NewSink] takes it. It connects when a consumer runs it.
func NewReceiver(url string, options ReceiverOptions) (*Receiver, error) {
	servers, err := parseServers(url, options.Access)
	if len(options.Queue) > maxName {
		err = cmp.Or(err, errors.New("the name of a queue has at most 255 bytes"))
	}
	if err != nil {
		return nil, fmt.Errorf("rabbitmq: %w", err)
	}
	return &Receiver{options, servers}, nil
}

// Exclusive implements [transport.Receiver]. A queue would spread one key over all its consumers.
func (*Receiver) Exclusive() bool { return true }

// Source implements [transport.Receiver].
func (r *Receiver) Source() string {
	if r.options.Queue == "" {
		return r.servers.Destination()
	}
	return r.servers.Destination() + " queue " + r.options.Queue
}

// Receive implements [transport.Receiver].
func (r *Receiver) Receive(ctx context.Context, intake transport.Intake) error {
	s := &subscription{
		reception: broker.Reception{Intake: intake, Describe: r.options.Describe},
		queue:     cmp.Or(r.options.Queue, intake.Consumer), done: make(chan uint64, prefetch),
	}
	return broker.Receive(ctx, r.servers, &s.reception, dial, s.run)
}

// A subscription is one call of Receive.
//
// It neither rejects a message nor cancels: either would let later messages pass. It closes its channel,
// and the queue then puts back all that is open, in its place, as it lets go of the consumer.
type subscription struct {
	reception broker.Reception
	queue     string
	channel   *amqp.Channel
	closed    chan *amqp.Error
	// done has the delivery tags to acknowledge, and room for every open one.
	done chan uint64
}

func (s *subscription) run(ctx context.Context, conn session) error {
	var deliveries <-chan amqp.Delivery
	link := s.reception.Link
	if err := link.Within(ctx, func(context.Context) (err error) { deliveries, err = s.open(conn); return err }); err != nil {
		return fmt.Errorf("cannot consume the RabbitMQ queue %q: %w; it must exist, and have no other consumer", s.queue, err)
	}
	var acknowledging sync.WaitGroup
	acknowledging.Go(func() {
		for tag := range s.done {
			_ = s.channel.Ack(tag, false) // A broken channel ends the deliveries too.
		}
	})
	s.reception.Finish = func(context.Context) {
		close(s.done)
		acknowledging.Wait()
		_, _ = s.channel.Close(), conn.Close()
	}
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case d, open := <-deliveries:
			if !open {
				return s.ended()
			}
			tag := d.DeliveryTag
			if err := s.reception.Pass(ctx, eventOf(&d), cmp.Or(d.RoutingKey, s.queue), d.Timestamp, func() { s.done <- tag }); err != nil {
				return err
			}
		}
	}
}

func (s *subscription) open(conn session) (_ <-chan amqp.Delivery, err error) {
	if s.channel, err = conn.Channel(); err != nil {
		return nil, err
	}
	s.closed = s.channel.NotifyClose(make(chan *amqp.Error, 1))
	if err := s.channel.Qos(prefetch, 0, false); err != nil {
		return nil, err
	}
	// Another consumer may hold earlier messages. They are counted, because a quorum queue ignores the
	// flag "exclusive" and one with a single active consumer refuses it. Of two that start together, the later sees both.
	if err := s.wantConsumers(0); err != nil {
		return nil, err
	}
	deliveries, err := s.channel.Consume(s.queue, "", false, false, false, false, nil)
	if err != nil {
		return nil, err
	}
	return deliveries, s.wantConsumers(1)
}

func (s *subscription) wantConsumers(most int) error {
	queue, err := s.channel.QueueDeclarePassive(s.queue, false, false, false, false, nil)
	if err == nil && queue.Consumers > most {
		return errors.New("it has another consumer")
	}
	return err
}

func (s *subscription) ended() error {
	select {
	case reason := <-s.closed:
		return fmt.Errorf("the RabbitMQ queue %q delivers no more: %w", s.queue, cmp.Or(reason, amqp.ErrClosed))
	default:
		return fmt.Errorf("the RabbitMQ queue %q was deleted, or its node is down", s.queue)
	}
}

func eventOf(d *amqp.Delivery) transport.Event {
	e := transport.Event{ID: d.MessageId, Type: d.Type, ContentType: d.ContentType, Payload: d.Body}
	for name, value := range d.Headers {
		switch value := value.(type) {
		case nil, amqp.Table, []any:
			// An event's headers are text. These are the broker's own records, such as x-death.
		case []byte:
			cloudevents.AMQP.Read(&e, name, string(value))
		default:
			if name != "x-delivery-count" {
				cloudevents.AMQP.Read(&e, name, fmt.Sprint(value))
			}
		}
	}
	return e
}
