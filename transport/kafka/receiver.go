package kafka

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/transport"
)

const (
	commitEvery = 200 * time.Millisecond
	// checkEvery is how soon a silent cluster or a deleted topic is noticed. The client would wait for ever.
	checkEvery = 2 * time.Second
	// sessionTimeout is how long a crashed process keeps its partitions.
	sessionTimeout = 10 * time.Second
	// fetchBytes bounds what the client holds from one broker, unless one record batch is larger.
	fetchBytes = 4 << 20
)

// ReceiverOptions configure a [Receiver].
type ReceiverOptions struct {
	// Topics are existing Kafka topics. At least one is required.
	Topics []string
	// Group names the consumer group. A new one starts with the oldest records. The default is the inbox consumer's name.
	Group string
	// Describe, if set, can change each event, such as to take its id and type from other headers.
	// It must give the same result for every delivery.
	Describe func(e *transport.Event)
	// Access is as in [SinkOptions].
	Access transport.Access
}

// A Receiver reads topics as a member of a consumer group. It implements [transport.Receiver].
type Receiver struct {
	options ReceiverOptions
	cluster cluster
}

// NewReceiver returns a receiver for a URL as [NewSink] takes it. It connects when a consumer runs it.
func NewReceiver(url string, options ReceiverOptions) (*Receiver, error) {
	cluster, err := parseCluster(url, options.Access)
	if len(options.Topics) == 0 {
		err = cmp.Or(err, errors.New("a receiver needs at least one topic"))
	}
	for _, topic := range options.Topics {
		if wrong := checkTopic(topic); wrong != nil {
			err = cmp.Or(err, fmt.Errorf("the topic %.64q: %w", topic, wrong))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	options.Topics = slices.Clone(options.Topics)
	return &Receiver{options, cluster}, nil
}

// Exclusive implements [transport.Receiver]. The group shares out the partitions, and a key has one.
func (*Receiver) Exclusive() bool { return false }

// Source implements [transport.Receiver].
func (r *Receiver) Source() string {
	return r.cluster.Destination() + " topics " + strings.Join(r.options.Topics, ",")
}

// Receive implements [transport.Receiver].
func (r *Receiver) Receive(ctx context.Context, intake transport.Intake) error {
	m := &member{Receiver: r, reception: broker.Reception{Intake: intake, Describe: r.options.Describe}, done: map[partition]*watermark{}}
	return broker.Receive(ctx, r.cluster.Servers, &m.reception, m.join, m.run)
}

type partition struct {
	topic  string
	number int32
}

type watermark = broker.Watermark[kgo.EpochOffset]

// A member is one call of Receive.
//
// It commits an offset only when all below it is done. A partition's next owner starts there, so it meets
// every open event of a key in order, whatever the last owner still does; claims absorb the repeats.
// So a rebalance need not wait for the handlers.
type member struct {
	*Receiver
	reception broker.Reception

	mu   sync.Mutex
	done map[partition]*watermark
}

func (m *member) join(link *broker.Link) (*kgo.Client, error) {
	return m.cluster.client(link,
		kgo.ConsumerGroup(cmp.Or(m.options.Group, m.reception.Consumer)), kgo.ConsumeTopics(m.options.Topics...),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxBytes(fetchBytes), kgo.FetchMaxWait(time.Second),
		kgo.SessionTimeout(sessionTimeout), kgo.HeartbeatInterval(time.Second),
		kgo.AutoCommitMarks(), kgo.AutoCommitInterval(commitEvery),
		kgo.OnPartitionsRevoked(func(ctx context.Context, client *kgo.Client, revoked map[string][]int32) {
			m.mark(client)
			m.forget(ctx, client, revoked)
			_ = client.CommitMarkedOffsets(ctx)
		}),
		kgo.OnPartitionsLost(m.forget),
	)
}

// forget stops commits for partitions that another member now has, which they would move back.
func (m *member) forget(_ context.Context, _ *kgo.Client, gone map[string][]int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for topic, numbers := range gone {
		for _, number := range numbers {
			delete(m.done, partition{topic, number})
		}
	}
}

// mark tells the client what it may commit.
func (m *member) mark(client *kgo.Client) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for p, done := range m.done {
		client.MarkCommitOffsets(map[string]map[int32]kgo.EpochOffset{p.topic: {p.number: done.Place()}})
	}
}

func (m *member) run(ctx context.Context, client *kgo.Client) error {
	link := m.reception.Link
	m.reception.Finish = func(ctx context.Context) {
		// Leaving revokes the partitions, which commits.
		_ = client.LeaveGroupContext(ctx)
	}
	every(link, commitEvery, func() { m.mark(client) })
	every(link, checkEvery, func() { m.check(client) })
	for {
		fetches := client.PollFetches(ctx)
		for _, failure := range fetches.Errors() {
			// After a truncation the client goes on at the last offset that is left, which skips nothing.
			if _, truncated := errors.AsType[*kgo.ErrDataLoss](failure.Err); !truncated {
				return fmt.Errorf("cannot read from %s: %w", m.Source(), failure.Err)
			}
		}
		if err := m.pass(ctx, fetches.Records()); err != nil {
			return err
		}
	}
}

func every(link *broker.Link, interval time.Duration, work func()) {
	link.Go(func() {
		for link.Err() == nil {
			work()
			select {
			case <-time.After(interval):
			case <-link.Done():
			}
		}
	})
}

// check ends the link unless the cluster answers and has the topics.
func (m *member) check(client *kgo.Client) {
	link := m.reception.Link
	ctx, cancel := context.WithTimeout(link, sessionTimeout)
	defer cancel()
	layouts, err := m.cluster.describeTopics(ctx, client, m.options.Topics, false)
	if err != nil {
		link.End(m.cluster.unreachable(err))
	}
	for _, l := range layouts {
		if l.err != nil {
			link.End(l.err)
		}
	}
}

func (m *member) pass(ctx context.Context, records []*kgo.Record) error {
	// All are noted first: a rebalance may come while the inbox is full.
	done := make([]func(), len(records))
	m.mu.Lock()
	for i, record := range records {
		p := partition{record.Topic, record.Partition}
		if m.done[p] == nil {
			m.done[p] = new(watermark)
		}
		// The client commits only forward, by epoch first. The epoch also shows the next owner a truncation.
		done[i] = m.done[p].Add(
			kgo.EpochOffset{Epoch: record.LeaderEpoch, Offset: record.Offset}, kgo.EpochOffset{Epoch: record.LeaderEpoch, Offset: record.Offset + 1})
	}
	m.mu.Unlock()
	for i, record := range records {
		if err := m.reception.Pass(ctx, eventOf(record), record.Topic, record.Timestamp, done[i]); err != nil {
			return err
		}
	}
	return nil
}

func eventOf(record *kgo.Record) transport.Event {
	// The copy keeps one slow event from holding a whole response in memory.
	e := transport.Event{Payload: slices.Clone(record.Value)}
	for _, h := range record.Headers {
		cloudevents.Kafka.Read(&e, h.Key, string(h.Value))
	}
	// The record's key comes first, since it is the one whose order Kafka keeps.
	if e.Key = cmp.Or(string(record.Key), e.Key); len(e.Key) > event.MaxName || !event.IsText(e.Key) {
		e.Key = fmt.Sprintf("%x", sha256.Sum256([]byte(e.Key)))
	}
	if e.ID == "" {
		// The time tells the record from one of the same offset in a topic that was made anew.
		e.ID = fmt.Sprintf("%s:%d:%d:%d", record.Topic, record.Partition, record.Offset, record.Timestamp.UnixMilli())
	}
	return e
}
