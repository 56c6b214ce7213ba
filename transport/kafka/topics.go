package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/handoff/handoff/retry"
)

const (
	// layoutAge is how soon added partitions are used.
	layoutAge  = time.Minute
	maxLayouts = 4096
)

var errTopicName = errors.New("a Kafka topic is up to 249 ASCII letters, digits, '.', '_' and '-', and does not start with \"__\"")

func checkTopic(name string) error {
	if name == "" || name == "." || name == ".." || len(name) > 249 || strings.HasPrefix(name, "__") {
		return errTopicName
	}
	for _, c := range []byte(name) {
		if (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '.' && c != '_' && c != '-' {
			return errTopicName
		}
	}
	return nil
}

// A layout is a topic's partitions, or why it has none. It does not change.
type layout struct {
	id [16]byte
	// leaders has a broker's number for each partition, or -1.
	leaders []int32
	// copies is the least number of replicas that a partition has.
	copies int
	err    error
	loaded time.Time
}

// describeTopics asks one broker after another. The client by itself gives up at one that hangs up at once,
// as a load balancer with no broker behind it does.
func (c cluster) describeTopics(ctx context.Context, client *kgo.Client, names []string, create bool) (map[string]*layout, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = create
	layouts := map[string]*layout{}
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
		layouts[name] = &layout{err: topicDown(name, kerr.UnknownTopicOrPartition)}
	}
	response, err := request.RequestWith(ctx, client)
	for tries := len(c.Addrs) + len(client.DiscoveredBrokers()); err != nil && tries > 1 && ctx.Err() == nil; tries-- {
		response, err = request.RequestWith(ctx, client)
	}
	if err != nil {
		return nil, err
	}
	for _, topic := range response.Topics {
		if topic.Topic == nil {
			continue
		}
		l := &layout{id: topic.TopicID, loaded: time.Now()}
		slices.SortFunc(topic.Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return cmp.Compare(a.Partition, b.Partition) })
		for _, partition := range topic.Partitions {
			l.leaders = append(l.leaders, partition.Leader)
			l.copies = min(cmp.Or(l.copies, len(partition.Replicas)), len(partition.Replicas))
		}
		if topic.ErrorCode != 0 || len(l.leaders) == 0 {
			l.err = topicDown(*topic.Topic, cmp.Or(kerr.ErrorForCode(topic.ErrorCode), error(kerr.LeaderNotAvailable)))
		}
		layouts[*topic.Topic] = l
	}
	return layouts, nil
}

func topicDown(name string, err error) error {
	mark, remedy := retry.Down, "check its leaders and replicas"
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, kerr.UnknownTopicID):
		remedy = "create it, or name another"
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		remedy = "allow it in the user's ACLs"
	case kerr.IsRetriable(err):
		mark = retry.PartlyDown
	}
	return mark(fmt.Errorf("the Kafka topic %q is not available: %w; %s", name, err, remedy))
}

// A producer is a client and the layouts that it has learned.
type producer struct {
	*kgo.Client
	cluster cluster

	mu    sync.Mutex
	known map[string]*layout
}

func (p *producer) layouts(ctx context.Context, names []string) (map[string]*layout, error) {
	layouts := make(map[string]*layout, len(names))
	var missing []string
	p.mu.Lock()
	for _, name := range names {
		if l := p.known[name]; l != nil && time.Since(l.loaded) < layoutAge {
			layouts[name] = l
		} else {
			missing = append(missing, name)
		}
	}
	p.mu.Unlock()
	if missing == nil {
		return layouts, nil
	}
	// As with Java's producer, the broker's own setting decides whether a missing topic is created.
	loaded, err := p.cluster.describeTopics(ctx, p.Client, missing, true)
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.known) > maxLayouts {
		clear(p.known)
	}
	for name, l := range loaded {
		if layouts[name] = l; l.err == nil {
			p.known[name] = l
		}
	}
	return layouts, err
}

func (p *producer) forget(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.known, name)
}
