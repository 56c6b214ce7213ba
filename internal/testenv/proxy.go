package testenv

import (
	"context"
	"net"
	"net/url"
	"sync"
	"testing"
	"time"
)

// A Proxy stands between a client and a server, and breaks the network on request.
type Proxy struct {
	// URL is the target's URL with the proxy's address in it.
	URL string

	targets []string
	work    sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond
	// links ends the present connections; Cut replaces it.
	links    context.Context
	cut      context.CancelFunc
	refusing bool
	stalled  [2]bool
	delay    time.Duration
	served   int
}

// The directions of a connection.
const (
	requests = iota
	replies
)

// NewProxy forwards TCP connections to the host and port of targetURL until the test ends.
// With more addresses it is a load balancer, which gives connections to them all in turn.
func NewProxy(t testing.TB, targetURL string, more ...string) *Proxy {
	t.Helper()
	u, err := url.Parse(targetURL)
	Require(t, err)
	listener, err := listen("127.0.0.1:0")
	Require(t, err)
	p := &Proxy{targets: append([]string{u.Host}, more...)}
	u.Host = listener.Addr().String()
	p.URL, p.changed.L = u.String(), &p.mu
	p.links, p.cut = context.WithCancel(context.Background())
	p.work.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.work.Go(func() { p.serve(client) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		p.Refuse()
		p.work.Wait()
	})
	return p
}

// Cut closes every connection, and drops what a stall held back. New connections are served.
func (p *Proxy) Cut() { p.change(p.cutLinks) }

// Refuse is Cut, and closes new connections at once until Resume.
func (p *Proxy) Refuse() { p.change(func() { p.refusing = true; p.cutLinks() }) }

// Stall holds back all bytes until Resume. Connections stay open.
func (p *Proxy) Stall() { p.change(func() { p.stalled = [2]bool{true, true} }) }

// StallReplies holds back only the server's bytes, so that a request takes effect and is not answered.
func (p *Proxy) StallReplies() { p.change(func() { p.stalled[replies] = true }) }

// Slow holds back each packet, in both directions, for the delay, until Resume.
func (p *Proxy) Slow(delay time.Duration) { p.change(func() { p.delay = delay }) }

// Resume ends a stall, a refusal or a delay.
func (p *Proxy) Resume() { p.change(func() { p.refusing, p.stalled, p.delay = false, [2]bool{}, 0 }) }

func (p *Proxy) cutLinks() {
	p.cut()
	p.links, p.cut = context.WithCancel(context.Background())
}

func (p *Proxy) change(apply func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	apply()
	p.changed.Broadcast()
}

func (p *Proxy) serve(client net.Conn) {
	defer func() { _ = client.Close() }()
	p.mu.Lock()
	p.served++
	ctx, refusing, target := p.links, p.refusing, p.targets[p.served%len(p.targets)]
	p.mu.Unlock()
	if refusing {
		return
	}
	server, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	hangUp := func() { _, _ = client.Close(), server.Close() }
	defer context.AfterFunc(ctx, hangUp)()
	p.work.Go(func() {
		defer hangUp()
		p.forward(ctx, client, server, replies)
	})
	defer hangUp()
	p.forward(ctx, server, client, requests)
}

func (p *Proxy) forward(ctx context.Context, to, from net.Conn, direction int) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		p.mu.Lock()
		for p.stalled[direction] && ctx.Err() == nil {
			p.changed.Wait()
		}
		delay := p.delay
		p.mu.Unlock()
		time.Sleep(delay)
		if err != nil || ctx.Err() != nil {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
