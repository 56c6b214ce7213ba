package testenv

import (
	"context"
	"net"
	"net/url"
	"sync"
	"testing"
)

// A Proxy stands between a client and a server, and breaks the network on request.
type Proxy struct {
	// URL is the target's URL with the proxy's address in it.
	URL string

	target string
	work   sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond
	// links ends the present connections; Cut replaces it.
	links    context.Context
	cut      context.CancelFunc
	refusing bool
	stalled  [2]bool
}

// The directions of a connection.
const (
	requests = iota
	replies
)

// NewProxy forwards TCP connections to the host and port of targetURL until the test ends.
func NewProxy(t testing.TB, targetURL string) *Proxy {
	t.Helper()
	u, err := url.Parse(targetURL)
	Require(t, err)
	listener, err := listen("127.0.0.1:0")
	Require(t, err)
	p := &Proxy{target: u.Host}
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

// Resume ends a stall or a refusal.
func (p *Proxy) Resume() { p.change(func() { p.refusing, p.stalled = false, [2]bool{} }) }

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
	ctx, refusing := p.links, p.refusing
	p.mu.Unlock()
	if refusing {
		return
	}
	server, err := new(net.Dialer).DialContext(ctx, "tcp", p.target)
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
		p.mu.Unlock()
		if err != nil || ctx.Err() != nil {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
