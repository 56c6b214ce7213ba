//go:build linux

package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/handoff/handoff/internal/testapp"
	"github.com/handoff/handoff/internal/testenv"
)

// A fault strikes one part of the chain, and returns when that may work again. Two at once have different parts.
type fault struct {
	name, part string
	strike     func(r *rand.Rand)
}

// faults returns one of each kind that this chain can have.
func (c *chain) faults() []fault {
	faults := slices.Concat(c.processFaults(), c.serverFaults("database", c.database), c.serverFaults("broker", c.broker), c.linkFaults())
	singles := slices.Clone(faults)
	pair := fault{name: "two at once", strike: func(r *rand.Rand) {
		first := pick(r, singles)
		second := pick(r, slices.DeleteFunc(slices.Clone(singles), func(f fault) bool { return f.part == first.part }))
		var both sync.WaitGroup
		for _, f := range []fault{first, second} {
			own := rand.New(rand.NewPCG(r.Uint64(), 0))
			both.Go(func() { f.strike(own) })
		}
		both.Wait()
	}}
	if c.outlet != nil {
		faults = append(faults, fault{name: "kill relay in mid-send", strike: c.killInMidSend})
	}
	return append(faults, pair, pair, pair)
}

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }

// holder returns the process that holds the lease, or any if none does.
func holder(r *rand.Rand, a *testapp.App, among []*service) *service {
	var owner string
	found := pick(r, among)
	_ = query(a, `SELECT owner FROM handoff_routes`, func() {
		for _, s := range among {
			if strings.Contains(owner, fmt.Sprintf(":%d:", s.pid.Load())) {
				found = s
			}
		}
	}, &owner)
	return found
}

func (c *chain) anyAPI(r *rand.Rand) *service       { return pick(r, c.apis) }
func (c *chain) anyClient(r *rand.Rand) *service    { return pick(r, c.clients) }
func (c *chain) busyRelay(r *rand.Rand) *service    { return holder(r, c.bank, c.relays) }
func (c *chain) busyConsumer(r *rand.Rand) *service { return holder(r, c.ledger, c.consumers) }

// busyBrowser waits until the outbox has commands.
func (c *chain) busyBrowser(*rand.Rand) *service {
	await(c.Lease, func() bool {
		return slices.ContainsFunc(c.browser.progress().open, func(e entry) bool { return e.Status == saved })
	})
	return &c.browser.service
}

func (c *chain) processFaults() (faults []fault) {
	kill := func(part string, victim func(*rand.Rand) *service) {
		faults = append(faults, fault{"kill " + part, part, func(r *rand.Rand) { victim(r).signal(syscall.SIGKILL) }})
	}
	killAndFreeze := func(part string, victim func(*rand.Rand) *service) {
		kill(part, victim)
		faults = append(faults, fault{"freeze " + part, part, func(r *rand.Rand) {
			s := victim(r)
			s.signal(syscall.SIGSTOP)
			time.Sleep(2 * c.Lease)
			s.signal(syscall.SIGCONT)
		}})
	}
	killAndFreeze("API server", c.anyAPI)
	killAndFreeze("relay", c.busyRelay)
	killAndFreeze("consumer", c.busyConsumer)
	kill("Go client", c.anyClient)
	if c.Browser {
		kill("browser", c.busyBrowser)
	}
	return faults
}

// killInMidSend kills a relay that has saved its position while none of its sends got through.
func (c *chain) killInMidSend(r *rand.Rand) {
	victim := c.busyRelay(r)
	c.outlet.Stall()
	var last, mark int64
	_ = query(c.bank, `SELECT coalesce(max(seq), 0) FROM handoff_events`, func() {}, &last)
	await(3*c.Lease, func() bool {
		return query(c.bank, `SELECT max(mark) FROM handoff_routes`, func() {}, &mark) == nil && mark > last
	})
	victim.signal(syscall.SIGKILL)
	c.outlet.Cut()
	c.outlet.Resume()
}

func (c *chain) serverFaults(part string, s server) (faults []fault) {
	add := func(name string, down func() error) {
		if down == nil {
			return
		}
		faults = append(faults, fault{name + part, part, func(*rand.Rand) {
			for _, step := range []func() error{down, s.start} {
				if err := step(); err != nil {
					c.Error(err)
				}
			}
		}})
	}
	add("kill ", s.kill)
	add("restart ", s.stop)
	return faults
}

func (c *chain) linkFaults() (faults []fault) {
	add := func(part string, link func(*rand.Rand) *testenv.Proxy) {
		for _, way := range []struct {
			name  string
			begin func(*testenv.Proxy)
			lasts time.Duration
			// drops says that what was held back never arrives. Otherwise it arrives late.
			drops bool
		}{
			{"cut link to ", (*testenv.Proxy).Refuse, c.Lease / 2, true},
			{"slow link to ", func(p *testenv.Proxy) { p.Slow(100 * time.Millisecond) }, c.Lease, false},
			{"stall link to ", (*testenv.Proxy).Stall, 2 * c.Lease, false},
			{"lose replies of ", (*testenv.Proxy).StallReplies, c.Lease / 2, true},
		} {
			faults = append(faults, fault{way.name + part, part, func(r *rand.Rand) {
				p := link(r)
				way.begin(p)
				if time.Sleep(way.lasts); way.drops {
					p.Cut()
				}
				p.Resume()
			}})
		}
	}
	add("API", func(*rand.Rand) *testenv.Proxy { return c.front })
	if c.apis[0].database != nil {
		add("database", func(r *rand.Rand) *testenv.Proxy {
			return pick(r, []func(*rand.Rand) *service{c.anyAPI, c.busyRelay, c.busyConsumer})(r).database
		})
	}
	if c.outlet != nil {
		add("broker", func(r *rand.Rand) *testenv.Proxy {
			if inlet := c.busyConsumer(r).broker; r.IntN(2) == 0 && inlet != nil {
				return inlet
			}
			return c.outlet
		})
	}
	return faults
}
