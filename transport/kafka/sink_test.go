package kafka_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/handoff/handoff/handofftest"
	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/kafka"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func newSink(t *testing.T, url string, options kafka.SinkOptions) *kafka.Sink {
	t.Helper()
	if options.Timeout == 0 {
		options.Timeout = time.Hour
	}
	sink, err := kafka.NewSink(url, options)
	return testenv.Closing(t, sink, err)
}

func send(t *testing.T, sink transport.Sink, topic string) error {
	return testenv.Send(t.Context(), sink, testenv.Event(topic))[0]
}

type topic struct {
	t          *testing.T
	url, name  string
	partitions int32
}

func newTopic(t *testing.T, url string, partitions int32, settings ...string) topic {
	return topic{t, url, testenv.KafkaTopic(t, url, partitions, settings...), partitions}
}

func (p topic) client(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(testenv.KafkaBrokers(p.url)...))...)
	testenv.Require(p.t, err)
	return client
}

func (p topic) count() (n int) {
	client, request := p.client(), kmsg.NewPtrListOffsetsRequest()
	defer client.Close()
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: p.name}}
	for i := range p.partitions {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: i, CurrentLeaderEpoch: -1, Timestamp: -1})
	}
	response, err := request.RequestWith(p.t.Context(), client)
	testenv.Require(p.t, err)
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			testenv.Require(p.t, kerr.ErrorForCode(partition.ErrorCode))
			n += int(partition.Offset)
		}
	}
	return n
}

func (p topic) events() (events []transport.Event) {
	client := p.client(kgo.ConsumeTopics(p.name))
	defer client.Close()
	for n := p.count(); len(events) < n; {
		fetches := client.PollFetches(p.t.Context())
		testenv.Require(p.t, fetches.Err())
		for _, record := range fetches.Records() {
			e := transport.Event{Payload: record.Value}
			for _, h := range record.Headers {
				cloudevents.Kafka.Read(&e, h.Key, string(h.Value))
			}
			if e.Key != string(record.Key) {
				p.t.Errorf("the record's key is %q, and its event's %q", record.Key, e.Key)
			}
			events = append(events, e)
		}
	}
	return events
}

// cluster returns the cluster of HANDOFF_TEST_KAFKA, or else one that can be stopped and paused.
func cluster(t *testing.T) (url string, stop, hang func() func()) {
	if url := testenv.ExistingKafka(); url != "" {
		return url, nil, nil
	}
	k := testenv.OwnKafka(t)
	return k.URL, func() func() { _ = k.Stop(); return func() { testenv.Require(t, k.Start()) } }, k.Pause
}

func TestSinkSuite(t *testing.T) {
	handofftest.TestSink(t, func(t *testing.T) handofftest.SinkFixture {
		url, stop, hang := cluster(t)
		p := newTopic(t, url, 6, "max.message.bytes=2000000")
		return handofftest.SinkFixture{
			Sink: newSink(t, url, kafka.SinkOptions{}), Topic: p.name, Received: p.events, Stop: stop, Hang: hang, Oversize: 2 << 20,
		}
	})
}

func kcat(t *testing.T, url, input string, args ...string) []byte {
	t.Helper()
	command := exec.CommandContext(t.Context(), testenv.Kcat(t), append(args, "-b", strings.Join(testenv.KafkaBrokers(url), ","))...)
	var log bytes.Buffer
	command.Stdin, command.Stderr = strings.NewReader(input), &log
	output, err := command.Output()
	if err != nil {
		t.Fatalf("kcat: %v\n%s", err, &log)
	}
	return output
}

func TestKcatReadsTheRecordsAndPlacesKeysAlike(t *testing.T) {
	p := newTopic(t, testenv.Kafka(t), 7)
	var events []*transport.Event
	var lines strings.Builder
	for i := range 40 {
		events = append(events, testenv.Run("orders", fmt.Sprint("주문 ", i*i*i), 1)...)
		fmt.Fprintf(&lines, "%s:from kcat\n", events[i].Key)
	}
	events[0].Headers, events[1].Payload = map[string]string{"ce-tenant": "a b"}, nil
	sink := newSink(t, p.url, kafka.SinkOptions{Mapping: transport.Mapping{Target: p.name, Headers: map[string]string{"__TypeId__": "com.shop.{type}"}}})
	testenv.Require(t, errors.Join(testenv.Send(t.Context(), sink, events...)...))
	// This partitioner of librdkafka's is the one that matches Java's.
	kcat(t, p.url, lines.String(), "-P", "-t", p.name, "-K:", "-X", "partitioner=murmur2_random")

	places, read := map[string][]int{}, 0
	for decoder := json.NewDecoder(bytes.NewReader(kcat(t, p.url, "", "-C", "-t", p.name, "-e", "-J", "-X", "check.crcs=true"))); decoder.More(); read++ {
		var record struct {
			Partition int
			Key       string
			Payload   *string
			Headers   []string
		}
		testenv.Require(t, decoder.Decode(&record))
		if record.Payload == nil {
			t.Fatalf("key %q has a tombstone", record.Key)
		}
		places[record.Key] = append(places[record.Key], record.Partition)
		if e := events[0]; record.Key == e.Key && *record.Payload != "from kcat" {
			want := []string{
				"ce_specversion", "1.0", "ce_id", e.ID, "ce_source", "/orders", "ce_type", "OrderCreated", "ce_time", "2026-03-01T12:00:00.123456Z",
				"ce_sequence", "0000000000000000001", "content-type", "application/json", "ce_subject", e.Key, "ce_partitionkey", e.Key,
				"ce_tenant", "a b", "__TypeId__", "com.shop.OrderCreated",
			}
			if !slices.Equal(record.Headers, want) || *record.Payload != string(e.Payload) {
				t.Errorf("kcat read %q with %q, want %q", *record.Payload, record.Headers, want)
			}
		}
	}
	for _, e := range events {
		if both := places[e.Key]; len(both) != 2 || both[0] != both[1] {
			t.Errorf("key %q is in the partitions %v, of %d records", e.Key, both, read)
		}
	}
}

func TestRefusedEventStopsItsKeyAlone(t *testing.T) {
	p := newTopic(t, testenv.Kafka(t), 1, "max.message.bytes=4096")
	var events []*transport.Event
	oversize, unsendable, healthy := testenv.Run(p.name, "oversize", 30), testenv.Run(p.name, "unsendable", 30), testenv.Run(p.name, "healthy", 30)
	oversize[10].Payload, unsendable[20].Headers = make([]byte, 4096), map[string]string{"CE_id": "forged"}
	for i := range healthy {
		events = append(events, oversize[i], unsendable[i], healthy[i])
	}
	outcomes := testenv.Send(t.Context(), newSink(t, p.url, kafka.SinkOptions{}), events...)
	testenv.WantOutcome(t, outcomes[3*10], retry.Rejected, "max.message.bytes")
	testenv.WantOutcome(t, outcomes[3*20+1], retry.Rejected, "CE_id")
	if n := testenv.WantPrefix(t, events, outcomes, p.events()); n != 10+20+30 {
		t.Errorf("%d events are confirmed, want 60", n)
	}
}

// The small limit splits each key's run over many requests, any of which may be refused while leaders move.
// refuse answers each partition of the request with a fault.
func refuse(request *kmsg.ProduceRequest, fault func() *kerr.Error) kmsg.Response {
	response := request.ResponseKind().(*kmsg.ProduceResponse)
	for _, topic := range request.Topics {
		answer := kmsg.ProduceResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		for _, partition := range topic.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.ProduceResponseTopicPartition{Partition: partition.Partition, ErrorCode: fault().Code})
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

func TestTroubleOfAPartitionIsNeverBlamedOnAnEvent(t *testing.T) {
	k := testenv.OwnKafka(t)
	p, sink := newTopic(t, k.URL, 2), newSink(t, k.URL, kafka.SinkOptions{})
	for fault, partly := range map[*kerr.Error]bool{kerr.NotEnoughReplicas: true, kerr.LeaderNotAvailable: true, kerr.TopicAuthorizationFailed: false} {
		k.ControlKey(kmsg.Produce.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
			return refuse(r.(*kmsg.ProduceRequest), func() *kerr.Error { return fault }), nil, true
		})
		err := send(t, sink, p.name)
		if testenv.WantOutage(t, err, false, fault.Message); errors.Is(err, retry.ErrPartlyDown) != partly {
			t.Errorf("%v: want partly down to be %v", err, partly)
		}
	}
}

func TestNothingIsStoredAfterAFailure(t *testing.T) {
	k := testenv.OwnKafka(t)
	p := newTopic(t, k.URL, 3, "max.message.bytes=2048")
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(5, 5))
	faults := []*kerr.Error{kerr.NotEnoughReplicas, kerr.NotLeaderForPartition, kerr.KafkaStorageError, kerr.InvalidRecord, kerr.TopicAuthorizationFailed}
	k.ControlKey(kmsg.Produce.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		k.KeepControl()
		mu.Lock()
		defer mu.Unlock()
		request := r.(*kmsg.ProduceRequest)
		if request.Acks != -1 {
			t.Errorf("acks = %d, want all", request.Acks)
		}
		if random.IntN(12) > 0 {
			return nil, nil, false
		}
		return refuse(request, func() *kerr.Error { return faults[random.IntN(len(faults))] }), nil, true
	})
	sink := newSink(t, k.URL, kafka.SinkOptions{})
	var events []*transport.Event
	var outcomes []error
	for round := range 15 {
		var batch []*transport.Event
		for key := range 4 {
			batch = append(batch, testenv.Run(p.name, fmt.Sprint(round, "-", key), 25)...)
		}
		var moving sync.WaitGroup
		moving.Go(k.ShufflePartitionLeaders)
		events, outcomes = append(events, batch...), append(outcomes, testenv.Send(t.Context(), sink, batch...)...)
		moving.Wait()
	}
	if n := testenv.WantPrefix(t, events, outcomes, p.events()); n == 0 || n == len(events) || sink.Limits().PerKey < 25 {
		t.Errorf("%d of %d events are confirmed at %d for a key, which proves nothing", n, len(events), sink.Limits().PerKey)
	}
}

func TestMovedLeaderIsFollowed(t *testing.T) {
	k := testenv.OwnKafka(t)
	p, sink := newTopic(t, k.URL, 1), newSink(t, k.URL, kafka.SinkOptions{})
	for node := range int32(6) {
		testenv.Require(t, k.MoveTopicPartition(p.name, 0, node%3))
		testenv.Require(t, send(t, sink, p.name))
	}
	if n := p.count(); n != 6 {
		t.Errorf("the topic has %d records, want 6", n)
	}
}

func TestMissingTopicHoldsNoOtherAndMayBeMadeAnew(t *testing.T) {
	k := testenv.OwnKafka(t)
	p, sink := newTopic(t, k.URL, 2), newSink(t, k.URL, kafka.SinkOptions{})
	outcomes := testenv.Send(t.Context(), sink, testenv.Event("missing"), testenv.Event(p.name), testenv.Event("주문"), testenv.Event("__consumer_offsets"))
	testenv.WantOutage(t, outcomes[0], false, `"missing"`, "create it")
	testenv.Require(t, outcomes[1])
	testenv.WantOutcome(t, outcomes[2], retry.Rejected, "another target")
	testenv.WantOutcome(t, outcomes[3], retry.Rejected)

	testenv.Require(t, errors.Join(k.DeleteTopic(p.name), k.CreateTopic(p.name, 1, nil)))
	testenv.Eventually(t, "the new topic to be used", func() bool { return send(t, sink, p.name) == nil })
}

func TestKeyThatCanChangeTopicsGoesOneEventAtATime(t *testing.T) {
	sink := newSink(t, "kafka://localhost", kafka.SinkOptions{Mapping: transport.Mapping{Targets: map[string]string{"orders": "orders.{type}"}}})
	if n := sink.Limits().PerKey; n != 1 {
		t.Errorf("PerKey = %d", n)
	}
}

func TestAnyBrokerOfTheListWillDo(t *testing.T) {
	k := testenv.OwnKafka(t)
	down := testenv.NewProxy(t, "kafka://"+k.ListenAddrs()[0])
	down.Refuse()
	p := newTopic(t, k.URL, 3)
	for range 20 { // The client starts anywhere.
		testenv.Require(t, send(t, newSink(t, down.URL+","+k.ListenAddrs()[1], kafka.SinkOptions{}), p.name))
	}
}

func TestEachSASLMechanism(t *testing.T) {
	k := testenv.OwnKafka(t, kfake.EnableSASL(), kfake.SeedTopics(1, "orders"),
		kfake.Superuser("PLAIN", "plain", "pw"), kfake.Superuser("SCRAM-SHA-256", "scram-sha-256", "pw"), kfake.Superuser("SCRAM-SHA-512", "scram-sha-512", "pw"))
	for _, name := range []string{"plain", "scram-sha-256", "scram-sha-512"} {
		testenv.Require(t, send(t, newSink(t, testenv.WithUser(k.URL, name+":pw")+"?sasl="+name, kafka.SinkOptions{}), "orders"))
		testenv.WantOutage(t, send(t, newSink(t, testenv.WithUser(k.URL, name+":wrong")+"?sasl="+name, kafka.SinkOptions{}), "orders"), true, "credentials")
	}
	testenv.WantOutage(t, send(t, newSink(t, testenv.WithUser(k.URL, "plain:pw"), kafka.SinkOptions{}), "orders"), true, "?sasl=")
}

func TestTLSAndRotation(t *testing.T) {
	files := testenv.Certificates(t)
	k := testenv.OwnKafka(t, kfake.TLS(testenv.ServerTLS(t, files)), kfake.EnableSASL(), kfake.SeedTopics(1, "orders"), kfake.Superuser("SCRAM-SHA-512", "relay", "pw"))
	testenv.CheckAccess(t, files, "pw", "orders", func(access transport.Access) transport.Sink {
		return newSink(t, testenv.WithUser(k.URL, "relay"), kafka.SinkOptions{Access: access})
	})
}

func TestBadConfigurationIsRefusedWithoutItsSecret(t *testing.T) {
	for _, url := range []string{"kafka://hunter2@localhost", "kafka://localhost?sasl=plain", "kafka://u:hunter2@localhost?sasl=gssapi", "kafka://u:hunter2@localhost/orders"} {
		if _, err := kafka.NewSink(url, kafka.SinkOptions{}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", url, err)
		}
	}
	for _, mapping := range []transport.Mapping{{Target: "a b"}, {Target: "{tpoic}"}, {Headers: map[string]string{"ce_id": "1"}}} {
		if _, err := kafka.NewSink("kafka://localhost", kafka.SinkOptions{Mapping: mapping}); err == nil {
			t.Errorf("%+v was accepted", mapping)
		}
	}
}
