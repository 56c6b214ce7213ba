//go:build linux

package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/testapp"
	"github.com/handoff/handoff/internal/testenv"
)

// lanes are the requests at once from each Go client.
const lanes = 8

// A plan says what a chain is made of.
type plan struct {
	Database, Broker, Source string
	Seed                     uint64
	Accounts                 int
	// Rate is the Go clients' writes per second. With 0 they write as fast as they are answered.
	Rate int
	// MaxBacklog, if set, is how far the ledger may fall behind. Without it, recovery times could measure an overload.
	MaxBacklog                       int64
	Lease, Retention, ClaimRetention time.Duration
	Browser                          bool
	// LibraryRelay runs package relay in place of the binary.
	LibraryRelay bool
}

// A chain is two of each process, and all that lies between them.
type chain struct {
	*testing.T
	plan
	dir              string
	database, broker server
	// bank and ledger reach the two databases past every proxy.
	bank, ledger *testapp.App
	// front is the load balancer before the API servers. outlet is both relays' way to the broker, since a route has one address.
	front, outlet                    *testenv.Proxy
	clients, apis, relays, consumers []*service
	browser                          *browser
	journals                         []*journal
}

// newChain starts the servers and creates the tables.
func newChain(t *testing.T, p plan) *chain {
	dir, err := os.MkdirTemp("", "handoff-chaos-")
	testenv.Require(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the logs and journals are in %s", dir)
		} else {
			_ = os.RemoveAll(dir)
		}
	})
	c := &chain{T: t, plan: p, dir: dir, broker: brokers[p.Broker].start(t)}
	var ledgerURL string
	c.database, ledgerURL = databases[p.Database](t, p.Source == "cdc")
	c.bank, c.ledger = testapp.Attach(t, testenv.Open(t, c.database.url)), testapp.Attach(t, testenv.Open(t, ledgerURL))
	createTables(c.bank, p.Accounts, openingBalance)
	createTables(c.ledger, p.Accounts, 0)
	return c
}

// start starts the processes, and waits until money has moved.
func (c *chain) start() {
	for i := range 2 {
		api, consumer := c.newService(&c.apis), c.newService(&c.consumers)
		c.startChild(api, i, child{Role: "api", DB: c.link(&api.database, c.bank.URL)})
		c.startChild(consumer, i, child{Role: "consumer", DB: c.link(&consumer.database, c.ledger.URL), Peer: c.link(&consumer.broker, c.broker.url)})
	}
	c.front = c.balance(c.apis)
	to := c.link(&c.outlet, c.broker.url)
	if c.Broker == "webhook" {
		c.outlet = c.balance(c.consumers)
		to = c.outlet.URL
	}
	hold := c.limitBacklog()
	for i := range 2 {
		c.startRelay(c.newService(&c.relays), i, to)
		path := filepath.Join(c.dir, fmt.Sprintf("client%d.journal", i))
		c.journals = append(c.journals, openJournal(c.T, path))
		c.startChild(c.newService(&c.clients), i, child{Role: "client", Peer: c.front.URL, Journal: path, Hold: hold, FirstLane: int64(i) * lanes})
	}
	if c.Browser {
		c.startBrowser()
	}
	writing := func() bool {
		return !slices.ContainsFunc(c.journals, func(j *journal) bool { return j.progress().answers == 0 })
	}
	if !await(patience, writing) || !c.recovers() {
		c.Fatal("the chain did not start")
	}
	if c.Source == "cdc" && !await(patience, c.streams) {
		c.Fatal("change data capture did not come up, so the run would test polling")
	}
}

func (c *chain) streams() bool {
	first, _ := os.ReadFile(c.logPath("relay", 0))
	second, _ := os.ReadFile(c.logPath("relay", 1))
	return strings.Contains(string(first)+string(second), "change data capture is up")
}

// limitBacklog returns the path of a file that exists while the backlog is over the limit.
func (c *chain) limitBacklog() string {
	path := filepath.Join(c.dir, "hold")
	var watcher sync.WaitGroup
	c.Cleanup(watcher.Wait)
	watcher.Go(func() {
		const sql = `SELECT sum(version) FROM accounts`
		for ; c.MaxBacklog > 0 && c.Context().Err() == nil; time.Sleep(200 * time.Millisecond) {
			var debits, credits int64
			if query(c.ledger, sql, func() {}, &credits) == nil && query(c.bank, sql, func() {}, &debits) == nil && debits-credits > c.MaxBacklog {
				_ = os.WriteFile(path, nil, 0o600)
			} else {
				_ = os.Remove(path)
			}
		}
	})
	return path
}

func (c *chain) newService(among *[]*service) *service {
	addr, err := testenv.FreeAddr()
	testenv.Require(c, err)
	s := &service{addr: addr}
	*among = append(*among, s)
	return s
}

func (c *chain) balance(pair []*service) *testenv.Proxy {
	return testenv.NewProxy(c, "http://"+pair[0].addr, pair[1].addr)
}

// link puts a proxy before url, and returns the way through it. Kafka's clients would go round it, to the addresses that the brokers name.
func (c *chain) link(proxy **testenv.Proxy, url string) string {
	if url == "" || strings.HasPrefix(url, "sqlite:") || strings.HasPrefix(url, "kafka:") {
		return url
	}
	*proxy = testenv.NewProxy(c, url)
	return (*proxy).URL
}

func (c *chain) logPath(role string, i int) string {
	return filepath.Join(c.dir, fmt.Sprintf("%s%d.log", role, i))
}

func (c *chain) startChild(s *service, i int, config child) {
	config.plan, config.Listen = c.plan, s.addr
	text, err := json.Marshal(config)
	testenv.Require(c, err)
	s.start(c.T, c.logPath(config.Role, i), []string{childVariable + "=" + string(text)}, os.Args[0], "-test.run=^TestChild$", "-test.v")
}

func (c *chain) startRelay(s *service, i int, to string) {
	from, secret := c.link(&s.database, c.bank.URL), ""
	if c.LibraryRelay {
		c.startChild(s, i, child{Role: "relay", DB: from, Peer: to})
		return
	}
	if c.Broker == "webhook" {
		secret = "secret: " + webhookSecret
	}
	path := filepath.Join(c.dir, fmt.Sprintf("relay%d.yaml", i))
	testenv.Require(c, os.WriteFile(path, fmt.Appendf(nil, relayConfig,
		from, c.Source, c.Lease, c.Retention, to, maxAttempts, backoff.Initial, backoff.Max, secret), 0o600))
	s.start(c.T, c.logPath("relay", i), nil, testenv.Binary(c), "relay", "--config", path)
}

const relayConfig = `db: %q
source: %s
lease: %s
retention: %s
routes:
- to: %q
  max_attempts: %d
  backoff: {initial: %s, max: %s}
  %s
`

// query calls row for each row, after it has been scanned into dest.
func query(a *testapp.App, sql string, row func(), dest ...any) error {
	ctx, cancel := context.WithTimeout(a.Context(), patience)
	defer cancel()
	return a.Pool.Run(ctx, db.Statement{SQL: sql, Row: func(r db.Row) error {
		defer row()
		return r.Scan(dest...)
	}})
}

func (c *chain) answers() (n int) {
	for _, j := range c.journals {
		n += j.progress().answers
	}
	return n
}

// recovers waits until each open write has its answer, each Go client has had a new write answered, and the ledger has all that.
func (c *chain) recovers() bool {
	var before []progress
	for _, j := range c.journals {
		before = append(before, j.progress())
	}
	return await(patience, func() bool {
		for i, j := range c.journals {
			now := j.progress()
			if slices.ContainsFunc(now.open, func(e entry) bool { return e.ID <= before[i].last[e.ID/laneSize] }) ||
				i < len(c.clients) && now.answers <= before[i].answers+len(before[i].open) {
				return false
			}
		}
		return true
	}) && c.ledgerCatchesUp()
}

// ledgerCatchesUp waits until each account there has seen the version that it has in the bank now.
func (c *chain) ledgerCatchesUp() bool {
	var id, version int64
	const sql = `SELECT id, version FROM accounts`
	goal := make([]int64, c.Accounts)
	return await(patience, func() bool { return query(c.bank, sql, func() { goal[id] = version }, &id, &version) == nil }) &&
		await(patience, func() bool {
			behind := false
			return query(c.ledger, sql, func() { behind = behind || version < goal[id] }, &id, &version) == nil && !behind
		})
}

// finish stops the clients, lets the rest arrive, and judges.
func (c *chain) finish() verdict {
	if c.browser != nil && !c.browser.finish() {
		c.Error("the browser's writes did not end")
	}
	for _, client := range c.clients {
		if !client.finish() {
			c.Error("a client's writes did not end")
		}
	}
	if !c.ledgerCatchesUp() {
		c.Error("the ledger did not catch up")
	}
	told := map[int64]entry{}
	for _, j := range c.journals {
		j.progress()
		maps.Copy(told, j.entries)
	}
	return judge(told, c.books(c.bank, openingBalance), c.books(c.ledger, 0))
}

func (c *chain) books(a *testapp.App, opening int64) books {
	var (
		m       move
		balance int64
		b       = books{changes: map[int64]int64{}}
	)
	a.Must(query(a, `SELECT id, account, version, amount, receipt FROM moves ORDER BY n`,
		func() { b.moves = append(b.moves, m) }, &m.ID, &m.Account, &m.Version, &m.Amount, &m.Receipt))
	a.Must(query(a, `SELECT id, balance FROM accounts`, func() { b.changes[m.Account] = balance - opening }, &m.Account, &balance))
	return b
}
