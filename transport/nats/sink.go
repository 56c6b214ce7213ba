// Package nats delivers events to NATS JetStream.
package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	client "github.com/nats-io/nats.go"

	"github.com/handoff/handoff/internal/template"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

const (
	defaultTimeout = 10 * time.Second
	// stuckAfter is how long a write may outlast its context before the connection is closed to end it.
	stuckAfter = 250 * time.Millisecond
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
	servers servers
	mapping *template.Mapping
	options []client.Option
	timeout time.Duration
	work    sync.WaitGroup

	mu      sync.Mutex
	current *connection
	closed  bool
}

// NewSink returns a sink for nats://[user:password@ or token@]host[:port], or tls://…, or several of
// them between commas. It connects when it first sends, and again whenever the connection is lost.
func NewSink(url string, options SinkOptions) (*Sink, error) {
	if options.Timeout < 0 {
		return nil, errors.New("nats: the timeout cannot be negative")
	}
	s := &Sink{timeout: cmp.Or(options.Timeout, defaultTimeout)}
	var err error
	if s.servers, err = parseServers(url); err != nil {
		return nil, fmt.Errorf("nats: %w", err)
	}
	if s.mapping, err = template.Compile(options.Mapping, rules); err != nil {
		return nil, fmt.Errorf("nats: %w", err)
	}
	if s.options, err = security(options.CredentialsFile, options.Access.TLS); err != nil {
		return nil, fmt.Errorf("nats: %w", err)
	}
	s.options = append(s.options, client.FlusherTimeout(s.timeout))
	return s, nil
}

// Limits implements [transport.Sink]. PerKey is 1 because a stream stores a message after refusing the one before.
func (*Sink) Limits() transport.Limits { return transport.Limits{Sends: 16, Events: 256, PerKey: 1} }

// Destination implements [transport.Sink].
func (s *Sink) Destination() string { return s.servers.redacted }

var errClosed = retry.Unreachable(errors.New("the NATS sink is closed"))

// Close closes the connection. What is not yet acknowledged fails.
func (s *Sink) Close() error {
	s.mu.Lock()
	s.closed = true
	if s.current != nil {
		s.current.end(errClosed)
	}
	s.mu.Unlock()
	s.work.Wait()
	return nil
}

// Send implements [transport.Sink].
func (s *Sink) Send(ctx context.Context, batch transport.Batch) {
	if len(batch.Events) == 0 {
		return
	}
	f := newFlight(batch, s.mapping)
	c, err := s.connect(ctx)
	if err != nil {
		f.failRest(func(string) error { return err })
		return
	}
	defer c.track(f)()
	s.publish(ctx, c, f)

	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	select {
	case <-f.done:
	case <-ctx.Done():
	case <-c.ctx.Done():
	}
	f.failRest(func(subject string) error {
		switch {
		case errors.Is(ctx.Err(), context.Canceled):
			return ctx.Err()
		case c.ctx.Err() != nil:
			return context.Cause(c.ctx)
		}
		// Whichever deadline has passed, the silence is not the event's fault.
		return retry.Down(fmt.Errorf(
			"JetStream did not acknowledge subject %q: %w; check that a stream takes it and that the server is healthy", subject, ctx.Err()))
	})
}

// connect returns the open connection. Concurrent sends share one attempt to make it.
func (s *Sink) connect(ctx context.Context) (*connection, error) {
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return nil, errClosed
	}
	c := s.current
	if c == nil || c.ctx.Err() != nil {
		c = newConnection(s.servers)
		s.current = c
		s.work.Go(func() { c.run(s.options) })
	}
	s.mu.Unlock()
	select {
	case <-c.ready:
		return c, nil
	case <-c.ctx.Done():
		return nil, context.Cause(c.ctx)
	case <-ctx.Done():
		return nil, retry.Unreachable(fmt.Errorf("still connecting to %s: %w", s.servers.redacted, ctx.Err()))
	}
}

func (s *Sink) publish(ctx context.Context, c *connection, f *flight) {
	// A write to a server that has stopped reading ignores the context.
	written := make(chan struct{})
	defer close(written)
	defer context.AfterFunc(ctx, func() {
		select {
		case <-written:
		case <-time.After(stuckAfter):
			c.lose(errors.New("the server has stopped reading"))
		}
	})()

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
			c.lose(err)
			return
		}
	}
}
