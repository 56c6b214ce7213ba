package main

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/transport"
)

const roundTripName = "no database, one event per round trip"

// A brokerClient is a broker's usual Go client, on an empty topic, queue or stream. It sends the same
// headers as Handoff's sink, and waits for the same acknowledgement.
type brokerClient interface {
	// publishAll pipelines the events and waits for every acknowledgement.
	publishAll(ctx context.Context, events []handoff.Event) error
	count(ctx context.Context) (int, error)
	newSink() (closingSink, error)
}

type closingSink interface {
	transport.Sink
	io.Closer
}

type brokerOpener func(*trial) (brokerClient, error)

func init() {
	const kafkaTitle, redisTitle = "Kafka's stand-in kfake, in the relay's process", "Redis Streams, with appendfsync everysec"
	rabbit := drainToBroker("rabbitmq", 91, "a durable RabbitMQ queue", openRabbitMQ, 40_000)
	rabbit.contestants = append(rabbit.contestants, drainer(watermillName, watermillSystem, usualLoad, brokerOpener(openRabbitMQ).destination, 2000))
	rabbit.targets = append(rabbit.targets, target{what: "Handoff ÷ Watermill", value: ratio(0, handoffName, watermillName), atLeast: 3})
	// RabbitMQ comes last, since its node stays up for the rest of the run.
	register(
		drainToBroker("kafka", 86, kafkaTitle, openKafka, 300_000), hotKey("kafka", 87, kafkaTitle, openKafka),
		drainToBroker("redis", 88, redisTitle, openRedis, 200_000), hotKey("redis", 89, redisTitle, openRedis),
		rabbit,
	)
}

func drainToBroker(name string, rank int, title string, open brokerOpener, backlog int) scenario {
	return scenario{
		name: "drain-" + name, rank: rank, title: "Drain a backlog to " + title, columns: eventsPerSecond,
		contestants: []contestant{
			drainer(handoffName, handoffSystem, usualLoad, open.destination, backlog),
			open.alone(limitName, usualLoad, backlog, backlog),
		},
		targets: []target{{what: "Handoff ÷ no database", value: ratio(0, handoffName, limitName), atLeast: 0.7}},
	}
}

func hotKey(name string, rank int, title string, open brokerOpener) scenario {
	oneKey := load{keys: 1, bytes: usualLoad.bytes}
	return scenario{
		name: "hot-key-" + name, rank: rank, title: "Drain one key to " + title, columns: eventsPerSecond,
		contestants: []contestant{
			drainer(handoffName, handoffSystem, oneKey, open.destination, 100_000),
			open.alone(roundTripName, oneKey, 10_000, 1),
		},
		targets: []target{{what: "Handoff ÷ one event per round trip", value: ratio(0, handoffName, roundTripName), atLeast: 5}},
	}
}

func (open brokerOpener) destination(t *trial, y *tally) (*destination, error) {
	client, err := open(t)
	if err != nil {
		return nil, err
	}
	sink, err := client.newSink()
	if err != nil {
		return nil, err
	}
	t.onClose(sink.Close)
	return &destination{
		tally: y, sink: tallied{sink, y}, holds: func(n int) error { return brokerHolds(t, client, n) },
		send: func(ctx context.Context, e *handoff.Event) error {
			if err := client.publishAll(ctx, []handoff.Event{*e}); err != nil {
				return err
			}
			y.ack(e.Payload)
			return nil
		},
	}, nil
}

// alone is the client by itself. It publishes events that are in memory already, and waits after each step of them.
func (open brokerOpener) alone(name string, l load, size, step int) contestant {
	return contestant{name, func(t *trial) (figures, error) {
		events := l.source().series(0, t.scaled(size))
		for i := range events {
			events[i].ID, events[i].Seq, events[i].Time = event.NewID(), int64(i), time.Now()
		}
		client, err := open(t)
		if err != nil {
			return nil, err
		}
		f, err := t.rate(len(events), func() error {
			for some := range slices.Chunk(events, step) {
				if err := client.publishAll(t.ctx, some); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		return f, brokerHolds(t, client, len(events))
	}}
}

func brokerHolds(t *trial, client brokerClient, n int) error {
	count, err := client.count(t.ctx)
	if err != nil {
		return err
	}
	return expect("messages in the broker", count, n)
}
