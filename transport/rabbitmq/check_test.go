package rabbitmq_test

import (
	"testing"

	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/transport/rabbitmq"
)

func TestCheck(t *testing.T) {
	const unseen = "unchecked: AMQP does not show"
	url := testenv.RabbitMQ(t)
	sink, q := newSink(t, url, rabbitmq.SinkOptions{}), newQueue(t, url, nil)
	testenv.WantFindings(t, sink, testenv.Name(), unseen, "error: does not exist")
	testenv.WantFindings(t, sink, q.name, unseen)
	if n := len(q.messages()); n != 0 {
		t.Errorf("the check sent %d messages", n)
	}
	exclusive, err := q.QueueDeclare(testenv.Name(), false, false, true, false, nil)
	testenv.Require(t, err)
	testenv.WantFindings(t, sink, exclusive.Name, unseen, "error: is exclusive")
	testenv.WantFindings(t, newSink(t, url+"?exchange=amq.topic", rabbitmq.SinkOptions{}), "orders", unseen)
	testenv.WantFindings(t, newSink(t, url+"?exchange=missing", rabbitmq.SinkOptions{}), "orders", unseen, `error: the exchange "missing" does not exist`)
}
