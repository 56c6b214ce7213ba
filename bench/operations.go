package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// A question is one command or page, and text that its answer must have.
type question struct {
	name string
	// ask is a path that starts with a slash, or the arguments of a command.
	ask, want string
}

var questions = []question{
	{"`handoff status`", "status", "100000"},
	{"`handoff search`, an id", "search " + oldID, "archive: waiting"},
	{"`handoff search`, a key with 5,000 events", "search order-7", "order-7"},
	{"`handoff trace`", "trace " + deadID, "dead after 1 attempt"},
	{"`handoff dead groups`", "dead groups", "has no total"},
	{"`handoff dead skip --dry-run`", "dead skip --all --dry-run", "100000 dead events"},
	{"`handoff doctor`", "doctor --json", "archive"},
	{"`/metrics`", "/metrics", "handoff_route_dead_events"},
	{"the overview", "/", "100,000"},
	{"a route's page", "/route?route=billing", "invoice-"},
	{"dead events", "/dead", "has no total"},
	{"the confirmation of a skip", "/skip?route=billing&all=true", "100000 dead events"},
	{"held keys", "/keys", "invoice-"},
	{"search, an id", "/search?q=" + oldID, "order-7"},
	{"search, a key with 5,000 events", "/search?q=order-7", "order-7"},
	{"search, nothing found", "/search?q=no-such-key", "no-such-key"},
	{"an event's page with its trace", "/event?id=" + deadID, "dead after 1 attempt"},
	{"the doctor's page", "/doctor", "archive"},
	{"the audit record", "/audit", "Audit"},
}

// jobs read the whole log, and have no target.
var jobs = []question{
	{"`handoff replay --dry-run`, a scan", "replay --route billing --key invoice-7 --dry-run", "billing"},
	{"`handoff erase --dry-run`, a scan", "erase --key order-7 --dry-run --force", "events in the log"},
}

func init() {
	for i, kind := range []databaseKind{onPostgres, onSQLite, onMariaDB} {
		s := scenario{
			name: "operations-" + kind.id, rank: 80 + i, once: true, columns: []string{"median, ms", "slowest, ms"},
			title: "The operator's commands and pages on " + kind.name + ", with 5 million events and 100,000 dead",
		}
		// One set-up serves all rows.
		var answers map[string]figures
		for _, q := range slices.Concat(questions, jobs) {
			s.contestants = append(s.contestants, contestant{q.name, func(t *trial) (_ figures, err error) {
				if answers == nil {
					answers = map[string]figures{}
					err = askAll(t, kind, answers)
				}
				return answers[q.name], err
			}})
		}
		s.targets = []target{{what: "the slowest median but for the scans, ms", atMost: 200, value: func(r results) (slowest float64) {
			for _, q := range questions {
				slowest = max(slowest, figure(0, q.name)(r))
			}
			return slowest
		}}}
		register(s)
	}
	const watchedName = "Handoff, console and metrics open"
	register(scenario{
		name: "watched", rank: 84, title: "`handoff relay` drains to JetStream beside 100,000 dead events", columns: eventsPerSecond,
		contestants: []contestant{
			{normalName, func(t *trial) (figures, error) { return drainWatched(t, false) }},
			{watchedName, func(t *trial) (figures, error) { return drainWatched(t, true) }},
		},
		targets: []target{{what: "watched ÷ normal", value: ratio(0, watchedName, normalName), atLeast: 0.95}},
	})
}

const (
	rounds = 5
	// cacheTime outlasts what the console and the metrics remember, so that each request reads the database.
	cacheTime = 1100 * time.Millisecond
)

func askAll(t *trial, kind databaseKind, answers map[string]figures) error {
	url, pool, err := kind.open(t)
	if err != nil {
		return err
	}
	if err := makeIncident(t, pool, t.scaled(5_000_000)); err != nil {
		return err
	}
	site, err := startListening(t, "--db", url, "--route", "live", "--from", "now", "--to", "discard:")
	if err != nil {
		return err
	}
	times := map[string][]float64{}
	for round := range rounds {
		asked := questions
		if round == rounds-1 {
			asked = slices.Concat(questions, jobs)
		}
		for _, q := range asked {
			if q.ask == "/" || strings.HasPrefix(q.ask, "/route") {
				if err := sleep(t.ctx, cacheTime); err != nil {
					return err
				}
			}
			began := time.Now()
			answer, err := q.answer(t, url, site)
			times[q.name] = append(times[q.name], 1000*time.Since(began).Seconds())
			if !strings.Contains(answer, q.want) { // The doctor's exit code tells of the incident.
				return fmt.Errorf("%s lacks %q: %w", q.name, q.want, errors.Join(err, errors.New(answer)))
			}
		}
	}
	for name, all := range times {
		slices.Sort(all)
		answers[name] = figures{median(all), all[len(all)-1]}
	}
	return nil
}

func (q question) answer(t *trial, url, site string) (string, error) {
	if strings.HasPrefix(q.ask, "/") {
		return fetch(t.ctx, site+q.ask)
	}
	out, err := exec.CommandContext(t.ctx, t.lab.binary, append(strings.Fields(q.ask), "--db", url)...).CombinedOutput() //nolint:gosec // The lab built it.
	return string(out), err
}

func fetch(ctx context.Context, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answered %s", url, response.Status)
	}
	return string(body), err
}

// startListening runs a relay with --listen, and returns its URL once it is ready.
func startListening(t *trial, args ...string) (string, error) {
	probe, err := new(net.ListenConfig).Listen(t.ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	address := probe.Addr().String()
	if err := probe.Close(); err != nil {
		return "", err
	}
	if _, err := startBinary(t, append([]string{"relay", "--listen", address}, args...)...); err != nil {
		return "", err
	}
	return "http://" + address, t.await("the relay to be ready", 1, func() (ready int, _ error) {
		if _, err := fetch(t.ctx, "http://"+address+"/readyz"); err == nil {
			ready = 1
		}
		return ready, nil
	})
}

// The overview refreshes every 2 seconds, and Prometheus scrapes every 15 unless told to hurry.
const refreshEvery, scrapeEvery = 2 * time.Second, 5 * time.Second

func drainWatched(t *trial, watched bool) (figures, error) {
	n := t.scaled(700_000)
	d, err := t.prepared(fmt.Sprint("an incident", n), func(d *database) error { return makeIncident(t, d.handoffPool(), n) })
	if err != nil {
		return nil, err
	}
	s, err := newStream(t, 0)
	if err != nil {
		return nil, err
	}
	if _, err := t.lab.handoffBinary(t.ctx); err != nil {
		return nil, err
	}
	args := []string{"--db", d.url, "--route", "bus", "--topics", topic, "--from", "beginning", "--to", t.lab.nats.URL}
	return t.rate(n, func() error {
		if !watched {
			if _, err := startBinary(t, append([]string{"relay"}, args...)...); err != nil {
				return err
			}
			return t.await("messages in the stream", n, s.count)
		}
		site, err := startListening(t, args...)
		if err != nil {
			return err
		}
		for path, every := range map[string]time.Duration{"/": refreshEvery, "/metrics": scrapeEvery} {
			t.background(func(ctx context.Context) (err error) {
				for err == nil {
					if _, err = fetch(ctx, site+path); err == nil {
						err = sleep(ctx, every)
					}
				}
				return err
			})
		}
		return t.await("messages in the stream", n, s.count)
	})
}
