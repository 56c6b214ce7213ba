package kafka_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/transport/kafka"
)

func TestCheck(t *testing.T) {
	cluster := testenv.OwnKafka(t, kfake.AllowAutoTopicCreation())
	sink, err := kafka.NewSink(cluster.URL, kafka.SinkOptions{})
	sink = testenv.Closing(t, sink, err)
	topic := func(settings ...string) string { return testenv.KafkaTopic(t, cluster.URL, 2, settings...) }
	testenv.WantFindings(t, sink, topic("min.insync.replicas=2"))
	testenv.WantFindings(t, sink, topic("min.insync.replicas=1"), "warning: min.insync.replicas=1")
	testenv.WantFindings(t, sink, topic("min.insync.replicas=4", "cleanup.policy=compact"), "warning: but 3 replicas", "note: compacted")
	client, err := kgo.NewClient(kgo.SeedBrokers(testenv.KafkaBrokers(cluster.URL)...))
	testenv.Require(t, err)
	defer client.Close()
	_, err = kadm.NewClient(client).CreateTopic(t.Context(), 1, 1, map[string]*string{"unclean.leader.election.enable": new("true")}, "frail")
	testenv.Require(t, err)
	testenv.WantFindings(t, sink, "frail", "warning: one replica", "error: become its leader")
	for range 2 { // The first check has not created it.
		testenv.WantFindings(t, sink, "missing", "warning: does not exist")
	}
	testenv.Require(t, cluster.Stop())
	_, err = sink.Check(t.Context(), nil)
	testenv.WantOutage(t, err, true, "cannot connect")
}
