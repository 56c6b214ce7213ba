package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/testenv"
	natssink "github.com/handoff/handoff/transport/nats"
)

// An asynchronous publisher has at most this many messages unacknowledged, and checks so every step.
const (
	window     = 4000
	windowStep = 500
)

// A stream is a new JetStream stream on file that takes the topic, and a client for it.
type stream struct {
	jetstream.Stream
	trial  *trial
	client jetstream.JetStream
	// idOnly leaves out the CloudEvents headers.
	idOnly bool
}

// newStream returns a stream that refuses messages over maxBytes, unless that is 0.
func newStream(t *trial, maxBytes int32) (*stream, error) {
	conn, err := nats.Connect(t.lab.nats.URL, nats.SkipSubjectValidation())
	if err != nil {
		return nil, err
	}
	t.onClose(func() error { conn.Close(); return nil })
	s := &stream{trial: t}
	s.client, err = jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(2*window), jetstream.WithDefaultTimeout(patience),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *nats.Msg, err error) { t.fail(err) }))
	if err != nil {
		return nil, err
	}
	name := testenv.Name()
	s.Stream, err = s.client.CreateStream(t.ctx, jetstream.StreamConfig{
		Name: name, Subjects: []string{topic}, Storage: jetstream.FileStorage, MaxMsgSize: maxBytes,
	})
	if err != nil {
		return nil, err
	}
	t.onClose(func() error { return s.client.DeleteStream(context.Background(), name) })
	return s, nil
}

func toJetStream(t *trial, y *tally) (*destination, error) {
	s, err := newStream(t, 0)
	if err != nil {
		return nil, err
	}
	sink, err := natssink.NewSink(t.lab.nats.URL, natssink.SinkOptions{})
	if err != nil {
		return nil, err
	}
	t.onClose(sink.Close)
	return &destination{
		tally: y, sink: tallied{sink, y}, holds: s.holds,
		send: func(ctx context.Context, e *handoff.Event) error {
			m := messages.Get().(*message)
			defer messages.Put(m)
			if _, err := s.client.PublishMsg(ctx, m.fill(e, false)); err != nil {
				return err
			}
			y.ack(e.Payload)
			return nil
		},
		sendAll: func(ctx context.Context, events []handoff.Event) error {
			if err := s.publishAll(ctx, events); err != nil {
				return err
			}
			for i := range events {
				y.ack(events[i].Payload)
			}
			return nil
		},
	}, nil
}

// publishAll pipelines the events and waits for every acknowledgement. A refusal fails the trial.
func (s *stream) publishAll(ctx context.Context, events []handoff.Event) error {
	var (
		m     message
		marks []jetstream.PubAckFuture
	)
	for i := range events {
		future, err := s.client.PublishMsgAsync(m.fill(&events[i], s.idOnly))
		if err != nil {
			return err
		}
		if i%windowStep == 0 {
			marks = append(marks, future)
		}
		if len(marks) > window/windowStep {
			if err := receive(ctx, marks[0].Ok()); err != nil {
				return err
			}
			marks = marks[1:]
		}
	}
	return receive(ctx, s.client.PublishAsyncComplete())
}

func receive[T any](ctx context.Context, from <-chan T) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case <-from:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *stream) count() (int, error) {
	info, err := s.Info(s.trial.ctx)
	if err != nil {
		return 0, err
	}
	return int(info.State.Msgs), nil //nolint:gosec // A run has far fewer.
}

// holds checks the number of messages, and that the last has the headers that every contestant must send.
func (s *stream) holds(n int) error {
	count, err := s.count()
	if err != nil {
		return err
	}
	last, err := s.GetLastMsgForSubject(s.trial.ctx, topic)
	if err != nil {
		return err
	}
	model := new(message).fill(&handoff.Event{Topic: topic, Key: last.Header.Get("ce-subject")}, s.idOnly)
	if got, want := slices.Sorted(maps.Keys(last.Header)), slices.Sorted(maps.Keys(model.Header)); !slices.Equal(got, want) {
		return fmt.Errorf("the last message has the headers %v, want %v", got, want)
	}
	if !json.Valid(last.Data) || numberOf(last.Data) < 0 {
		return fmt.Errorf("the last message's payload has changed: %.60q", last.Data)
	}
	return expect("messages in the stream", count, n)
}

// A message is reused from one publish to the next, as in Handoff's sink, so that peers pay no more for headers.
type message struct {
	msg     nats.Msg
	headers []cloudevents.Header
}

var messages = sync.Pool{New: func() any { return new(message) }}

// idPrefix is as long as the route and epoch with which Handoff starts a Nats-Msg-Id.
const idPrefix = "default:00000000:"

func (m *message) fill(e *handoff.Event, idOnly bool) *nats.Msg {
	m.headers = append(m.headers[:0], cloudevents.Header{Name: nats.MsgIdHdr, Value: idPrefix + strconv.FormatInt(e.Seq, 10) + ":" + e.ID})
	if !idOnly {
		m.headers = cloudevents.NATS.Append(m.headers, e)
	}
	if m.msg.Header == nil {
		m.msg.Header = nats.Header{}
	}
	for _, h := range m.headers {
		if values := m.msg.Header[h.Name]; values != nil {
			values[0] = h.Value
		} else {
			m.msg.Header[h.Name] = []string{h.Value}
		}
	}
	m.msg.Subject, m.msg.Data = e.Topic, e.Payload
	return &m.msg
}
