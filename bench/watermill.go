package main

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	wsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	wmessage "github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/handoff/handoff"
)

const (
	watermillName  = "Watermill"
	forwarderTopic = "outbox"
)

var watermillSystem = system{
	name: watermillName, table: "watermill_" + forwarderTopic, serial: `"offset"`,
	open: func(d *database, tune tuning) (outbox, error) {
		return newWatermill(wsql.BeginnerFromPgx(d.Pool), watermillSchema, wsql.DefaultPostgreSQLOffsetsAdapter{}, tune)
	},
}

func newWatermill(pool wsql.Beginner, schema wsql.SchemaAdapter, offsets wsql.OffsetsAdapter, tune tuning) (watermillOutbox, error) {
	subscriber, err := wsql.NewSubscriber(pool, wsql.SubscriberConfig{
		SchemaAdapter: schema, OffsetsAdapter: offsets, PollInterval: tune.poll(),
		AckDeadline: new(time.Duration), // Saves a timer for each message.
	}, watermill.NopLogger{})
	return watermillOutbox{subscriber}, err
}

// BYTEA spares the server from parsing each envelope.
var watermillSchema = wsql.DefaultPostgreSQLSchema{
	SubscribeBatchSize:  batchSize,
	GeneratePayloadType: func(string) string { return "BYTEA" },
}

type watermillOutbox struct{ subscriber *wsql.Subscriber }

func (w watermillOutbox) migrate(context.Context) error {
	return w.subscriber.SubscribeInitialize(forwarderTopic)
}

func (watermillOutbox) enqueue(ctx context.Context, tx pgx.Tx, events ...handoff.Event) error {
	return watermillEnqueue(ctx, wsql.TxFromPgx(tx), watermillSchema, events)
}

func watermillEnqueue(ctx context.Context, tx wsql.ContextExecutor, schema wsql.SchemaAdapter, events []handoff.Event) error {
	publisher, err := wsql.NewPublisher(tx, wsql.PublisherConfig{SchemaAdapter: schema}, nil)
	if err != nil {
		return err
	}
	batch := make([]*wmessage.Message, len(events))
	for i, e := range events {
		batch[i] = wmessage.NewMessageWithContext(ctx, watermill.NewUUID(), e.Payload)
		batch[i].Metadata.Set("key", e.Key)
		batch[i].Metadata.Set("type", e.Type)
	}
	return forwarder.NewPublisher(publisher, forwarder.PublisherConfig{ForwarderTopic: forwarderTopic}).Publish(topic, batch...)
}

func (w watermillOutbox) relay(ctx context.Context, to *destination) error {
	f, err := forwarder.NewForwarder(w.subscriber, watermillPublisher{to}, watermill.NopLogger{}, forwarder.Config{ForwarderTopic: forwarderTopic})
	if err != nil {
		return err
	}
	return f.Run(ctx)
}

type watermillPublisher struct{ to *destination }

// Publish makes up the sequence and time, because the forwarder passes on neither the row's offset nor its time.
func (p watermillPublisher) Publish(topic string, batch ...*wmessage.Message) error {
	for _, m := range batch {
		if err := p.to.send(m.Context(), &handoff.Event{
			ID: m.UUID, Topic: topic, Key: m.Metadata.Get("key"), Type: m.Metadata.Get("type"), ContentType: contentType,
			Payload: m.Payload, Seq: int64(numberOf(m.Payload)), Time: time.Now(),
		}); err != nil {
			return err
		}
	}
	return nil
}

func (watermillPublisher) Close() error { return nil }
