package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/handoff/handoff/handofftest"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/kafka"
)

// receiver is in the group of the topic's name.
func (p topic) receiver() transport.Receiver {
	receiver, err := kafka.NewReceiver(p.url, kafka.ReceiverOptions{Topics: []string{p.name}, Group: p.name})
	testenv.Require(p.t, err)
	return receiver
}

func (p topic) uncommitted() int {
	client, request := p.client(), kmsg.NewPtrOffsetFetchRequest()
	defer client.Close()
	request.Group = p.name
	response, err := request.RequestWith(p.t.Context(), client)
	testenv.Require(p.t, err)
	n := p.count()
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			n -= int(max(partition.Offset, 0))
		}
	}
	return n
}

func TestReceiverSuite(t *testing.T) {
	handofftest.TestReceiver(t, func(t *testing.T) handofftest.ReceiverFixture {
		url, stop, _ := cluster(t)
		// The suite expects events of different keys in the order of their sending.
		p := newTopic(t, url, 1, "max.message.bytes=2000000")
		return handofftest.ReceiverFixture{
			Open: p.receiver, Sink: newSink(t, url, kafka.SinkOptions{}), Topic: p.name, Unacknowledged: p.uncommitted, Stop: stop,
			Foreign: func(ctx context.Context, payload []byte) {
				client := p.client()
				defer client.Close()
				client.ProduceSync(ctx, &kgo.Record{Topic: p.name, Key: []byte{0, 0xff}, Value: payload})
			},
		}
	})
}

// The first member never finishes event 3 of any key, though it finishes other keys' later offsets.
// The member that takes over its partitions, some at once and the rest when it leaves, must start no later.
func TestRebalanceLeavesNoGap(t *testing.T) {
	const keys, each = 24, 6
	p := newTopic(t, testenv.Kafka(t), 4)
	var events []*transport.Event
	for key := range keys {
		events = append(events, testenv.Run(p.name, fmt.Sprint("key-", key), each)...)
	}
	testenv.Require(t, errors.Join(testenv.Send(t.Context(), newSink(t, p.url, kafka.SinkOptions{}), events...)...))

	var (
		mu           sync.Mutex
		applied      = map[string]int64{}
		total, taken int
		open         []transport.Message
		members      sync.WaitGroup
	)
	apply := func(m transport.Message) {
		switch last := applied[m.Event.Key]; {
		case m.Event.Seq > last+1:
			t.Errorf("event %d of %s came after event %d", m.Event.Seq, m.Event.Key, last)
		case m.Event.Seq == last+1:
			applied[m.Event.Key]++
			total++
		}
		m.Done(nil)
	}
	member := func(take func(transport.Message)) (leave func()) {
		ctx, cancel := context.WithCancel(t.Context())
		members.Go(func() {
			_ = testenv.Receive(ctx, p.receiver(), func(m transport.Message) bool {
				mu.Lock()
				defer mu.Unlock()
				take(m)
				return true
			})
		})
		return cancel
	}
	await := func(what string, condition func() bool) {
		testenv.Eventually(t, what, func() bool { mu.Lock(); defer mu.Unlock(); return t.Failed() || condition() })
	}
	leaveFirst := member(func(m transport.Message) {
		if taken++; m.Event.Seq < 3 {
			apply(m)
		} else {
			open = append(open, m)
		}
	})
	await("the first member to take everything", func() bool { return taken >= len(events) })
	leaveSecond := member(apply)
	await("the second member to get partitions", func() bool { return total > 2*keys })
	leaveFirst()
	mu.Lock()
	for _, m := range open {
		m.Done(errors.New("given back"))
	}
	mu.Unlock()
	await("everything to be applied", func() bool { return total == len(events) })
	leaveSecond()
	members.Wait()
	if n := p.uncommitted(); n != 0 {
		t.Errorf("%d records are not committed", n)
	}
}

// Other clients commit with the leader's epoch, and franz-go takes an offset without one for a step back.
func TestReceiverCommitsInAGroupThatAnotherClientHasUsed(t *testing.T) {
	const total, before = 20, 5
	p := newTopic(t, testenv.Kafka(t), 1)
	testenv.Require(t, errors.Join(testenv.Send(t.Context(), newSink(t, p.url, kafka.SinkOptions{}), testenv.Run(p.name, "k", total)...)...))
	other := p.client(kgo.ConsumerGroup(p.name), kgo.ConsumeTopics(p.name), kgo.DisableAutoCommit())
	testenv.Require(t, other.CommitRecords(t.Context(), other.PollRecords(t.Context(), before).Records()...))
	other.Close()

	taken := 0
	_ = testenv.Receive(t.Context(), p.receiver(), func(m transport.Message) bool {
		m.Done(nil)
		taken++
		return m.Event.Seq < total
	})
	if n := p.uncommitted(); n != 0 || taken != total-before {
		t.Errorf("%d records are taken, and %d not committed", taken, n)
	}
}

func TestReceiverNamesAMissingTopic(t *testing.T) {
	missing := topic{t: t, url: testenv.Kafka(t), name: testenv.Name()}
	if err := testenv.Receive(t.Context(), missing.receiver(), nil); err == nil || !strings.Contains(err.Error(), "create it") {
		t.Errorf("got %v", err)
	}
}
