package nats

import (
	"context"
	"errors"
	"fmt"

	client "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/transport"
)

// Check implements [transport.Checker]. It looks at the stream of each subject.
func (s *Sink) Check(ctx context.Context, topics []string) ([]transport.Finding, error) {
	return s.connections.Check(ctx, s.mapping, topics, func(c *connection, _ *broker.Link, subjects []string, found *broker.Findings) error {
		js, err := jetstream.New(c.conn)
		if err != nil {
			return err
		}
		// A request that the user may not make gets no answer.
		ctx, cancel := context.WithTimeout(ctx, min(s.timeout, broker.ConnectTimeout))
		defer cancel()
		_, err = js.AccountInfo(ctx)
		for i := 0; err == nil && i < len(subjects); i++ {
			err = checkStream(ctx, js, subjects[i], found)
		}
		switch {
		case errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount), errors.Is(err, client.ErrNoResponders):
			found.Add(transport.Error, "JetStream is not enabled for this NATS account", "start the server with --jetstream, and enable it for the account")
		case errors.Is(err, context.DeadlineExceeded):
			found.Add(transport.Unchecked, "JetStream did not answer questions about its streams",
				`allow the user to publish to "$JS.API.INFO", "$JS.API.STREAM.NAMES" and "$JS.API.STREAM.INFO.*"`)
		default:
			return err
		}
		return nil
	})
}

func checkStream(ctx context.Context, js jetstream.JetStream, subject string, found *broker.Findings) error {
	name, err := js.StreamNameBySubject(ctx, subject)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		found.AddOutcome(transport.Error, noStream(subject))
		return nil
	} else if err != nil {
		return err
	}
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return err
	}
	info := stream.CachedInfo()
	config := info.Config
	add := func(applies bool, severity transport.Severity, problem, remedy string) {
		if applies {
			found.Add(severity, fmt.Sprintf("the stream %q %s", name, problem), remedy)
		}
	}
	add(config.Storage == jetstream.MemoryStorage, transport.Error,
		"is kept in memory, so a restart of its servers loses it", "create it again with file storage")
	add(config.NoAck, transport.Error, "sends no acknowledgements, so nothing is confirmed", "turn its no_ack off")
	add(config.Discard == jetstream.DiscardOld && (config.MaxMsgs > 0 || config.MaxBytes > 0), transport.Warning,
		"drops its oldest events when it is full, read or not", "set its discard policy to new, so that events wait in the log")
	add(config.MaxMsgsPerSubject > 0 && !config.DiscardNewPerSubject, transport.Warning,
		fmt.Sprintf("keeps only the last %d events of a subject, read or not", config.MaxMsgsPerSubject),
		"remove its max_msgs_per_subject, or set its discard policy to new with discard_new_per_subject")
	add(config.Retention == jetstream.InterestPolicy && info.State.Consumers == 0, transport.Error,
		"keeps events only for its consumers and has none, so it confirms and drops them", "create the consumers before the relay runs")
	add(config.MaxAge > 0, transport.Note, fmt.Sprintf("drops events after %s, read or not", config.MaxAge),
		"keep its max_age above the longest outage of a consumer")
	return nil
}
