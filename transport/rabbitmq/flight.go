package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

// A flight is a batch on its way.
type flight struct {
	*Sink
	*connection
	batch transport.Batch
}

// A message is an event of a flight.
type message struct {
	index      int
	routingKey string
	// confirm is nil until it is published. Unlike the client's stream of confirmations,
	// it keeps a refusal that arrives out of order.
	confirm *amqp.DeferredConfirmation
}

// run sends a payload of a size that the broker has not yet taken by itself. Its refusal closes the channel,
// which would leave all before it in doubt.
func (f *flight) run(ctx context.Context, groups []broker.Group) {
	usual, large := make([]message, 0, len(f.batch.Events)), []message(nil)
	for _, g := range groups {
		for _, i := range g.Events {
			if m := (message{index: i, routingKey: g.Target}); f.size(m) <= f.fits.Load() {
				usual = append(usual, m)
			} else {
				large = append(large, m)
			}
		}
	}
	for together := range slices.Chunk(usual, batchSize) {
		f.send(ctx, together)
	}
	for alone := range slices.Chunk(large, 1) {
		f.send(ctx, alone)
	}
}

func (f *flight) size(m message) int64 { return int64(len(f.batch.Events[m.index].Payload)) }

// send reports each of the messages. When the broker closes the channel over one, it halves them until that is alone.
func (f *flight) send(ctx context.Context, messages []message) {
	open, refusal := f.publish(ctx, messages)
	if refusal != nil && refusal.Code != amqp.NotFound && len(open) > 1 {
		f.send(ctx, open[:len(open)/2])
		f.send(ctx, open[len(open)/2:])
		return
	}
	for _, m := range open {
		f.batch.Report(m.index, f.outcome(ctx, m, refusal))
	}
}

// publish returns the messages that got no answer, and the broker's reason if it closed the channel.
func (f *flight) publish(ctx context.Context, messages []message) (open []message, refusal *amqp.Error) {
	if ctx.Err() != nil {
		return messages, nil
	}
	ch, err := f.borrow()
	if err != nil {
		_ = f.link.Lose(err)
		return messages, nil
	}
	table, headers := amqp.Table{}, make([]cloudevents.Header, 0, 16)
	f.conn.socket.cork()
	for i := range messages {
		m := &messages[i]
		if m.confirm = nil; err != nil || ctx.Err() != nil {
			continue
		}
		e := f.batch.Events[m.index]
		clear(table)
		headers = f.mapping.AppendHeaders(cloudevents.AMQP.Append(headers[:0], e), e)
		for _, h := range headers {
			table[h.Name] = h.Value
		}
		m.confirm, err = ch.PublishWithDeferredConfirm(f.exchange, m.routingKey, true, false, amqp.Publishing{
			DeliveryMode: amqp.Persistent, MessageId: e.ID, Type: cmp.Or(e.Type, e.Topic), Timestamp: e.Time,
			ContentType: event.MediaType(e), Headers: table, Body: e.Payload,
		})
	}
	if err := f.conn.socket.uncork(); err != nil {
		_ = f.link.Lose(err)
	}
	if open = f.await(ctx, ch, messages); open == nil {
		f.giveBack(ch)
		return nil, nil
	}
	switch {
	case ctx.Err() != nil:
		// A late return must not meet another send.
		f.discard(ch)
	case !ch.IsClosed():
		_ = f.link.Lose(cmp.Or(err, error(amqp.ErrClosed)))
	default:
		if refusal = cmp.Or(<-ch.closed, amqp.ErrClosed); !refusal.Recover {
			_ = f.link.Lose(refusal)
			return open, nil
		}
	}
	return open, refusal
}

// A mark tells a returned message from the others of its batch.
type mark struct {
	id  string
	seq int64
}

// await reports the messages that the broker answers, and returns the others.
func (f *flight) await(ctx context.Context, ch *channel, messages []message) (open []message) {
	returned := map[mark]bool{}
	for _, m := range messages {
		if m.confirm == nil || !answered(ctx, m.confirm) || !m.confirm.Acked() && ch.IsClosed() {
			open = append(open, m)
			continue
		}
		// A message that reached no queue is confirmed too, after it is returned.
		for len(ch.returns) > 0 {
			r := <-ch.returns
			text, _ := r.Headers[cloudevents.AMQP.Sequence()].(string)
			seq, _ := strconv.ParseInt(text, 10, 64)
			returned[mark{r.MessageId, seq}] = true
		}
		var err error
		switch e := f.batch.Events[m.index]; {
		case returned[mark{e.ID, e.Seq}]:
			err = retry.Down(fmt.Errorf("no RabbitMQ queue takes the routing key %q from %s; declare and bind one, or give the topic another target",
				m.routingKey, f.exchangeName()))
		case !m.confirm.Acked():
			err = retry.Down(fmt.Errorf("a RabbitMQ queue for the routing key %q takes nothing; make room in it, or check its state", m.routingKey))
		case f.size(m) > f.fits.Load():
			f.fits.Store(f.size(m))
		}
		f.batch.Report(m.index, err)
	}
	return open
}

// answered waits, and prefers an answer that has come to the end of ctx.
func answered(ctx context.Context, confirm *amqp.DeferredConfirmation) bool {
	select {
	case <-confirm.Done():
		return true
	default:
	}
	_, err := confirm.WaitContext(ctx)
	return err == nil
}

func (s *Sink) exchangeName() string {
	if s.exchange == "" {
		return "the default exchange"
	}
	return "the exchange " + strconv.Quote(s.exchange)
}

// outcome is that of a message without an answer.
func (f *flight) outcome(ctx context.Context, m message, refusal *amqp.Error) error {
	switch alarm := f.alarm.Load(); {
	case refusal == nil && alarm != nil && alarm.Active && !errors.Is(ctx.Err(), context.Canceled):
		return retry.Unreachable(fmt.Errorf("%s blocks publishers: %.200s; free memory or disk space there", f.servers, alarm.Reason))
	case refusal == nil:
		return f.link.Unanswered(ctx, m.routingKey)
	case refusal.Code == amqp.NotFound:
		return retry.Unreachable(fmt.Errorf("%s cannot take messages: %.300s; declare %s", f.servers, refusal.Reason, f.exchangeName()))
	case refusal.Code == amqp.PreconditionFailed && strings.Contains(refusal.Reason, "message size"):
		return retry.Reject(fmt.Errorf("%s refuses the message: %.300s; raise its max_message_size", f.servers, refusal.Reason))
	}
	return retry.Down(fmt.Errorf("%s refuses the routing key %q: %.300s; check the user's permissions", f.servers, m.routingKey, refusal.Reason))
}
