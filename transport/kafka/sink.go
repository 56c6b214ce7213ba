// Package kafka delivers events to Apache Kafka, and receives them from it.
package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/template"
	"github.com/handoff/handoff/transport"
)

// SinkOptions configure a [Sink]. With the zero value an event goes to the Kafka topic of its topic's name.
type SinkOptions struct {
	// Mapping gives the Kafka topic and further headers.
	Mapping transport.Mapping
	// Access gives the SASL user and password, and TLS.
	Access transport.Access
	// Timeout bounds one send. The default is 10 seconds.
	Timeout time.Duration
}

// A Sink produces events to Kafka, and confirms each once all in-sync replicas have it.
// It implements [transport.Sink].
type Sink struct {
	cluster   cluster
	mapping   *template.Mapping
	timeout   time.Duration
	producers *broker.Keeper[*producer]
}

// NewSink returns a sink for kafka://[user:password@]host[:port][,host[:port]…][?sasl=MECHANISM],
// or kafkas://… for TLS. It connects when it first sends, and again whenever a connection is lost.
func NewSink(url string, options SinkOptions) (_ *Sink, err error) {
	s := new(Sink)
	if s.cluster, err = parseCluster(url, options.Access); err == nil {
		s.mapping, err = template.Compile(options.Mapping, template.Rules{CheckTarget: checkTopic, Reserved: cloudevents.Kafka.Reserves})
	}
	if err == nil {
		s.timeout, err = broker.Timeout(options.Timeout)
	}
	if err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	s.producers = broker.NewKeeper(s.cluster.Servers, func(link *broker.Link) (*producer, error) {
		client, err := s.cluster.client(link, kgo.RequiredAcks(kgo.AllISRAcks()), kgo.ProduceRequestTimeout(max(s.timeout, time.Second)),
			kgo.RequestRetries(0), kgo.RequestTimeoutOverhead(broker.ConnectTimeout), kgo.BrokerMaxWriteBytes(1<<30))
		return &producer{Client: client, cluster: s.cluster, known: map[string]*layout{}}, err
	})
	return s, nil
}

// Limits implements [transport.Sink]. A key's events go together unless the mapping can part them.
func (s *Sink) Limits() transport.Limits { return broker.AtomicLimits(s.mapping) }

// Destination implements [transport.Sink].
func (s *Sink) Destination() string { return s.cluster.Destination() }

// Close closes the connections. What is not yet acknowledged fails.
func (s *Sink) Close() error {
	s.producers.Close()
	return nil
}

// Send implements [transport.Sink].
func (s *Sink) Send(ctx context.Context, batch transport.Batch) {
	s.producers.Send(ctx, batch, s.mapping, s.timeout, func(ctx context.Context, p *producer, link *broker.Link, groups []broker.Group) {
		(&flight{Sink: s, batch: batch, producer: p, link: link}).run(ctx, groups)
	})
}
