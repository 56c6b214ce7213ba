package rabbitmq

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/transport"
)

// Check implements [transport.Checker]. It looks for the exchange or, without one, for each queue. It declares nothing.
func (s *Sink) Check(ctx context.Context, topics []string) ([]transport.Finding, error) {
	return s.connections.Check(ctx, s.mapping, topics, func(c *connection, _ *broker.Link, keys []string, found *broker.Findings) error {
		found.Add(transport.Unchecked, "AMQP does not show bindings, or whether a queue is durable or drops events",
			`see "rabbitmqctl list_queues name durable arguments policy" and "rabbitmqctl list_bindings"`)
		if s.exchange != "" {
			return c.lookFor(s.exchangeName(), found, func(ch *channel) error {
				return ch.ExchangeDeclarePassive(s.exchange, "", false, false, false, false, nil)
			})
		}
		for _, queue := range keys {
			if err := c.lookFor(fmt.Sprintf("the queue %q", queue), found, func(ch *channel) error {
				_, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
				return err
			}); err != nil {
				return err
			}
		}
		return nil
	})
}

// lookFor makes a passive declaration, whose failure closes its channel.
func (c *connection) lookFor(what string, found *broker.Findings, declare func(*channel) error) error {
	ch, err := c.borrow()
	if err != nil {
		return err
	}
	defer c.giveBack(ch)
	err = declare(ch)
	switch refusal, _ := errors.AsType[*amqp.Error](err); {
	case refusal == nil || !refusal.Recover:
		return err
	case refusal.Code == amqp.NotFound:
		found.Add(transport.Error, what+" does not exist", "declare it as durable, or name another in the route")
	case refusal.Code == amqp.ResourceLocked:
		found.Add(transport.Error, what+" is exclusive, so it goes with its consumer's connection", "declare it as durable and not exclusive")
	default:
		found.Add(transport.Unchecked, fmt.Sprintf("%s could not be looked at: %.200s", what, refusal.Reason), "check with a user who may configure it")
	}
	return nil
}
