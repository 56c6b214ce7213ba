package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

const (
	// maxBatch keeps a record batch below a broker's default limit of 1 MiB.
	maxBatch = 768 << 10
	// maxRequest is the size at which a request takes no further batch.
	maxRequest = 8 << 20
	// maxMoves is how often one send follows a partition to a new leader.
	maxMoves = 3
)

// A flight is a batch on its way.
//
// It makes its own produce requests, because a key's order rests on them: a broker stores a record batch
// whole or not at all, and a partition's next one is sent only when the last is answered. The client's
// producer would send a record that it is given just after the one before has failed.
type flight struct {
	*Sink
	batch    transport.Batch
	producer *producer
	link     *broker.Link
}

// A queue is the unreported events of a flight for one partition.
type queue struct {
	broker.Group
	partition int32
	// sent is the number of events in the last request, and most the limit of that.
	sent, most int
	moves      int
}

func (f *flight) run(ctx context.Context, groups []broker.Group) {
	names := make([]string, len(groups))
	for i, g := range groups {
		names[i] = g.Target
	}
	layouts, err := f.producer.layouts(ctx, names)
	if err != nil {
		broker.ReportAll(f.batch, groups, f.unanswered(ctx, err))
		return
	}
	var queues []*queue
	for _, g := range groups {
		if l := layouts[g.Target]; l.err != nil {
			g.Report(f.batch, l.err)
		} else {
			queues = append(queues, f.partition(g, l)...)
		}
	}
	f.dispatch(ctx, queues, layouts)
}

// partition places each key as Java's producer does. Keyless events go together to any partition with a leader.
func (f *flight) partition(g broker.Group, l *layout) (queues []*queue) {
	byKey := kgo.StickyKeyPartitioner(nil).ForTopic(g.Target)
	keyless := rand.N(len(l.leaders)) //nolint:gosec // It only spreads the load.
	if l.leaders[keyless] < 0 {
		keyless = slices.Index(l.leaders, slices.Max(l.leaders))
	}
	places := make([]*queue, len(l.leaders))
	var record kgo.Record
	for _, i := range g.Events {
		place := keyless
		if key := f.batch.Events[i].Key; key != "" {
			record.Key = append(record.Key[:0], key...)
			place = byKey.Partition(&record, len(places))
		}
		if places[place] == nil {
			places[place] = &queue{Group: broker.Group{Target: g.Target}, partition: int32(place), most: len(g.Events)} //nolint:gosec // Kafka counts in 32 bits.
			queues = append(queues, places[place])
		}
		places[place].Events = append(places[place].Events, i)
	}
	return queues
}

// dispatch empties the queues, each leader's beside the others'.
func (f *flight) dispatch(ctx context.Context, queues []*queue, layouts map[string]*layout) {
	byLeader := map[int32][]*queue{}
	for _, q := range queues {
		switch l := layouts[q.Target]; {
		case l.err != nil:
			f.fail(q, l.err)
		case int(q.partition) >= len(l.leaders) || l.leaders[q.partition] < 0:
			f.fail(q, topicDown(q.Target, kerr.LeaderNotAvailable))
		default:
			byLeader[l.leaders[q.partition]] = append(byLeader[l.leaders[q.partition]], q)
		}
	}
	var leaders sync.WaitGroup
	for leader, queues := range byLeader {
		leaders.Go(func() { f.follow(ctx, f.drain(ctx, leader, queues, layouts)) })
	}
	leaders.Wait()
}

// follow sends queues whose leader has moved.
func (f *flight) follow(ctx context.Context, moved []*queue) {
	if moved == nil {
		return
	}
	var names []string
	for _, q := range moved {
		f.producer.forget(q.Target)
		names = append(names, q.Target)
	}
	layouts, err := f.producer.layouts(ctx, slices.Compact(names))
	if err != nil {
		f.failAll(moved, f.unanswered(ctx, err))
		return
	}
	f.dispatch(ctx, moved, layouts)
}

// drain sends to one leader until its queues are empty, and returns those that it no longer leads.
func (f *flight) drain(ctx context.Context, leader int32, queues []*queue, layouts map[string]*layout) (moved []*queue) {
	for len(queues) > 0 {
		request, asked := f.request(queues, layouts)
		response, err := request.RequestWith(ctx, f.producer.Broker(int(leader)))
		if err != nil {
			f.failAll(queues, f.unanswered(ctx, err))
			return moved
		}
		queues = slices.Clone(queues[len(asked):])
		for _, q := range asked {
			if f.settle(q, answerFor(response, q, layouts[q.Target])) {
				moved = append(moved, q)
			} else if len(q.Events) > 0 {
				queues = append(queues, q)
			}
		}
	}
	return moved
}

// request takes a record batch from each of the first queues.
func (f *flight) request(queues []*queue, layouts map[string]*layout) (_ *kmsg.ProduceRequest, asked []*queue) {
	request := kmsg.NewPtrProduceRequest()
	request.Acks = -1
	places := map[string]int{}
	for total := 0; len(asked) < len(queues) && total < maxRequest; asked = queues[:len(asked)+1] {
		q, size := queues[len(asked)], 0
		for q.sent = 0; q.sent < min(q.most, len(q.Events)); q.sent++ {
			next := recordSize(f.batch.Events[q.Events[q.sent]])
			if q.sent > 0 && size+next > maxBatch {
				break
			}
			size += next
		}
		place, ok := places[q.Target]
		if !ok {
			place, places[q.Target] = len(request.Topics), len(request.Topics)
			request.Topics = append(request.Topics, kmsg.ProduceRequestTopic{Topic: q.Target, TopicID: layouts[q.Target].id})
		}
		request.Topics[place].Partitions = append(request.Topics[place].Partitions, kmsg.ProduceRequestTopicPartition{
			Partition: q.partition, Records: encode(f.batch.Events, q.Events[:q.sent], size, f.mapping),
		})
		total += size
	}
	return request, asked
}

func answerFor(response *kmsg.ProduceResponse, q *queue, l *layout) error {
	for _, topic := range response.Topics {
		// Newer versions of the protocol give a topic's id in place of its name.
		if topic.Topic != q.Target && (topic.Topic != "" || topic.TopicID != l.id) {
			continue
		}
		for _, partition := range topic.Partitions {
			if partition.Partition == q.partition {
				return kerr.ErrorForCode(partition.ErrorCode)
			}
		}
	}
	return errors.New("the broker's answer leaves out the partition")
}

// A broker refuses a whole record batch for one record's content with these. Before Kafka 2.4,
// a keyless record for a compacted topic is "corrupt".
var contentErrors = []error{kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.CorruptMessage}

// settle applies the answer to what the queue has sent, and reports whether its leader has moved.
func (f *flight) settle(q *queue, err error) (moved bool) {
	switch {
	case err == nil:
		broker.Group{Events: q.Events[:q.sent]}.Report(f.batch, nil)
		q.Events, q.most = q.Events[q.sent:], q.most+1
	case slices.Contains(contentErrors, err) && q.sent > 1:
		q.most = q.sent / 2
	case slices.Contains(contentErrors, err):
		f.reject(q, err)
	case errors.Is(err, kerr.NotLeaderForPartition) && q.moves < maxMoves:
		q.moves++
		return true
	default:
		f.fail(q, topicDown(q.Target, err))
	}
	return false
}

// reject blames the queue's first event, and takes its key's later ones out.
func (f *flight) reject(q *queue, err error) {
	e, remedy := f.batch.Events[q.Events[0]], "raise its max.message.bytes"
	if errors.Is(err, kerr.InvalidRecord) || errors.Is(err, kerr.CorruptMessage) {
		remedy = "a compacted topic needs a key"
	}
	f.batch.Report(q.Events[0], retry.Reject(fmt.Errorf(
		"the Kafka topic %q refuses the event, whose payload has %d bytes: %w; %s", q.Target, len(e.Payload), err, remedy)))
	var failed broker.Failed
	failed.Add(e)
	q.Events = slices.DeleteFunc(q.Events[1:], func(i int) bool {
		held := failed.Holds(f.batch.Events[i])
		if held {
			f.batch.Report(i, broker.ErrHeld)
		}
		return held
	})
}

func (f *flight) fail(q *queue, err error) {
	f.producer.forget(q.Target)
	q.Report(f.batch, err)
	q.Events = nil
}

func (f *flight) failAll(queues []*queue, err error) {
	for _, q := range queues {
		f.fail(q, err)
	}
}

// unanswered is the outcome of a request without a response.
func (f *flight) unanswered(ctx context.Context, err error) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	return cmp.Or(context.Cause(f.link), f.cluster.unreachable(err))
}
