//go:build linux

package chaos

import (
	"context"
	"testing"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/kafka"
	"github.com/handoff/handoff/transport/nats"
	"github.com/handoff/handoff/transport/rabbitmq"
	"github.com/handoff/handoff/transport/redis"
	"github.com/handoff/handoff/transport/webhook"
)

// A server is a database or a broker, with those ways to take it down that it has.
type server struct {
	url               string
	stop, kill, start func() error
}

func process(s *testenv.Server) server { return server{s.URL, s.Stop, s.Kill, s.Start} }

// databases return the bank's server, and the URL of the ledger's database, which is on the same one.
var databases = map[string]func(t *testing.T, cdc bool) (server, string){
	"sqlite": func(t *testing.T, _ bool) (server, string) { return server{url: testenv.SQLite(t)}, testenv.SQLite(t) },
	"postgres": func(t *testing.T, _ bool) (server, string) {
		return withLedger(t, testenv.OwnPostgres(t), testenv.CreateDatabase)
	},
	"mariadb": func(t *testing.T, cdc bool) (server, string) {
		if cdc {
			return withLedger(t, testenv.OwnMariaDBWithBinlog(t), testenv.CreateMySQLDatabase)
		}
		return withLedger(t, testenv.OwnMariaDB(t), testenv.CreateMySQLDatabase)
	},
}

func withLedger(t *testing.T, s *testenv.Server, create func(context.Context, string) (string, func() error, error)) (server, string) {
	url, _, err := create(t.Context(), s.URL)
	testenv.Require(t, err)
	return process(s), url
}

const webhookSecret = "whsec_Y2hhb3MgY2hhb3MgY2hhb3MgY2hhb3MgY2hhb3M="

var brokers = map[string]struct {
	start    func(t *testing.T) server
	receiver func(url string) (transport.Receiver, error)
}{
	"nats": {startNATS, func(url string) (transport.Receiver, error) {
		return nats.NewReceiver(url, nats.ReceiverOptions{Stream: topic})
	}},
	"rabbitmq": {startRabbitMQ, func(url string) (transport.Receiver, error) {
		return rabbitmq.NewReceiver(url, rabbitmq.ReceiverOptions{Queue: topic})
	}},
	"redis": {func(t *testing.T) server { return process(testenv.OwnRedis(t, "appendfsync always")) }, func(url string) (transport.Receiver, error) {
		return redis.NewReceiver(url, redis.ReceiverOptions{Stream: topic})
	}},
	"kafka": {startKafka, func(url string) (transport.Receiver, error) {
		return kafka.NewReceiver(url, kafka.ReceiverOptions{Topics: []string{topic}})
	}},
	"webhook": {func(*testing.T) server { return server{} }, func(string) (transport.Receiver, error) {
		return webhook.NewReceiver(webhook.ReceiverOptions{Secrets: []string{webhookSecret}})
	}},
}

func startNATS(t *testing.T) server {
	s := testenv.OwnNATS(t)
	conn, err := natsgo.Connect(s.URL)
	testenv.Require(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	testenv.Require(t, err)
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: topic, Subjects: []string{topic}})
	testenv.Require(t, err)
	return process(s)
}

func startRabbitMQ(t *testing.T) server {
	s := testenv.OwnRabbitMQ(t)
	conn, err := amqp.Dial(s.URL)
	testenv.Require(t, err)
	defer func() { _ = conn.Close() }()
	channel, err := conn.Channel()
	testenv.Require(t, err)
	_, err = channel.QueueDeclare(topic, true, false, false, false, nil)
	testenv.Require(t, err)
	return process(s)
}

// startKafka starts the stand-in. It is part of this process, so it can be stopped but not killed.
func startKafka(t *testing.T) server {
	cluster := testenv.OwnKafka(t)
	testenv.Require(t, testenv.CreateKafkaTopic(t.Context(), cluster.URL, topic, 6))
	return server{url: cluster.URL, stop: cluster.Stop, start: cluster.Start}
}
