package main

import (
	"bytes"
	"cmp"
	"database/sql"
	"encoding/json"
	"strings"
	"testing"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/testenv"
)

func TestOperatorGetsEachAnswerFromOneCommand(t *testing.T) {
	t.Parallel()
	o, h := operator{t, testenv.Open(t, testenv.SQLite(t))}, newHook(t)
	check := func(want int) {
		t.Helper()
		if out, log, code := o.try("status", "--check", "--db", o.URL); code != want {
			t.Fatalf("status --check exited with %d, want %d\n%s%s", code, want, out, log)
		}
	}
	check(exitFailure)
	o.do("", "migrate")
	check(exitAttention)
	const key = "order\x1b[2J42"
	o.insert("a1", "orders", key, "poison")
	o.insert("a2", "orders", key, "fine")
	o.insert("b1", "orders", "b", "poison")
	o.relay("--to", h.URL)
	testenv.Eventually(t, "two deaths", func() bool { return o.status().Dead == 2 && o.status().Parked == 3 })
	check(exitAttention)

	var groups []admin.ErrorGroup
	testenv.Require(t, json.Unmarshal([]byte(o.do("422", "dead", "groups", "--json")), &groups))
	shown := o.do("default, since 20", "status") + o.do(groups[0].ID, "dead", "groups") + o.do(`order\x1b[2J42`, "dead", "keys") +
		o.do("default: queued", "search", key) + o.do("route default: waiting for event a1", "trace", key) +
		o.do("gives up 2 dead events on default for good. That releases 2 keys, and lets 1 waiting event go", "dead", "skip", "--all", "--dry-run") +
		o.do("Nobody has changed", "audit")
	o.refused("nothing has this id", "trace", "order 43", "--db", o.URL)
	o.refused("nothing has this id", "search", "order 43", "--db", o.URL)
	o.do("1 event skipped", "dead", "skip", "--all", "--key", key)
	o.do("1 event skipped", "dead", "skip", "--all", "--group", groups[0].ID)
	testenv.Eventually(t, "the key to drain", func() bool { return o.status().Backlog == 0 })
	check(0)
	shown += o.do(actor(), "audit") + o.do("skipped by a person", "trace", "a1")
	if strings.ContainsRune(shown, 0x1b) {
		t.Errorf("a control character was printed:\n%s", shown)
	}
}

func TestStatusNamesWhoHoldsAnEventBack(t *testing.T) {
	t.Parallel()
	o := operator{t, testenv.Open(t, testenv.Postgres(t))}
	o.do("", "migrate")
	tx, err := o.Pool.Begin(t.Context(), sql.LevelDefault, db.Statement{SQL: `INSERT INTO handoff_events (topic) VALUES ('orders')`})
	testenv.Require(t, err)
	defer tx.Rollback()
	testenv.Eventually(t, "the transaction to grow old", func() bool {
		return strings.Contains(o.do("", "status"), "has enqueued an event")
	})
}

func TestJSONSteersNoTerminal(t *testing.T) {
	const hostile = "a\u009b\u007f\u202e\U000e0041한"
	var out bytes.Buffer
	var back string
	testenv.Require(t, cmp.Or(jsonFlag{true}.print(&out, hostile, nil), json.Unmarshal(out.Bytes(), &back)))
	if back != hostile || strings.ContainsAny(out.String(), "\u009b\u007f\u202e\U000e0041") {
		t.Errorf("printed %q", &out)
	}
}
