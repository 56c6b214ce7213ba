package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	client "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/transport"
)

const (
	// maxUnacknowledged leaves room beside what a crashed process held, which comes again only after ackWait.
	maxUnacknowledged = 20000
	ackWait           = time.Minute
	// These bound one request for messages, which the client holds until the inbox takes them.
	pullMessages   = 1024
	pullBytes      = 4 << 20
	heartbeat      = 5 * time.Second
	requestTimeout = 10 * time.Second
	// These bound the messages that are read from the stream at once, to what a server buffers for one client.
	lookUps     = 64
	lookUpBytes = 32 << 20
)

// ReceiverOptions configure a [Receiver].
type ReceiverOptions struct {
	// Stream is the name of an existing stream. It is required.
	Stream string
	// Subject picks some of the stream's subjects, and may hold wildcards. The default is all.
	Subject string
	// Durable names the JetStream consumer, which is created if it is missing and starts with the stream's first message.
	// The default is the inbox consumer's name, with "~" for each dot.
	Durable string
	// Describe, if set, can change each event, such as to take its key and type from the payload.
	// It must give the same result for every delivery.
	Describe func(e *transport.Event)
	// CredentialsFile is the path of a .creds file. It is read for each new connection.
	CredentialsFile string
	// Access is as in [SinkOptions].
	Access transport.Access
}

// A Receiver reads a stream through a durable pull consumer. It implements [transport.Receiver].
type Receiver struct {
	options ReceiverOptions
	servers servers
}

// NewReceiver returns a receiver for a URL as [NewSink] takes it. It connects when a consumer runs it.
func NewReceiver(url string, options ReceiverOptions) (*Receiver, error) {
	const notInNames = " \t\r\n.*>/\\"
	if options.Stream == "" || strings.ContainsAny(options.Stream+options.Durable, notInNames) {
		return nil, errors.New(`nats: a receiver needs the name of a stream; that and a durable name hold no space, '.', '*', '>' or slash`)
	}
	r := &Receiver{options: options}
	var err error
	if r.servers, err = parseServers(url, options.Access, options.CredentialsFile); err != nil {
		return nil, fmt.Errorf("nats: %w", err)
	}
	return r, nil
}

// Exclusive implements [transport.Receiver]. JetStream would spread one key over all who pull.
func (*Receiver) Exclusive() bool { return true }

// Source implements [transport.Receiver].
func (r *Receiver) Source() string { return r.servers.Destination() + " stream " + r.options.Stream }

// Receive implements [transport.Receiver].
func (r *Receiver) Receive(ctx context.Context, intake transport.Intake) error {
	p := &pull{ReceiverOptions: r.options, reception: broker.Reception{Intake: intake, Describe: r.options.Describe}}
	dial := func(link *broker.Link) (*client.Conn, error) {
		return r.servers.dial(link, requestTimeout, func(err error) { _ = link.Lose(err) })
	}
	return broker.Receive(ctx, r.servers.Servers, &p.reception, dial, func(ctx context.Context, conn *client.Conn) error {
		p.conn, p.reception.Finish = conn, func(context.Context) { _ = conn.FlushTimeout(time.Second) }
		return p.run(ctx)
	})
}

// A pull is one call of Receive.
//
// JetStream sends a message that went to a lost process again only after a while, and later ones meanwhile.
// So a pull reads what it has not seen straight from the stream, before anything later. Those messages
// are acknowledged when they come again, as duplicates.
//
// A gap in the consumer's numbering of deliveries shows that messages went elsewhere, and so does a repeat.
// A count of one shows little: servers forget what they sent, or take a failed delivery off the count.
type pull struct {
	ReceiverOptions
	reception broker.Reception
	conn      *client.Conn
	stream    jetstream.Stream
	consumer  jetstream.Consumer

	// through is the stream's sequence number up to which every message is acknowledged or has been taken.
	through uint64
	// missed says that messages after through may have gone to another process.
	// They lie up to elsewhere, unless the server has forgotten that it sent them.
	missed    bool
	elsewhere uint64
	// delivery is the consumer's number of the last delivery.
	delivery uint64
}

func (p *pull) run(ctx context.Context) error {
	var err error
	if p.consumer, err = p.open(ctx); err != nil {
		return err
	}
	info := p.consumer.CachedInfo()
	p.Subject, p.through, p.delivery = info.Config.FilterSubject, info.Delivered.Stream, info.Delivered.Consumer
	if info.NumAckPending > 0 {
		p.through = info.AckFloor.Stream
		if err := p.catchUp(ctx, info.Delivered.Stream); err != nil {
			return err
		}
	}
	// A limit below the largest message would never let that through.
	messages, err := p.consumer.Messages(
		jetstream.PullMaxMessagesWithBytesLimit(pullMessages, max(pullBytes, 2*int(p.conn.MaxPayload()))), jetstream.PullHeartbeat(heartbeat))
	if err != nil {
		return err
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Stop)()
	for {
		m, err := messages.Next()
		if err == nil {
			err = p.deliver(ctx, m)
		}
		if err != nil {
			return err
		}
	}
}

func (p *pull) open(ctx context.Context) (jetstream.Consumer, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	js, err := jetstream.New(p.conn)
	if err == nil {
		p.stream, err = js.Stream(ctx, p.Stream)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the JetStream stream %q: %w; create it, or check its name and the user's permissions", p.Stream, err)
	}
	name := cmp.Or(p.Durable, strings.ReplaceAll(p.reception.Consumer, ".", "~"))
	consumer, err := p.stream.Consumer(ctx, name)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		consumer, err = p.stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
			Durable: name, FilterSubject: p.Subject, AckPolicy: jetstream.AckExplicitPolicy, AckWait: ackWait, MaxAckPending: maxUnacknowledged,
		})
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the JetStream consumer %q: %w", name, err)
	}
	switch config := consumer.CachedInfo().Config; {
	case config.AckPolicy != jetstream.AckExplicitPolicy || config.MaxDeliver > 0 || config.HeadersOnly:
		return nil, fmt.Errorf("the JetStream consumer %q could lose events; it needs explicit acknowledgements, whole messages and no limit on deliveries", name)
	case config.FilterSubject != p.Subject || len(config.FilterSubjects) > 0:
		return nil, fmt.Errorf("the JetStream consumer %q takes other subjects than %q; give the same, or another durable name", name, cmp.Or(p.Subject, ">"))
	}
	return consumer, nil
}

func (p *pull) deliver(ctx context.Context, m jetstream.Msg) error {
	meta, err := m.Metadata()
	if err != nil {
		return err
	}
	if err := p.count(ctx, meta.Sequence.Consumer); err != nil {
		return err
	}
	seq := meta.Sequence.Stream
	if p.missed || meta.NumDelivered > 1 {
		if err := p.catchUp(ctx, seq-1); err != nil {
			return err
		}
	}
	// Only from a first delivery on do messages follow in order.
	p.missed = p.missed && (meta.NumDelivered > 1 || seq <= p.elsewhere)
	p.through = max(p.through, seq)
	return p.take(ctx, &jetstream.RawStreamMsg{Subject: m.Subject(), Sequence: seq, Header: m.Headers(), Data: m.Data(), Time: meta.Timestamp},
		func() { _ = m.Ack() })
}

// count notes a delivery's number. After a gap it asks how far the consumer has come.
func (p *pull) count(ctx context.Context, delivery uint64) error {
	if delivery <= p.delivery {
		return errors.New("the JetStream consumer has started over")
	}
	if delivery > p.delivery+1 {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		info, err := p.consumer.Info(ctx)
		if err != nil {
			return fmt.Errorf("asking JetStream what went to another process: %w", err)
		}
		p.missed, p.elsewhere = true, max(p.elsewhere, info.Delivered.Stream)
	}
	p.delivery = delivery
	return nil
}

// catchUp takes the consumer's messages after through and up to last from the stream. That can be all that
// came within ackWait, so it asks for many at once, as far as the subject's messages lie close together.
func (p *pull) catchUp(ctx context.Context, last uint64) error {
	most := uint64(max(lookUpBytes/max(p.conn.MaxPayload(), lookUpBytes/lookUps), 1))
	for width := uint64(1); p.through < last; {
		messages, err := p.lookUp(ctx, p.through+1, min(width, most, last-p.through))
		if err != nil {
			return fmt.Errorf("reading unacknowledged messages from stream %q: %w", p.Stream, err)
		}
		width = 0
		for _, m := range messages {
			if m == nil || m.Sequence > last {
				p.through = last
			} else if m.Sequence > p.through {
				if err := p.take(ctx, m, func() {}); err != nil {
					return err
				}
				p.through, width = m.Sequence, width+2
			}
		}
	}
	return nil
}

// lookUp returns, for each of n sequence numbers from first, the consumer's next message from there on, or nil.
func (p *pull) lookUp(ctx context.Context, first, n uint64) ([]*jetstream.RawStreamMsg, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	messages, errs := make([]*jetstream.RawStreamMsg, n), make([]error, n)
	var requests sync.WaitGroup
	for i := range n {
		requests.Go(func() {
			m, err := p.stream.GetMsg(ctx, first+i, jetstream.WithGetMsgSubject(cmp.Or(p.Subject, ">")))
			if !errors.Is(err, jetstream.ErrMsgNotFound) {
				messages[i], errs[i] = m, err
			}
		})
	}
	requests.Wait()
	return messages, cmp.Or(errs...)
}

func (p *pull) take(ctx context.Context, m *jetstream.RawStreamMsg, acknowledge func()) error {
	e, _ := cloudevents.Decode(m.Header, m.Data, func(name string) bool { return strings.HasPrefix(name, "nats-") })
	if e.ID = cmp.Or(e.ID, m.Header.Get(client.MsgIdHdr)); e.ID == "" {
		// The time tells the message from one of the same number in a stream that was made anew.
		e.ID = fmt.Sprintf("%s:%d:%d", p.Stream, m.Sequence, m.Time.UnixMicro())
	}
	return p.reception.Pass(ctx, e, m.Subject, m.Time, acknowledge)
}
