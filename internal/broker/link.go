package broker

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/handoff/handoff/retry"
)

const (
	// ConnectTimeout bounds each step of connecting to one server.
	ConnectTimeout = 5 * time.Second
	// stuckAfter is how long a call may outlast its context before its sockets are closed to end it.
	stuckAfter = 250 * time.Millisecond
)

// A Link is the life of a client's connection, which lasts until its first fault. Clients' own reconnecting
// stays off: they would buffer messages and send them after they were reported as failed.
type Link struct {
	// Context ends with the link. Its cause is the outcome of all that was pending.
	context.Context
	// End ends the link with an outcome.
	End     context.CancelCauseFunc
	Servers *Servers

	work *sync.WaitGroup
}

// Lose ends the link because its connection is no longer of use, and returns the outcome.
func (l *Link) Lose(err error) error {
	l.End(retry.Unreachable(fmt.Errorf("lost the connection to %s: %w", l.Servers, err)))
	return context.Cause(l)
}

// Go runs work, which must return once the link has ended. [Keeper.Close] waits for it.
func (l *Link) Go(work func()) { l.work.Go(work) }

// Defer runs release once the link has ended.
func (l *Link) Defer(release func()) { l.Go(func() { <-l.Done(); release() }) }

// A socket closes with its link. That is the only way to end a blocked write, during which
// clients hold the lock that their own Close needs.
type socket struct {
	*net.TCPConn
	untie func() bool
}

func (s *socket) Close() error {
	s.untie()
	return s.TCPConn.Close()
}

// DialTCP connects without TLS, for a protocol that starts it later.
func (l *Link) DialTCP(ctx context.Context, addr string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: ConnectTimeout}).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return &socket{conn.(*net.TCPConn), context.AfterFunc(l, func() { _ = conn.Close() })}, nil
}

// Dial connects, with TLS if the servers want it.
func (l *Link) Dial(ctx context.Context, _, addr string) (net.Conn, error) {
	conn, err := l.DialTCP(ctx, addr)
	if err != nil || l.Servers.TLS == nil {
		return conn, err
	}
	config := l.Servers.TLS.Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(addr)
	}
	ctx, cancel := context.WithTimeout(ctx, ConnectTimeout)
	defer cancel()
	secure := tls.Client(conn, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secure, nil
}

// Any calls open with a connection to one server after another, until it succeeds. It starts anywhere,
// so that a server which hangs does not delay every attempt.
func Any[C any](l *Link, open func(conn net.Conn, addr, user, password string) (C, error)) (client C, err error) {
	user, password, err := l.Servers.Login()
	if err != nil {
		return client, err
	}
	addrs := l.Servers.Addrs
	var failures []error
	for i, first := 0, rand.N(len(addrs)); i < len(addrs); i++ { //nolint:gosec // It only spreads the load.
		addr := addrs[(first+i)%len(addrs)]
		conn, err := l.Dial(l, "tcp", addr)
		if err == nil {
			_ = conn.SetDeadline(time.Now().Add(ConnectTimeout))
			if client, err = open(conn, addr, user, password); err == nil {
				return client, nil
			}
			_ = conn.Close()
		}
		failures = append(failures, err)
	}
	return client, errors.Join(failures...)
}

// Guard loses the link if ctx ends and done is not called soon after. It is for calls that ignore their context.
func (l *Link) Guard(ctx context.Context) (done func()) {
	returned := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-returned:
		case <-time.After(stuckAfter):
			_ = l.Lose(errors.New("the server has stopped responding"))
		}
	})
	return func() { stop(); close(returned) }
}

// Unanswered is the outcome of an event that was still waiting when ctx or the link ended.
// Whichever deadline has passed, the silence is not the event's fault.
func (l *Link) Unanswered(ctx context.Context, target string) error {
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return ctx.Err()
	case l.Err() != nil:
		return context.Cause(l)
	}
	return retry.Down(fmt.Errorf("%s did not acknowledge %q: %w; check that it stores what is sent there, and that it is healthy",
		l.Servers, target, ctx.Err()))
}

// A Keeper has one client at a time, and makes a new one when it is asked after a fault.
type Keeper[C any] struct {
	servers *Servers
	open    func(*Link) (C, error)
	work    sync.WaitGroup

	mu      sync.Mutex
	current *attempt[C]
	closed  bool
}

type attempt[C any] struct {
	link   *Link
	ready  chan struct{}
	client C
}

// NewKeeper connects to nothing. open makes a client, and passes what closes it to [Link.Defer].
func NewKeeper[C any](servers *Servers, open func(*Link) (C, error)) *Keeper[C] {
	return &Keeper[C]{servers: servers, open: open}
}

var errClosed = retry.Unreachable(errors.New("the connection is closed for good"))

// Get returns the client, or an outage. Concurrent calls share one attempt to make it.
func (k *Keeper[C]) Get(ctx context.Context) (client C, link *Link, err error) {
	a := k.attempt()
	if a == nil {
		return client, nil, errClosed
	}
	select {
	case <-a.ready:
		return a.client, a.link, nil
	case <-a.link.Done():
		return client, nil, context.Cause(a.link)
	case <-ctx.Done():
		return client, nil, retry.Unreachable(fmt.Errorf("still connecting to %s: %w", k.servers, ctx.Err()))
	}
}

func (k *Keeper[C]) attempt() *attempt[C] {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed {
		return nil
	}
	if k.current != nil && k.current.link.Err() == nil {
		return k.current
	}
	a := &attempt[C]{link: &Link{Servers: k.servers, work: &k.work}, ready: make(chan struct{})}
	a.link.Context, a.link.End = context.WithCancelCause(context.Background())
	k.current = a
	k.work.Go(func() {
		var err error
		if a.client, err = k.open(a.link); err != nil {
			a.link.End(CannotConnect(k.servers, err))
			return
		}
		close(a.ready)
	})
	return a
}

// CannotConnect is the outcome when no server lets a client in.
func CannotConnect(servers *Servers, err error) error {
	return retry.Unreachable(fmt.Errorf("cannot connect to %s: %w; check the address and the credentials", servers, err))
}

// Close closes the client without waiting for the server. What is not yet acknowledged fails.
func (k *Keeper[C]) Close() {
	k.mu.Lock()
	k.closed = true
	if k.current != nil {
		k.current.link.End(errClosed)
	}
	k.mu.Unlock()
	k.work.Wait()
}
