package checker

import (
	"context"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/redis/go-redis/v9"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/handoff/handoff/internal/testenv"
)

func kafka(t *testing.T, topic string) destination {
	cluster := testenv.OwnKafka(t)
	testenv.Require(t, testenv.CreateKafkaTopic(t.Context(), cluster.URL, topic, 4))
	return destination{url: cluster.URL, down: cluster.Stop, up: cluster.Start, payloads: func() (payloads [][]byte) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		client, err := kgo.NewClient(kgo.SeedBrokers(testenv.KafkaBrokers(cluster.URL)...), kgo.ConsumeTopics(topic))
		testenv.Require(t, err)
		defer client.Close()
		ends, err := kadm.NewClient(client).ListEndOffsets(ctx, topic)
		testenv.Require(t, err)
		stored := 0
		ends.Each(func(end kadm.ListedOffset) { stored += int(end.Offset) })
		for len(payloads) < stored {
			fetches := client.PollFetches(ctx)
			testenv.Require(t, fetches.Err())
			fetches.EachRecord(func(record *kgo.Record) { payloads = append(payloads, record.Value) })
		}
		return payloads
	}}
}

func rabbitMQ(t *testing.T, topic string) destination {
	server := testenv.OwnRabbitMQ(t)
	queue := func(use func(*amqp.Channel, int)) {
		conn, err := amqp.Dial(server.URL)
		testenv.Require(t, err)
		defer func() { _ = conn.Close() }()
		channel, err := conn.Channel()
		testenv.Require(t, err)
		declared, err := channel.QueueDeclare(topic, true, false, false, false, nil)
		testenv.Require(t, err)
		use(channel, declared.Messages)
	}
	queue(func(*amqp.Channel, int) {})
	return destination{url: server.URL, down: server.Stop, up: server.Start, payloads: func() (payloads [][]byte) {
		queue(func(channel *amqp.Channel, stored int) {
			deliveries, err := channel.Consume(topic, "", true, true, false, false, nil)
			testenv.Require(t, err)
			for range stored {
				payloads = append(payloads, (<-deliveries).Body)
			}
		})
		return payloads
	}}
}

func redisStream(t *testing.T, topic string) destination {
	server := testenv.OwnRedis(t)
	return destination{url: server.URL, down: server.Stop, up: server.Start, payloads: func() (payloads [][]byte) {
		client := redis.NewClient(&redis.Options{Addr: server.Addr})
		defer func() { _ = client.Close() }()
		entries, err := client.XRange(t.Context(), topic, "-", "+").Result()
		testenv.Require(t, err)
		for _, entry := range entries {
			payload, _ := entry.Values["payload"].(string)
			payloads = append(payloads, []byte(payload))
		}
		return payloads
	}}
}
