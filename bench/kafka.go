package main

import (
	"context"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/transport/kafka"
)

type kafkaClient struct {
	*kgo.Client
	cluster *testenv.KafkaCluster
}

func openKafka(t *trial) (brokerClient, error) {
	cluster, err := testenv.StartKafka(kfake.SeedTopics(6, topic))
	if err != nil {
		return nil, err
	}
	t.onClose(cluster.Close)
	// Like the sink, it neither compresses nor lingers.
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0))
	if err != nil {
		return nil, err
	}
	t.onClose(func() error { client.Close(); return nil })
	return kafkaClient{client, cluster}, nil
}

func (k kafkaClient) newSink() (closingSink, error) {
	return kafka.NewSink(k.cluster.URL, kafka.SinkOptions{})
}

func (k kafkaClient) publishAll(ctx context.Context, events []handoff.Event) error {
	var headers []cloudevents.Header
	outcome := kgo.AbortingFirstErrPromise(k.Client)
	for i := range events {
		e := &events[i]
		headers = cloudevents.Kafka.Append(headers[:0], e)
		record := &kgo.Record{Topic: e.Topic, Key: []byte(e.Key), Value: e.Payload, Headers: make([]kgo.RecordHeader, len(headers))}
		values := make([]byte, 0, 192)
		for j, h := range headers {
			values = append(values, h.Value...)
			record.Headers[j] = kgo.RecordHeader{Key: h.Name, Value: values[len(values)-len(h.Value):]}
		}
		k.Produce(ctx, record, outcome.Promise())
	}
	return outcome.Err()
}

func (k kafkaClient) count(context.Context) (n int, _ error) {
	for _, partition := range k.cluster.PartitionInfos(topic) {
		n += int(partition.HighWatermark)
	}
	return n, nil
}
