package main

import (
	"cmp"
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/transport/rabbitmq"
)

// rabbitMQNode is started by the first trial that needs it, since that takes seconds.
var rabbitMQNode *testenv.Server

type rabbitMQClient struct{ *amqp.Channel }

func openRabbitMQ(t *trial) (_ brokerClient, err error) {
	if rabbitMQNode == nil {
		if rabbitMQNode, err = testenv.StartRabbitMQ(); err != nil {
			return nil, err
		}
		t.lab.onClose(rabbitMQNode.Close)
	}
	conn, err := amqp.Dial(rabbitMQNode.URL)
	if err != nil {
		return nil, err
	}
	t.onClose(conn.Close)
	channel, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	t.onClose(func() error { _, err := channel.QueueDelete(topic, false, false, false); return err })
	_, err = channel.QueueDeclare(topic, true, false, false, false, nil)
	return rabbitMQClient{channel}, cmp.Or(err, channel.Confirm(false))
}

func (rabbitMQClient) newSink() (closingSink, error) {
	return rabbitmq.NewSink(rabbitMQNode.URL, rabbitmq.SinkOptions{})
}

func (r rabbitMQClient) publishAll(ctx context.Context, events []handoff.Event) error {
	var (
		headers []cloudevents.Header
		open    []*amqp.DeferredConfirmation
	)
	awaitAllBut := func(n int) error {
		for ; len(open) > n; open = open[1:] {
			if taken, err := open[0].WaitContext(ctx); !taken {
				return cmp.Or(err, errors.New("RabbitMQ refused a message"))
			}
		}
		return nil
	}
	table := amqp.Table{}
	for i := range events {
		e := &events[i]
		headers = cloudevents.AMQP.Append(headers[:0], e)
		for _, h := range headers {
			table[h.Name] = h.Value
		}
		confirm, err := r.PublishWithDeferredConfirm("", e.Topic, true, false, amqp.Publishing{
			DeliveryMode: amqp.Persistent, MessageId: e.ID, Type: e.Type, Timestamp: e.Time, ContentType: e.ContentType, Headers: table, Body: e.Payload,
		})
		if err != nil {
			return err
		}
		open = append(open, confirm)
		if err := awaitAllBut(window); err != nil {
			return err
		}
	}
	return awaitAllBut(0)
}

func (r rabbitMQClient) count(context.Context) (int, error) {
	queue, err := r.QueueDeclarePassive(topic, true, false, false, false, nil)
	return queue.Messages, err
}
