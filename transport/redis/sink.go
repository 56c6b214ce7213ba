// Package redis delivers events to Redis Streams, and receives them from there.
package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	client "github.com/redis/go-redis/v9"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/template"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

// SinkOptions configure a [Sink]. With the zero value an event's stream is its topic.
type SinkOptions struct {
	// Mapping gives the stream, and further fields as headers.
	Mapping transport.Mapping
	// Access gives the user and password, and TLS.
	Access transport.Access
	// PayloadField is the field of an entry that holds the payload. The default is "payload".
	PayloadField string
	// Replicas is the number of replicas that must have an entry before it is confirmed.
	Replicas int
	// Timeout bounds one send. The default is 10 seconds.
	Timeout time.Duration
}

// A Sink adds events to streams, and confirms each once the primary has it. It never trims a stream.
// It implements [transport.Sink].
type Sink struct {
	servers      servers
	mapping      *template.Mapping
	payloadField string
	replicas     int
	timeout      time.Duration
	clients      *broker.Keeper[*client.Client]
}

// NewSink returns a sink for redis://[[user]:password@]host[:port][,host[:port]…][/DATABASE], or rediss://…
// for TLS. It connects to whichever is the primary when it first sends, and again after each fault.
func NewSink(url string, options SinkOptions) (_ *Sink, err error) {
	s := &Sink{payloadField: cmp.Or(options.PayloadField, defaultPayloadField), replicas: options.Replicas}
	if s.servers, err = parseServers(url, options.Access); err == nil {
		s.mapping, err = template.Compile(options.Mapping, template.Rules{CheckTarget: checkStream, Reserved: func(name string) bool {
			return name == s.payloadField || cloudevents.Redis.Reserves(name)
		}})
	}
	if err == nil {
		s.timeout, err = broker.Timeout(options.Timeout)
	}
	if err == nil && (s.replicas < 0 || strings.HasPrefix(s.payloadField, "ce-") || cloudevents.Redis.Reserves(s.payloadField)) {
		err = errors.New("the number of replicas cannot be negative, nor the payload's field a CloudEvents header")
	}
	if err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	s.clients = broker.NewKeeper(s.servers.Servers, s.connect)
	return s, nil
}

func checkStream(name string) error {
	if name == "" {
		return errors.New("a stream needs a name")
	}
	return nil
}

// connect tries a transaction, because commands that follow a forbidden MULTI would each run by itself.
func (s *Sink) connect(link *broker.Link) (*client.Client, error) {
	c, err := s.servers.connect(link)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(link, broker.ConnectTimeout)
	defer cancel()
	pipe := c.Pipeline()
	pipe.Do(ctx, "multi")
	pipe.Do(ctx, "exec")
	_, err = pipe.Exec(ctx)
	return c, err
}

// Limits implements [transport.Sink]. A key's events go together unless the mapping can part them.
func (s *Sink) Limits() transport.Limits { return broker.AtomicLimits(s.mapping) }

// Destination implements [transport.Sink].
func (s *Sink) Destination() string { return s.servers.Destination() }

// Close closes the connections. What is not yet acknowledged fails.
func (s *Sink) Close() error {
	s.clients.Close()
	return nil
}

// Send implements [transport.Sink].
//
// Each stream's events are one transaction. Redis discards all of it if it refuses one command as it arrives,
// as for memory or permissions; and what fails an XADD within it, a key of another type or a stream
// out of ids, fails every later one too.
func (s *Sink) Send(ctx context.Context, batch transport.Batch) {
	s.clients.Send(ctx, batch, s.mapping, s.timeout, func(ctx context.Context, c *client.Client, link *broker.Link, groups []broker.Group) {
		for len(groups) > 0 {
			groups = s.sendSome(ctx, c, link, batch, groups)
		}
	})
}

// maxPipeline is the size at which a pipeline takes no further event, so that a slow network still confirms some.
const maxPipeline = 4 << 20

// sendSome makes one round trip, and returns what is left to send.
func (s *Sink) sendSome(ctx context.Context, c *client.Client, link *broker.Link, batch transport.Batch, groups []broker.Group) (left []broker.Group) {
	pipe, size := c.Pipeline(), 0
	var counts []int
	for _, g := range groups {
		n := 0
		for ; n < len(g.Events) && size < maxPipeline; n++ {
			size += event.Size(batch.Events[g.Events[n]])
		}
		if n > 0 {
			s.queue(ctx, pipe, batch, broker.Group{Target: g.Target, Events: g.Events[:n]})
			counts = append(counts, n)
		}
	}
	wait := client.NewIntCmd(ctx, "wait", s.replicas, max(s.timeout.Milliseconds()/2, 1))
	if s.replicas > 0 {
		_ = pipe.Process(ctx, wait)
	}
	commands, _ := pipe.Exec(ctx) // Each command has its own error.
	var unreplicated error
	if wait.Val() < int64(s.replicas) {
		unreplicated = retry.Unreachable(cmp.Or(wait.Err(),
			fmt.Errorf("only %d of %d Redis replicas have acknowledged; check that they are healthy", wait.Val(), s.replicas)))
	}
	for place, n := range counts {
		g := groups[place]
		stored, err := storedBy(commands[:n+2])
		if commands, err = commands[n+2:], outcome(ctx, link, g.Target, err); unreplicated != nil {
			stored, err = 0, cmp.Or(err, unreplicated)
		}
		broker.Group{Events: g.Events[:stored]}.Report(batch, nil)
		if g.Events = g.Events[stored:]; err != nil {
			g.Report(batch, err)
		} else if len(g.Events) > 0 {
			left = append(left, g)
		}
	}
	return append(left, groups[len(counts):]...)
}

func (s *Sink) queue(ctx context.Context, pipe client.Pipeliner, batch transport.Batch, g broker.Group) {
	// The arguments point into one slice, which spares an allocation for each.
	const usual = 10
	headers := make([]cloudevents.Header, 0, usual*len(g.Events))
	pipe.Do(ctx, "multi")
	for _, i := range g.Events {
		e, first := batch.Events[i], len(headers)
		headers = s.mapping.AppendHeaders(cloudevents.Redis.Append(headers, e), e)
		args := append(make([]any, 0, 5+2*(len(headers)-first)), "xadd", &g.Target, "*", &s.payloadField, e.Payload)
		for j := first; j < len(headers); j++ {
			args = append(args, &headers[j].Name, &headers[j].Value)
		}
		pipe.Do(ctx, args...)
	}
	pipe.Do(ctx, "exec")
}

// storedBy returns how many of the commands between MULTI and EXEC took effect, and why the next did not.
func storedBy(transaction []client.Cmder) (int, error) {
	for _, command := range transaction {
		if err := command.Err(); err != nil {
			return 0, err
		}
	}
	results, err := transaction[len(transaction)-1].(*client.Cmd).Slice()
	if len(results) != len(transaction)-2 {
		return 0, cmp.Or(err, errors.New("the answer to EXEC does not match its commands"))
	}
	for i, result := range results {
		if err, failed := result.(error); failed {
			return i, err
		}
	}
	return len(results), nil
}

func outcome(ctx context.Context, link *broker.Link, stream string, err error) error {
	if err == nil {
		return nil
	}
	if _, refused := errors.AsType[client.Error](err); !refused {
		if lost := link.Lose(err); !errors.Is(ctx.Err(), context.Canceled) {
			return lost
		}
		return ctx.Err()
	}
	switch code, _, _ := strings.Cut(err.Error(), " "); code {
	case "WRONGTYPE", "NOPERM", "ERR":
		return retry.Down(fmt.Errorf("the Redis stream %q takes nothing: %.200s; check the key's type and the user's permissions", stream, err.Error()))
	case "MOVED", "ASK":
		return retry.Down(fmt.Errorf("the Redis stream %q is on another shard; give its topic a route to that shard's nodes", stream))
	case "OOM":
		return retry.Unreachable(fmt.Errorf("the Redis server is full: %w; trim what has been read, or raise maxmemory", err))
	}
	// It may have become a replica, or have new credentials.
	return link.Lose(err)
}
