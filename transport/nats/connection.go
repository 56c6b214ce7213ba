package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	client "github.com/nats-io/nats.go"

	"github.com/handoff/handoff/retry"
)

const (
	connectTimeout = 5 * time.Second
	// pingInterval finds a connection that went silent within three intervals.
	pingInterval = 5 * time.Second
	replyBase    = 36
)

// A connection lasts until its first fault, and the next send makes a new one. The client's own
// reconnecting is off: it would buffer messages and send them after they were reported as failed.
//
// It publishes with a reply inbox of its own. The client's JetStream layer costs a future and a map entry
// for each message, and resends one that found no stream while later ones pass it.
type connection struct {
	servers servers
	// ctx ends with the connection. Its cause is the outcome of all that was pending.
	ctx context.Context
	end context.CancelCauseFunc
	// ready is closed once conn is set.
	ready chan struct{}
	conn  *client.Conn
	inbox string
	// dialErr is kept because the client turns it into "no servers available".
	dialErr error

	mu      sync.Mutex
	flights map[uint64]*flight
	last    uint64
}

func newConnection(servers servers) *connection {
	c := &connection{servers: servers, ready: make(chan struct{}), inbox: client.NewInbox() + ".", flights: map[uint64]*flight{}}
	c.ctx, c.end = context.WithCancelCause(context.Background())
	return c
}

// run connects, and returns when the connection has ended.
func (c *connection) run(options []client.Option) {
	conn, err := client.Connect(c.servers.urls, slices.Concat(options, []client.Option{
		client.Name("handoff"), client.NoReconnect(), client.ReconnectOnFlusherError(),
		client.SetCustomDialer(c), client.SkipHostLookup(), client.Timeout(connectTimeout),
		client.PingInterval(pingInterval), client.SkipSubjectValidation(),
		client.ErrorHandler(func(_ *client.Conn, _ *client.Subscription, err error) { c.complain(err) }),
		client.ClosedHandler(func(conn *client.Conn) { c.lose(cmp.Or(conn.LastError(), client.ErrConnectionClosed)) }),
	})...)
	if err != nil {
		if errors.Is(err, client.ErrNoServers) {
			err = cmp.Or(c.dialErr, err)
		}
		c.end(retry.Unreachable(fmt.Errorf("cannot connect to %s: %w; check the address and the credentials", c.servers.redacted, err)))
		return
	}
	defer conn.Close()
	if _, err = conn.Subscribe(c.inbox+"*.*", c.receive); err == nil {
		err = cmp.Or(conn.FlushTimeout(connectTimeout), conn.LastError())
	}
	switch {
	case errors.Is(err, client.ErrPermissionViolation):
		c.denyInbox()
	case err != nil:
		c.lose(err)
	default:
		c.conn = conn
		close(c.ready)
		<-c.ctx.Done()
	}
}

// Dial ties the socket to the connection's context. Closing the socket is the only way to end a blocked
// write, during which the client holds the lock that its own Close needs.
func (c *connection) Dial(network, address string) (net.Conn, error) {
	socket, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(c.ctx, network, address)
	if err != nil {
		c.dialErr = err
		return nil, err
	}
	context.AfterFunc(c.ctx, func() { _ = socket.Close() })
	return socket, nil
}

func (c *connection) lose(err error) {
	c.end(retry.Unreachable(fmt.Errorf("lost the connection to %s: %w", c.servers.redacted, err)))
}

func (c *connection) denyInbox() {
	c.end(retry.Down(errors.New(`the NATS user may not receive acknowledgements; allow it to subscribe to "_INBOX.>"`)))
}

// complain handles what the server says outside any reply. A publish that it forbids gets no other answer.
func (c *connection) complain(err error) {
	if !errors.Is(err, client.ErrPermissionViolation) {
		c.lose(err)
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
