package rabbitmq_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/handoff/handoff/handofftest"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/rabbitmq"
)

func (q *queue) receiver(url string) transport.Receiver {
	receiver, err := rabbitmq.NewReceiver(url, rabbitmq.ReceiverOptions{Queue: q.name})
	testenv.Require(q.t, err)
	return receiver
}

func (q *queue) awaitConsumers(n int) {
	testenv.Eventually(q.t, "the queue's consumers to change", func() bool {
		state, err := q.QueueDeclarePassive(q.name, false, false, false, false, nil)
		testenv.Require(q.t, err)
		return state.Consumers == n
	})
}

func eachKindOfQueue(t *testing.T, test func(t *testing.T, arguments amqp.Table)) {
	testenv.RabbitMQ(t)
	t.Run("classic", func(t *testing.T) { test(t, nil) })
	t.Run("quorum", func(t *testing.T) { test(t, amqp.Table{"x-queue-type": "quorum"}) })
}

func TestReceiverSuite(t *testing.T) {
	eachKindOfQueue(t, func(t *testing.T, arguments amqp.Table) {
		handofftest.TestReceiver(t, func(t *testing.T) handofftest.ReceiverFixture {
			q := newQueue(t, testenv.RabbitMQ(t), arguments)
			address, stop, _, secrets := disturbed(t)
			return handofftest.ReceiverFixture{
				// The inbox would try again while the queue still counts the last consumer. The suite does not.
				Open: func() transport.Receiver { q.awaitConsumers(0); return q.receiver(address) },
				Sink: newSink(t, q.url, rabbitmq.SinkOptions{}), Topic: q.name, Stop: stop, Secrets: secrets,
				Foreign: func(ctx context.Context, payload []byte) {
					_ = q.PublishWithContext(ctx, "", q.name, false, false, amqp.Publishing{MessageId: testenv.Name(), Body: payload})
				},
			}
		})
	})
}

func TestSecondConsumerIsRefusedAndThenGetsWhatWasOpenFirst(t *testing.T) {
	eachKindOfQueue(t, func(t *testing.T, arguments amqp.Table) {
		q := newQueue(t, testenv.RabbitMQ(t), arguments)
		// There are more than one consumer can hold, so the queue has later ones ready.
		events := testenv.Run(q.name, "key", 700)
		testenv.Require(t, errors.Join(testenv.Send(t.Context(), newSink(t, q.url, rabbitmq.SinkOptions{}), events...)...))
		crashing := testenv.NewProxy(t, q.url)
		_ = testenv.Receive(t.Context(), q.receiver(crashing.URL), func(m transport.Message) bool {
			err := testenv.Receive(t.Context(), q.receiver(q.url), func(m transport.Message) bool { m.Done(nil); return false })
			if !strings.Contains(err.Error(), "another consumer") {
				t.Errorf("the second consumer stopped with %v", err)
			}
			crashing.Cut()
			m.Done(nil)
			return false
		})
		q.awaitConsumers(0)
		var last int64
		_ = testenv.Receive(t.Context(), q.receiver(q.url), func(m transport.Message) bool {
			if last++; m.Event.Seq != last {
				t.Errorf("event %d came as number %d", m.Event.Seq, last)
			}
			m.Done(nil)
			return int(last) < len(events) && !t.Failed()
		})
		q.awaitConsumers(0)
		// A busy quorum queue may drop the last acknowledgements of a channel that closes, which costs repeats.
		if left := q.messages(); len(left) > 0 && arguments == nil || int(last) != len(events) {
			t.Errorf("%d events came, and %d were not acknowledged", last, len(left))
		}
	})
}

func TestMessageWithoutAnIDGetsNone(t *testing.T) {
	q := newQueue(t, testenv.RabbitMQ(t), nil)
	testenv.Require(t, q.Publish("", q.name, false, false, amqp.Publishing{Headers: amqp.Table{"Count": 3, "nested": amqp.Table{"a": 1}}}))
	var got transport.Event
	_ = testenv.Receive(t.Context(), q.receiver(q.url), func(m transport.Message) bool { got = m.Event; m.Done(nil); return false })
	if got.ID != "" || got.Topic != q.name || len(got.Headers) != 1 || got.Headers["count"] != "3" {
		t.Errorf("got %+v", got)
	}
}
