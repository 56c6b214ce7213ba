package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/transport"
)

// Check implements [transport.Checker]. It looks at each topic's replicas and settings, and creates no topic.
func (s *Sink) Check(ctx context.Context, topics []string) ([]transport.Finding, error) {
	return s.producers.Check(ctx, s.mapping, topics, func(p *producer, _ *broker.Link, names []string, found *broker.Findings) error {
		layouts, err := s.cluster.describeTopics(ctx, p.Client, names, false)
		if err != nil {
			return s.cluster.unreachable(err)
		}
		for _, name := range names {
			switch l := layouts[name]; {
			case errors.Is(l.err, kerr.UnknownTopicOrPartition):
				found.Add(transport.Warning, fmt.Sprintf("the Kafka topic %q does not exist, so its events wait unless the brokers create topics by themselves", name),
					"create it with a replication factor of 3 and min.insync.replicas=2")
			case l.err != nil:
				found.AddOutcome(transport.Error, l.err)
			default:
				p.checkSettings(ctx, name, l.copies, found)
			}
		}
		return nil
	})
}

func (p *producer) settings(ctx context.Context, topic string) (map[string]string, error) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}}
	response, err := request.RequestWith(ctx, p.Client)
	if err != nil {
		return nil, err
	}
	settings := map[string]string{}
	for _, resource := range response.Resources {
		err = cmp.Or(err, kerr.ErrorForCode(resource.ErrorCode))
		for _, config := range resource.Configs {
			if config.Value != nil {
				settings[config.Name] = *config.Value
			}
		}
	}
	return settings, err
}

func (p *producer) checkSettings(ctx context.Context, topic string, copies int, found *broker.Findings) {
	add := func(severity transport.Severity, problem, remedy string) {
		found.Add(severity, fmt.Sprintf("the Kafka topic %q %s", topic, problem), remedy)
	}
	set := func(setting string) string {
		return "kafka-configs.sh --bootstrap-server " + p.cluster.Addrs[0] + " --alter --topic " + topic + " --add-config " + setting
	}
	settings, err := p.settings(ctx, topic)
	if err != nil {
		add(transport.Unchecked, "does not show its settings: "+err.Error(), "allow the user DescribeConfigs on it")
	}
	switch inSync, _ := strconv.Atoi(settings["min.insync.replicas"]); {
	case copies == 1:
		add(transport.Warning, "has one replica, so the failure of one broker can lose confirmed events",
			"give it 3 with kafka-reassign-partitions.sh, and set min.insync.replicas=2")
	case inSync == 1:
		add(transport.Warning, "has min.insync.replicas=1, so it can confirm an event that only one broker has", set("min.insync.replicas=2"))
	case inSync > copies:
		add(transport.Warning, fmt.Sprintf("has min.insync.replicas=%d but %d replicas, so it may refuse every event", inSync, copies), set("min.insync.replicas=2"))
	}
	if settings["unclean.leader.election.enable"] == "true" {
		add(transport.Error, "lets a replica that lacks confirmed events become its leader", set("unclean.leader.election.enable=false"))
	}
	if strings.Contains(settings["cleanup.policy"], "compact") {
		add(transport.Note, "is compacted, so a slow consumer sees only the last event of a key", set("cleanup.policy=delete"))
	}
}
