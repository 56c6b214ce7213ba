package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	client "github.com/redis/go-redis/v9"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/transport"
)

const (
	// A read aims at readBytes, judged by the entries before it, since it has to arrive whole within its timeout.
	readCount = 256
	readBytes = 4 << 20
	// readBlock is how long a read waits for an entry, and so how late a stop or a save may come.
	readBlock = 100 * time.Millisecond
	// stopGrace is how long a stop waits for a read, so that the connection is left for the last save.
	stopGrace = 2 * time.Second
)

// ReceiverOptions configure a [Receiver].
type ReceiverOptions struct {
	// Stream is required. It is created if it is missing.
	Stream string
	// Group names the consumer group that keeps the position. It is created if it is missing, and then starts with
	// the stream's first entry. The default is the inbox consumer's name.
	Group string
	// Describe, if set, can change each event, such as to take its key and type from the payload.
	// It must give the same result for every delivery.
	Describe func(e *transport.Event)
	// Access and PayloadField are as in [SinkOptions].
	Access       transport.Access
	PayloadField string
}

// A Receiver reads a stream. It implements [transport.Receiver].
//
// It reads with XREAD and keeps its position as the group's last id. With XREADGROUP, a process that
// was paused could take an entry from under its successor, which would then apply the key's next one first.
type Receiver struct {
	options ReceiverOptions
	servers servers
}

// NewReceiver returns a receiver for a URL as [NewSink] takes it. It connects when a consumer runs it.
func NewReceiver(url string, options ReceiverOptions) (*Receiver, error) {
	if options.Stream == "" {
		return nil, errors.New("redis: a receiver needs the name of a stream")
	}
	servers, err := parseServers(url, options.Access)
	if err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	options.PayloadField = cmp.Or(options.PayloadField, defaultPayloadField)
	return &Receiver{options, servers}, nil
}

// Exclusive implements [transport.Receiver]. A stream has no partitions to share out.
func (*Receiver) Exclusive() bool { return true }

// Source implements [transport.Receiver].
func (r *Receiver) Source() string { return r.servers.Destination() + " stream " + r.options.Stream }

// Receive implements [transport.Receiver].
func (r *Receiver) Receive(ctx context.Context, intake transport.Intake) error {
	reader := &reader{ReceiverOptions: r.options, reception: broker.Reception{Intake: intake, Describe: r.options.Describe}}
	reader.Group = cmp.Or(reader.Group, intake.Consumer)
	return broker.Receive(ctx, r.servers.Servers, &reader.reception, r.servers.connect, reader.run)
}

// A reader is one call of Receive.
type reader struct {
	ReceiverOptions
	reception broker.Reception
	client    *client.Client
	done      broker.Watermark[string]
	// last is the id of the last entry that was read, and saved the position that the group has.
	last, saved string
}

func (r *reader) run(ctx context.Context, c *client.Client) error {
	r.client = c
	r.reception.Finish = func(ctx context.Context) { _ = r.save(ctx) }
	if err := r.reception.Link.Within(ctx, r.open); err != nil {
		return fmt.Errorf("cannot open the group %q of the Redis stream %q: %w", r.Group, r.Stream, err)
	}
	reading, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, cancel) })()
	for count := 1; ctx.Err() == nil; {
		var entries []client.XMessage
		err := r.reception.Link.Within(reading, func(ctx context.Context) error {
			if err := r.save(ctx); err != nil {
				return err
			}
			streams, err := c.XRead(ctx, &client.XReadArgs{Streams: []string{r.Stream, r.last}, Count: int64(count), Block: readBlock}).Result()
			if len(streams) > 0 {
				entries = streams[0].Messages
			}
			return err
		})
		if err != nil && !errors.Is(err, client.Nil) {
			return fmt.Errorf("cannot read the Redis stream %q: %w", r.Stream, err)
		}
		if len(entries) > 0 {
			count = min(max(readBytes/largest(entries), 1), readCount)
		}
		for _, entry := range entries {
			if err := r.pass(ctx, entry); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// largest returns the size of the largest entry, and at least 1.
func largest(entries []client.XMessage) int {
	most := 1
	for _, entry := range entries {
		size := 0
		for _, value := range entry.Values {
			text, _ := value.(string)
			size += len(text)
		}
		most = max(most, size)
	}
	return most
}

func (r *reader) open(ctx context.Context) error {
	if err := r.client.XGroupCreateMkStream(ctx, r.Stream, r.Group, "0").Err(); err != nil && !client.HasErrorPrefix(err, "BUSYGROUP") {
		return err
	}
	groups, err := r.client.XInfoGroups(ctx, r.Stream).Result()
	i := slices.IndexFunc(groups, func(g client.XInfoGroup) bool { return g.Name == r.Group })
	switch {
	case i < 0:
		return cmp.Or(err, errors.New("it was removed"))
	case groups[i].Pending > 0:
		return fmt.Errorf("another program has left %d entries pending in it; let that finish, or name another group", groups[i].Pending)
	}
	r.last, r.saved = groups[i].LastDeliveredID, groups[i].LastDeliveredID
	return nil
}

func (r *reader) save(ctx context.Context) (err error) {
	if place := cmp.Or(r.done.Place(), r.saved); place != r.saved {
		if err = r.client.XGroupSetID(ctx, r.Stream, r.Group, place).Err(); err == nil {
			r.saved = place
		}
	}
	return err
}

func (r *reader) pass(ctx context.Context, entry client.XMessage) error {
	var e transport.Event
	for name, value := range entry.Values {
		if text, _ := value.(string); name == r.PayloadField {
			e.Payload = []byte(text)
		} else {
			cloudevents.Redis.Read(&e, name, text)
		}
	}
	if e.ID == "" {
		e.ID = r.Stream + ":" + entry.ID
	}
	// An id starts with the entry's time, unless its sender chose it.
	var stored time.Time
	first, _, _ := strings.Cut(entry.ID, "-")
	if milliseconds, err := strconv.ParseInt(first, 10, 64); err == nil && len(first) == len("1700000000000") {
		stored = time.UnixMilli(milliseconds)
	}
	done := r.done.Add(r.last, entry.ID)
	r.last = entry.ID
	return r.reception.Pass(ctx, e, r.Stream, stored, done)
}
