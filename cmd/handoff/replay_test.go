package main

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/testenv"
)

// deliver runs a relay until the hook has accepted the ids.
func (o operator) deliver(h *hook, ids string) {
	o.Helper()
	stop := o.relay("--to", h.URL)
	h.expect(o.T, ids)
	stop()
}

func TestOperatorReplaysAndErases(t *testing.T) {
	t.Parallel()
	testenv.EachDialect(t, func(t *testing.T, d testenv.Database) {
		o, h := operator{t, d}, newHook(t)
		o.do("", "migrate")
		o.refused("no route to replay", "replay", "--all", "--db", o.URL)
		o.insert("a1", "orders", "a", "one")
		o.insert("a2", "orders", "a", "two")
		o.refused("taken by no route (2)", "erase", "--key", "a", "--db", o.URL)
		o.deliver(h, "a1 a2")
		o.insert("a3", "orders", "a", "three")

		o.do("Duplicates: 2, which route default has delivered before", "replay", "--dry-run")
		o.do("Left out: 1 that the route has not reached", "replay", "--dry-run", "--since", "1h")
		o.do("default (1)", "erase", "--key", "a", "--dry-run")
		o.refused("(--force)", "erase", "--key", "a", "--db", o.URL)
		stop := o.relay("--to", h.URL)
		h.expect(t, "a1 a2 a3")
		stop()
		o.relay("--to", h.URL)
		var result replayResult
		testenv.Require(t, json.Unmarshal([]byte(o.do("", "replay", "--key", "a", "--rate", "500", "--json")), &result))
		if result.Plan.Duplicates != 3 || result.Progress.State != admin.ReplayFinished {
			t.Fatalf("the replay gave %+v and %+v", result.Plan, result.Progress)
		}
		h.expect(t, "a1 a2 a3 a1 a2 a3")
		o.do("Sent 3 of 3 events.", "replay", "--follow", result.Plan.Name)

		o.do("Erased: 3 events in the log", "erase", "--key", "a")
		o.do(`"already_erased": 3`, "erase", "--key", "a", "--json")
		o.do("Left out: 3 erased.\nNothing was sent.", "replay", "--all")
	})
}

func TestReplayOutlivesItsCommand(t *testing.T) {
	t.Parallel()
	o, h := operator{t, testenv.Open(t, testenv.SQLite(t))}, newHook(t)
	o.do("", "migrate")
	o.insert("a1", "\x1b[2J", "a", "one")
	o.deliver(h, "a1")
	waiting := testenv.Handoff(t, "replay", "--all", "--db", o.URL)
	testenv.Eventually(t, "word that no relay runs", func() bool { return strings.Contains(waiting.Output(), "no relay is running") })
	testenv.Require(t, waiting.Signal(os.Interrupt))
	code := waiting.Wait()
	_, name, _ := strings.Cut(waiting.Output(), "handoff replay --follow ")
	if name, _, _ = strings.Cut(name, `"`); code == 0 || name == "" || strings.Contains(waiting.Output(), "\x1b") {
		t.Fatalf("it exited with %d and printed %q", code, waiting.Output())
	}

	o.sql(`UPDATE handoff_events SET payload = 'poison'`)
	o.relay("--to", h.URL)
	if _, log, code := o.try("replay", "--follow", name, "--db", o.URL); code == 0 || !strings.Contains(log, "handoff dead list --route "+name) {
		t.Fatalf("with a dead event it exited with %d and printed %q", code, log)
	}
	o.do("a1", "dead", "list", "--route", name)
	o.do("deleted", "route", "delete", name)
	o.refused("was cancelled", "replay", "--follow", name, "--db", o.URL)
}

func TestReplayAndEraseRefuseBadInput(t *testing.T) {
	o, h := operator{t, testenv.Open(t, testenv.SQLite(t))}, newHook(t)
	o.do("", "migrate")
	o.insert("a1", "orders", "a", "one")
	o.deliver(h, "a1")
	o.insert("a2", "orders", "a", "two")
	// These belong to other commands.
	for name, value := range map[string]string{"ROUTE": "other", "KEY": "a", "TOPIC": "orders", "ALL": "true", "FORCE": "true"} {
		t.Setenv("HANDOFF_"+name, value)
	}
	for want, args := range map[string][]string{
		"--all":                  {"replay"},
		"every retained event":   {"replay", "--topic", "*"},
		`no route "billing"`:     {"replay", "--all", "--route", "billing"},
		"how long ago":           {"replay", "--since", "yesterday"},
		"in the future":          {"replay", "--since", "2999-01-01T00:00:00Z"},
		"later than since":       {"replay", "--since", "1h", "--until", "2h"},
		"rate: give":             {"replay", "--all", "--rate", "NaN"},
		"not text":               {"replay", "--key", "a\x00"},
		"can't be used together": {"replay", "--follow", "x", "--key", "a"},
		`no replay "default"`:    {"replay", "--follow", "default"},
		"--key":                  {"erase"},
		"--key is empty":         {"erase", "--key", ""},
		"undelivered":            {"erase", "--key", "a"},
	} {
		o.refused(want, append(args, "--db", o.URL)...)
	}
	o.do(`"route": "default"`, "replay", "--key", "a", "--detach", "--json")
}
