//go:build linux

package chaos

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/testapp"
	"github.com/handoff/handoff/internal/testenv"
)

var (
	soak         = flag.Duration("soak", 0, "how long the soak lasts; without it there is none")
	soakDatabase = flag.String("soak-database", "postgres", "postgres or mariadb")
)

const (
	samples = 20
	// warmUp samples are not judged: pools fill, and retention begins.
	warmUp = 5
	// growth is the factor by which a flat series may rise, on top of its slack.
	growth = 1.25
)

// A series is one column of the soak's table.
type series struct {
	name   string
	slack  float64
	values []float64
}

// trend returns the medians of the first and the last third after the warm-up, and whether that is flat.
func (s series) trend() (early, late float64, flat bool) {
	judged := s.values[warmUp:]
	third := len(judged) / 3
	early, late = quantile(judged[:third], 0.5), quantile(judged[len(judged)-third:], 0.5)
	return early, late, late <= early*growth+s.slack
}

func TestTrendTellsGrowthFromNoise(t *testing.T) {
	var leak, noise series
	for i := range samples {
		leak.values, noise.values = append(leak.values, 100+5*float64(i)), append(noise.values, float64(100+i%3))
	}
	noise.values[0], noise.values[samples-1] = 1, 1000
	if _, _, flat := leak.trend(); flat {
		t.Error("steady growth passes as flat")
	}
	if _, _, flat := noise.trend(); !flat {
		t.Error("a cold start and one spike pass as growth")
	}
}

func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("`make soak` runs it")
	}
	if *soak < time.Minute || *soakDatabase == "sqlite" {
		t.Fatal("a soak takes at least -soak=1m, on postgres or mariadb")
	}
	interval := *soak / samples
	p := planOf(t, *soakDatabase+"/nats")
	// With few accounts, the snapshot would keep long chains of their versions, and the soak would measure those.
	p.Accounts, p.Rate, p.MaxBacklog, p.Browser, p.LibraryRelay = 10_000, cmp.Or(*rate, 200), 0, false, true
	p.Lease, p.Retention, p.ClaimRetention = 6*time.Second, interval, 3*interval
	c := newChain(t, p)
	c.start()
	stillHeld := []func(){holdSnapshot(c.bank), holdSnapshot(c.ledger)}

	var table []series
	c.sample(0)
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for i := range samples {
		before := c.answers()
		<-ticker.C
		row := c.sample(float64(c.answers()-before) / interval.Seconds())
		if i == 0 {
			table = row
		} else {
			for column := range row {
				table[column].values = append(table[column].values, row[column].values...)
			}
		}
		t.Logf("%s of %s", time.Duration(i+1)*interval, *soak)
	}
	for _, check := range stillHeld {
		check()
	}
	printSoak(t, table, interval)
	v := c.finish()
	if t.Logf("%+v", v); v.findings != (findings{}) {
		t.Fail()
	}
}

// holdSnapshot opens a transaction that keeps every later row version alive. It returns a check that this still sees the past.
func holdSnapshot(a *testapp.App) (check func()) {
	tx, err := a.Pool.Begin(context.WithoutCancel(a.Context()), sql.LevelRepeatableRead)
	a.Must(err)
	a.Cleanup(tx.Rollback)
	count := func() (n int64) {
		a.Must(tx.Run(a.Context(), db.Statement{SQL: `SELECT count(*) FROM moves`, Row: func(row db.Row) error { return row.Scan(&n) }}))
		return n
	}
	then := count()
	return func() {
		if count() != then {
			a.Error("the snapshot was not held")
		}
	}
}

// sample returns one value of each series.
func (c *chain) sample(writesPerSecond float64) (row []series) {
	add := func(name string, slack, value float64) { row = append(row, series{name, slack, []float64{value}}) }
	add("writes/s", 0, writesPerSecond)
	add("request p99 ms", 2, c.vitals(c.clients).P99)
	apis, relays, consumers := c.vitals(c.apis), c.vitals(c.relays), c.vitals(c.consumers)
	add("delivery p99 ms", 5, consumers.P99)
	for i, v := range []vitals{apis, relays, consumers} {
		role := []string{"API", "relay", "inbox"}[i]
		add(role+" heap MiB", 1, v.HeapMiB)
		add(role+" RSS MiB", 4, v.ResidentMiB)
		add(role+" goroutines", 5, v.Goroutines)
		add(role+" sockets", 3, v.Sockets)
	}
	add("events", 0, float64(c.bank.Count("handoff_events")))
	add("claims", 0, float64(c.bank.Count("handoff_claims")+c.ledger.Count("handoff_claims")))
	return row
}

// vitals adds up a pair of processes, and takes the worse p99.
func (c *chain) vitals(pair []*service) (sum vitals) {
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}
	for _, s := range pair {
		var v vitals
		response, err := client.Get("http://" + s.addr + "/vitals")
		testenv.Require(c, err)
		testenv.Require(c, cmp.Or(json.NewDecoder(response.Body).Decode(&v), response.Body.Close()))
		sum = vitals{sum.HeapMiB + v.HeapMiB, sum.ResidentMiB + v.ResidentMiB, sum.Goroutines + v.Goroutines, sum.Sockets + v.Sockets, max(sum.P99, v.P99)}
	}
	return sum
}

func printSoak(t *testing.T, table []series, interval time.Duration) {
	w := newTable()
	fmt.Fprint(w, "\nminute")
	for i := range samples {
		fmt.Fprintf(w, "\t%.3g", (time.Duration(i+1) * interval).Minutes())
	}
	fmt.Fprintln(w, "\tearly\tlate\tverdict")
	var rising []string
	for _, s := range table {
		early, late, flat := s.trend()
		fmt.Fprint(w, s.name)
		for _, value := range slices.Concat(s.values, []float64{early, late}) {
			fmt.Fprint(w, "\t", strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0"))
		}
		if flat {
			fmt.Fprintln(w, "\tflat")
		} else {
			fmt.Fprintln(w, "\tRISES")
			rising = append(rising, s.name)
		}
	}
	_ = w.Flush()
	if len(rising) > 0 {
		t.Errorf("not flat: %s", strings.Join(rising, ", "))
	}
}
