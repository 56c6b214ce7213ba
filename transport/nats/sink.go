// Package nats delivers events to NATS JetStream.
package nats

import (
	"context"
	"errors"
	"fmt"
	"time"

	client "github.com/nats-io/nats.go"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/internal/template"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

// SinkOptions configure a [Sink]. With the zero value an event's subject is its topic.
type SinkOptions struct {
	// Mapping gives the subject and further headers.
	Mapping transport.Mapping
	// CredentialsFile is the path of a .creds file. It is read for each new connection.
	CredentialsFile string
	// Access gives the user and password, or a token as the password alone, and TLS.
	Access transport.Access
	// Timeout bounds a write, and the wait for JetStream's acknowledgements. The default is 10 seconds.
	Timeout time.Duration
}

// A Sink publishes events to JetStream, and confirms each once a stream has acknowledged it.
// It creates no streams. It implements [transport.Sink].
type Sink struct {
	servers     servers
	mapping     *template.Mapping
	timeout     time.Duration
	connections *broker.Keeper[*connection]
}

// NewSink returns a sink for nats://[user:password@ or token@]host[:port][,host[:port]…], or tls://… to require TLS.
// It connects when it first sends, and again whenever the connection is lost.
func NewSink(url string, options SinkOptions) (_ *Sink, err error) {
	s := new(Sink)
	if s.servers, err = parseServers(url, options.Access, options.CredentialsFile); err == nil {
		s.mapping, err = template.Compile(options.Mapping, rules)
	}
	if err == nil {
		s.timeout, err = broker.Timeout(options.Timeout)
	}
	if err != nil {
		return nil, fmt.Errorf("nats: %w", err)
	}
	s.connections = broker.NewKeeper(s.servers.Servers, s.connect)
	return s, nil
}

// Limits implements [transport.Sink]. PerKey is 1 because a stream stores a message after refusing the one before.
func (*Sink) Limits() transport.Limits { return transport.Limits{Sends: 16, Events: 256, PerKey: 1} }

// Destination implements [transport.Sink].
func (s *Sink) Destination() string { return s.servers.Destination() }

// Close closes the connection. What is not yet acknowledged fails.
func (s *Sink) Close() error {
	s.connections.Close()
	return nil
}

// Send implements [transport.Sink].
func (s *Sink) Send(ctx context.Context, batch transport.Batch) {
	if len(batch.Events) == 0 {
		return
	}
	f := newFlight(batch, s.mapping)
	c, link, err := s.connections.Get(ctx)
	if err != nil {
		f.failRest(func(string) error { return err })
		return
	}
	defer c.track(f)()
	c.publish(ctx, f)

	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	select {
	case <-f.done:
	case <-ctx.Done():
	case <-link.Done():
	}
	f.failRest(func(subject string) error { return link.Unanswered(ctx, subject) })
}

func (c *connection) publish(ctx context.Context, f *flight) {
	defer c.link.Guard(ctx)()
	m := messages.Get().(*message)
	defer m.release()
	for i, e := range f.batch.Events {
		if ctx.Err() != nil {
			return
		}
		if f.subjects[i] == "" {
			continue
		}
		err := c.conn.PublishMsg(m.fill(f, i))
		if errors.Is(err, client.ErrMaxPayload) {
			f.report(i, retry.Reject(fmt.Errorf(
				"the payload of %d bytes and its headers are over the NATS server's limit of %d; raise its max_payload",
				len(e.Payload), c.conn.MaxPayload())))
		} else if err != nil {
			_ = c.link.Lose(err)
			return
		}
	}
}
