package nats

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	client "github.com/nats-io/nats.go"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/retry"
)

const replyBase = 36

// A connection publishes with a reply inbox of its own. The client's JetStream layer costs a future and a map entry
// for each message, and resends one that found no stream while later ones pass it.
type connection struct {
	link  *broker.Link
	conn  *client.Conn
	inbox string

	mu      sync.Mutex
	flights map[uint64]*flight
	last    uint64
}

func (s *Sink) connect(link *broker.Link) (c *connection, err error) {
	c = &connection{link: link, inbox: client.NewInbox() + ".", flights: map[uint64]*flight{}}
	if c.conn, err = s.servers.dial(link, s.timeout, c.complain); err != nil {
		return nil, err
	}
	if _, err = c.conn.Subscribe(c.inbox+"*.*", c.receive); err == nil {
		err = cmp.Or(c.conn.FlushTimeout(broker.ConnectTimeout), c.conn.LastError())
	}
	if errors.Is(err, client.ErrPermissionViolation) {
		c.denyInbox()
	}
	return c, err
}

func (c *connection) denyInbox() {
	c.link.End(retry.Down(errors.New(`the NATS user may not receive acknowledgements; allow it to subscribe to "_INBOX.>"`)))
}

// complain handles what the server says outside any reply. A publish that it forbids gets no other answer.
func (c *connection) complain(err error) {
	if !errors.Is(err, client.ErrPermissionViolation) {
		_ = c.link.Lose(err)
		return
	}
	_, quoted, isPublish := strings.Cut(err.Error(), "Publish to ")
	if !isPublish {
		c.denyInbox()
		return
	}
	quoted, _ = strconv.QuotedPrefix(quoted)
	denied, _ := strconv.Unquote(quoted)
	reason := retry.Down(fmt.Errorf("the NATS user may not publish to subject %q; allow it in the user's permissions", denied))
	c.mu.Lock()
	flights := slices.Collect(maps.Values(c.flights))
	c.mu.Unlock()
	for _, f := range flights {
		f.failRest(func(subject string) error {
			if subject != denied {
				return nil
			}
			return reason
		})
	}
}

// track routes acknowledgements to f until the returned function is called. Numbers are never reused,
// so a late acknowledgement cannot confirm another event.
func (c *connection) track(f *flight) (forget func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last++
	number := c.last
	c.flights[number] = f
	f.replyPrefix = c.inbox + strconv.FormatUint(number, replyBase) + "."
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.flights, number)
	}
}

func (c *connection) receive(answer *client.Msg) {
	flightToken, indexToken, _ := strings.Cut(strings.TrimPrefix(answer.Subject, c.inbox), ".")
	number, _ := strconv.ParseUint(flightToken, replyBase, 64)
	i, err := strconv.ParseInt(indexToken, replyBase, 32)
	c.mu.Lock()
	f := c.flights[number]
	c.mu.Unlock()
	if f != nil && err == nil && i >= 0 && int(i) < len(f.subjects) {
		f.report(int(i), outcome(f.subjects[i], answer))
	}
}
