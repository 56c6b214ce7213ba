package main

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/inbox"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/transport"
	natsreceiver "github.com/handoff/handoff/transport/nats"
)

const (
	perMessageName = "a commit per message"
	inboxBacklog   = 60_000
)

func init() {
	register(scenario{
		name: "inbox", rank: 76, title: "A consumer that stores an order for each event", columns: eventsPerSecond,
		contestants: []contestant{
			{handoffName, claimsRun(consumeFromMemory).fresh},
			{crowdedName, claimsRun(consumeFromMemory).crowded},
			{"Handoff, from JetStream", claimsRun(consumeFromJetStream).fresh},
			{perMessageName, claimsRun(commitPerMessage).fresh},
		},
		targets: []target{{what: "Handoff ÷ a commit per message", value: ratio(0, handoffName, perMessageName), atLeast: 4}, keepsUpWhenCrowded},
	})
}

// received returns n events as a broker would bring them.
func received(n int) []handoff.Event {
	events := usualLoad.source().series(0, n)
	for i := range events {
		events[i].ID, events[i].Seq, events[i].Time = event.NewID(), int64(i+1), time.Now()
	}
	return events
}

func storeOrder(ctx context.Context, tx pgx.Tx, e handoff.Event) error {
	_, err := tx.Exec(ctx, insertOrder, e.Key)
	return err
}

// inMemory is a source that costs nothing.
type inMemory []handoff.Event

func (inMemory) Exclusive() bool { return false }
func (inMemory) Source() string  { return "memory:" }

func (events inMemory) Receive(ctx context.Context, intake transport.Intake) error {
	var taken sync.WaitGroup
	defer taken.Wait()
	for _, e := range events {
		taken.Add(1)
		if err := intake.Take(ctx, transport.Message{Event: e, Done: func(error) { taken.Done() }}); err != nil {
			taken.Done()
			return err
		}
	}
	<-ctx.Done()
	return ctx.Err()
}

// talliedReceiver counts what is acknowledged.
type talliedReceiver struct {
	transport.Receiver
	tally *tally
}

func (r talliedReceiver) Receive(ctx context.Context, intake transport.Intake) error {
	take := intake.Take
	intake.Take = func(ctx context.Context, m transport.Message) error {
		return take(ctx, transport.Message{Event: m.Event, Fault: m.Fault, Done: func(err error) {
			if m.Done(err); err == nil {
				r.tally.ack(m.Event.Payload)
			}
		}})
	}
	return r.Receiver.Receive(ctx, intake)
}

// consume is timed from the consumer's start until it has acknowledged n events and stopped.
func consume(t *trial, d *database, box *handoff.Outbox[pgx.Tx], from transport.Receiver, n int) (figures, error) {
	consumer, err := inbox.New(box, "billing", storeOrder, inbox.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	acknowledged := newTally(t, n)
	f, err := t.rate(n, func() error {
		defer t.background(func(ctx context.Context) error { return consumer.Run(ctx, talliedReceiver{from, acknowledged}) })()
		return acknowledged.wait(n)
	})
	if err != nil {
		return nil, err
	}
	return f, d.expectRows(t.ctx, "orders", n)
}

func consumeFromMemory(t *trial, d *database, box *handoff.Outbox[pgx.Tx]) (figures, error) {
	n := t.scaled(inboxBacklog)
	return consume(t, d, box, inMemory(received(n)), n)
}

func consumeFromJetStream(t *trial, d *database, box *handoff.Outbox[pgx.Tx]) (figures, error) {
	n := t.scaled(inboxBacklog)
	s, err := newStream(t, 0)
	if err == nil {
		err = s.publishAll(t.ctx, received(n))
	}
	if err != nil {
		return nil, err
	}
	from, err := natsreceiver.NewReceiver(t.lab.nats.URL, natsreceiver.ReceiverOptions{Stream: s.CachedInfo().Config.Name})
	if err != nil {
		return nil, err
	}
	return consume(t, d, box, from, n)
}

// commitPerMessage is the textbook inbox. It has 8 workers, and neither keeps order nor expires its ids.
func commitPerMessage(t *trial, d *database, _ *handoff.Outbox[pgx.Tx]) (figures, error) {
	if _, err := d.Exec(t.ctx, `CREATE TABLE processed (consumer text, id uuid, PRIMARY KEY (consumer, id))`); err != nil {
		return nil, err
	}
	return writeInto(t, d, "orders", func(ctx context.Context, e handoff.Event) error {
		return pgx.BeginFunc(ctx, d, func(tx pgx.Tx) error {
			claimed, err := tx.Exec(ctx, `INSERT INTO processed VALUES ('billing', $1) ON CONFLICT DO NOTHING`, event.NewID())
			if err != nil || claimed.RowsAffected() == 0 {
				return err
			}
			return storeOrder(ctx, tx, e)
		})
	})
}
