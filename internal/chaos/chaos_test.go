//go:build linux

package chaos

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"go.uber.org/goleak"

	"github.com/handoff/handoff/internal/testenv"
)

var (
	chains = flag.String("chains", "", "the chains to run, such as postgres/nats,mariadb/webhook/cdc, or all; without it nothing runs")
	seed   = flag.Uint64("seed", 1, "decides the transfers, and the order and victims of the faults")
	writes = flag.Int("writes", 100_000, "the least number of writes, over all chains")
	faults = flag.Int("faults", 50, "the least number of faults, over all chains")
	only   = flag.String("only", "", "a regular expression for the names of the faults to use")
	lease  = flag.Duration("lease", 2*time.Second, "the lease of relays and consumers, which also sets how long faults last")
	rate   = flag.Int("rate", 0, "writes per second of a chain's Go clients; 0 is as many as are answered, and in a soak 200")
)

// allChains has each database with each source, and each broker twice.
const allChains = "postgres/nats,postgres/redis/cdc,postgres/rabbitmq,postgres/kafka/cdc,postgres/webhook," +
	"mariadb/nats/cdc,mariadb/rabbitmq,mariadb/kafka,sqlite/redis,sqlite/webhook"

// interrupted ends with Ctrl-C. The chains at work then stop early and are judged.
var interrupted = sync.OnceValue(func() context.Context {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	context.AfterFunc(ctx, stop)
	return ctx
})

func TestMain(m *testing.M) {
	testenv.Main(m, goleak.IgnoreAnyFunction("os/signal.NotifyContext.func1"))
}

func needChains(t *testing.T) {
	if *chains == "" {
		t.Skip("`make test-chaos` and `make chaos` run it")
	}
	t.Parallel()
}

func planOf(t *testing.T, name string) plan {
	parts := strings.Split(name+"/poll", "/")
	if len(parts) < 3 || len(parts) > 4 || databases[parts[0]] == nil || brokers[parts[1]].start == nil ||
		parts[2] != "poll" && (parts[2] != "cdc" || parts[0] == "sqlite") {
		t.Fatalf("the chain %q is not DATABASE/BROKER or DATABASE/BROKER/cdc, with one of %v and one of %v; SQLite has no cdc",
			name, slices.Sorted(maps.Keys(databases)), slices.Sorted(maps.Keys(brokers)))
	}
	return plan{
		Database: parts[0], Broker: parts[1], Source: parts[2], Seed: *seed, Accounts: 200, Rate: *rate, MaxBacklog: 1500,
		Lease: *lease, Retention: 5 * time.Second, Browser: true,
	}
}

// share is a chain's part of the writes, by what it can take.
func (p plan) share() int {
	if p.Database == "postgres" && p.Broker != "webhook" {
		return 4
	}
	return 1
}

func TestChaos(t *testing.T) {
	needChains(t)
	names, shares := strings.Split(strings.Replace(*chains, "all", allChains, 1), ","), 0
	for _, name := range names {
		shares += planOf(t, name).share()
	}
	r := &report{verdicts: map[string]verdict{}, faults: map[string]int{}, recoveries: map[string][]time.Duration{}}
	t.Cleanup(r.print)
	for i, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if interrupted().Err() != nil {
				t.Skip("interrupted")
			}
			p := planOf(t, name)
			p.Seed += uint64(i) << 32
			c := newChain(t, p)
			c.start()
			recoveries := c.strike(*only, (*faults+len(names)-1)/len(names), (*writes*p.share()+shares-1)/shares)
			v := c.finish()
			r.add(t.Name(), v, recoveries)
			if t.Logf("%+v", v); v.findings != (findings{}) {
				t.Fail()
			}
		})
	}
}

// strike spreads the faults over the writes, and returns the recovery times of each kind. Each kind has its turn before any has another.
func (c *chain) strike(only string, faults, writes int) map[string][]time.Duration {
	wanted, err := regexp.Compile(only)
	testenv.Require(c, err)
	kinds := slices.DeleteFunc(c.faults(), func(f fault) bool { return !wanted.MatchString(f.name) })
	if len(kinds) == 0 {
		c.Fatalf("this chain has no fault whose name matches %q", only)
	}
	r, recoveries := rand.New(rand.NewPCG(c.Seed, 0)), map[string][]time.Duration{}
	for i := 0; i < faults && c.reaches(writes*i/faults); i++ {
		if i%len(kinds) == 0 {
			r.Shuffle(len(kinds), func(a, b int) { kinds[a], kinds[b] = kinds[b], kinds[a] })
		}
		f, began := kinds[i%len(kinds)], time.Now()
		f.strike(rand.New(rand.NewPCG(r.Uint64(), 0)))
		ended := time.Now()
		if !c.recovers() {
			c.Errorf("no recovery from fault %d, %s, at %s", i+1, f.name, began.Format(time.TimeOnly))
			return recoveries
		}
		took := time.Since(ended)
		recoveries[f.name] = append(recoveries[f.name], took)
		c.Logf("%s fault %d, %s: lasted %.1f s, recovered in %.1f s, %d writes so far",
			began.Format(time.TimeOnly), i+1, f.name, ended.Sub(began).Seconds(), took.Seconds(), c.answers())
	}
	c.reaches(writes)
	return recoveries
}

// reaches waits for that many answers, as long as any come.
func (c *chain) reaches(goal int) bool {
	for n := c.answers(); n < goal && interrupted().Err() == nil; n = c.answers() {
		if !await(patience, func() bool { return c.answers() >= min(goal, n+1000) }) && c.answers() == n {
			c.Errorf("the writes stopped at %d", n)
			return false
		}
	}
	return interrupted().Err() == nil
}

// A report adds up the chains.
type report struct {
	mu         sync.Mutex
	verdicts   map[string]verdict
	faults     map[string]int
	recoveries map[string][]time.Duration
}

func (r *report) add(test string, v verdict, recoveries map[string][]time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, name, _ := strings.Cut(test, "/")
	r.verdicts[name] = v
	for kind, times := range recoveries {
		r.faults[name] += len(times)
		r.recoveries[kind] = append(r.recoveries[kind], times...)
	}
}

func newTable() *tabwriter.Writer { return tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0) }

func (r *report) print() {
	w, writes, faults := newTable(), 0, 0
	fmt.Fprintln(w, "\nchain\twrites\tby browser\trefused\tfaults\tlost\ttwice\tout of order\tphantom\twrong answers\twrong balances\tmoney made")
	for _, name := range slices.Sorted(maps.Keys(r.verdicts)) {
		v := r.verdicts[name]
		writes, faults = writes+v.writes, faults+r.faults[name]
		fmt.Fprintf(w, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d\n", name, v.writes, v.fromBrowser, v.refused, r.faults[name],
			v.Lost, v.DebitedTwice+v.CreditedTwice, v.OutOfOrder, v.Phantom, v.WrongAnswers, v.WrongBalances, v.MoneyMade)
	}
	fmt.Fprintf(w, "\n%d writes and %d faults with seed %d\n\nfault\tcount\tmedian recovery\tlongest\n", writes, faults, *seed)
	for _, kind := range slices.Sorted(maps.Keys(r.recoveries)) {
		times := r.recoveries[kind]
		fmt.Fprintf(w, "%s\t%d\t%.1f s\t%.1f s\n", kind, len(times), quantile(times, 0.5).Seconds(), slices.Max(times).Seconds())
	}
	_ = w.Flush()
}
