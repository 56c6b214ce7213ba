package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// An operator types commands against one database.
type operator struct {
	*testing.T
	testenv.Database
}

func (o operator) try(args ...string) (out, log string, code int) {
	var stdout, stderr bytes.Buffer
	code = run(invocation{o.Context(), &stdout, &stderr}, args)
	return stdout.String(), stderr.String(), code
}

func (o operator) do(want string, args ...string) string {
	o.Helper()
	out, log, code := o.try(append(args, "--db", o.URL)...)
	if code != 0 || !strings.Contains(out, want) {
		o.Fatalf("%q exited with %d and printed\n%s%s\nwant %q", args, code, out, log, want)
	}
	return out
}

func (o operator) refused(want string, args ...string) {
	o.Helper()
	_, log, code := o.try(args...)
	if code == 0 || !strings.Contains(log, want) || strings.Count(log, "\n") != 1 || strings.Contains(log, "hunter2") {
		o.Errorf("%q exited with %d and printed %q, want one line with %q", args, code, log, want)
	}
}

func (o operator) status() admin.RouteStatus {
	o.Helper()
	var status admin.Status
	testenv.Require(o.T, json.Unmarshal([]byte(o.do("", "status", "--json")), &status))
	return append(status.Routes, admin.RouteStatus{})[0]
}

func (o operator) sql(statement string) {
	o.Helper()
	testenv.Require(o.T, o.Pool.Run(o.Context(), db.Statement{SQL: statement}))
}

func (o operator) insert(id, topic, key, payload string) {
	o.sql(fmt.Sprintf(`INSERT INTO handoff_events (event_id, topic, event_key, payload) VALUES ('%s', '%s', '%s', '%s')`, id, topic, key, payload))
}

func (o operator) relay(args ...string) (stop func() string) {
	ctx, cancel := context.WithCancel(o.Context())
	var log bytes.Buffer
	done := make(chan int)
	go func() {
		done <- run(invocation{ctx, io.Discard, &log}, append([]string{"relay", "--db", o.URL}, args...))
	}()
	stop = sync.OnceValue(func() string {
		if cancel(); <-done != 0 {
			o.Errorf("the relay failed: %s", &log)
		}
		return log.String()
	})
	o.Cleanup(func() { stop() })
	return stop
}

// A hook is a webhook that rejects the payload "poison" until it is fixed.
type hook struct {
	*httptest.Server
	mu    sync.Mutex
	fixed bool
	got   []string
}

func newHook(t *testing.T) *hook {
	h := &hook{}
	h.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		h.mu.Lock()
		defer h.mu.Unlock()
		if strings.HasPrefix(string(body), "poison") && !h.fixed {
			w.WriteHeader(http.StatusUnprocessableEntity)
			return
		}
		h.got = append(h.got, r.Header.Get("Ce-Id"))
	}))
	t.Cleanup(h.Close)
	return h
}

func (h *hook) expect(t *testing.T, ids string) {
	t.Helper()
	testenv.Eventually(t, ids, func() bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		return strings.Join(h.got, " ") == ids
	})
}

func TestOperatorFindsAndResolvesDeadEvents(t *testing.T) {
	t.Parallel()
	testenv.EachDialect(t, func(t *testing.T, d testenv.Database) {
		o, h := operator{t, d}, newHook(t)
		o.do("from version 0 to 1", "migrate")
		o.do("up to date", "migrate")
		o.do("no routes yet", "status")
		o.insert("a1", "orders", "a\x1b[31m", "poison \x1b[2J")
		o.insert("a2", "orders", "a\x1b[31m", "fine")
		o.insert("b1", "orders", "b", "poison")
		stop := o.relay("--to", h.URL+"/hook/hunter2?token=hunter2", "--json")
		testenv.Eventually(t, "two deaths", func() bool { return o.status().Dead == 2 })
		if s := o.status(); s.Backlog != 3 || s.Owner == "" || s.OldestSeconds <= 0 || !strings.Contains(s.Stuck, "2 events are dead") || !strings.Contains(s.Stuck, "422") {
			t.Errorf("status: %+v", s)
		}
		shown := o.do("Z: 2 events are dead", "status") + o.do(`a\x1b[31m`, "dead", "list") + o.do(`poison \x1b[2J`, "dead", "show", "a1") +
			o.do(`"behind": 1`, "dead", "list", "--json") + o.do(h.URL+"/hook/***", "route", "list")
		o.refused("or else give --all", "dead", "skip", "--db", o.URL)
		o.refused(`"nope": no such event`, "dead", "skip", "a1", "nope", "--db", o.URL)
		o.refused(`no route "other"`, "dead", "list", "--route", "other", "--db", o.URL)
		o.do("1 event skipped", "dead", "skip", "a1")
		h.expect(t, "a2")
		h.mu.Lock()
		h.fixed = true
		h.mu.Unlock()
		o.do(`"retried": 1`, "dead", "retry", "--all", "--json")
		h.expect(t, "a2 b1")

		log := stop()
		if strings.ContainsRune(shown+log, 0x1b) || strings.Contains(shown+log, "hunter2") || !json.Valid([]byte(strings.SplitN(log, "\n", 2)[0])) {
			t.Errorf("a control character or secret was printed, or the log is no JSON:\n%s%s", shown, log)
		}
		if s := o.status(); s.Backlog != 0 || s.Delivered != 2 || s.Owner != "" || s.Stuck != "" {
			t.Errorf("status after the stop: %+v", s)
		}
		o.insert("c1", "orders", "c", "fine")
		if s := o.status(); s.Backlog != 1 || s.Stuck != "no relay is running it" {
			t.Errorf("status with no relay: %+v", s)
		}
	})
}

func TestOperatorMovesARouteToAnotherDestination(t *testing.T) {
	t.Parallel()
	testenv.EachDialect(t, func(t *testing.T, d testenv.Database) {
		o, old, h := operator{t, d}, newHook(t), newHook(t)
		old.Close()
		o.do("", "migrate")
		o.insert("a1", "orders", "a", "fine")
		o.insert("n1", "noise", "a", "fine")
		stop := o.relay("--route", "main", "--topics", "orders", "--to", old.URL, "--route", "rest", "--topics", "noise", "--to", "discard:")
		testenv.Eventually(t, "the outage", func() bool { return strings.Contains(o.status().Stuck, "the destination is down") })
		stop()
		moved := []string{"--route", "main", "--topics", "orders", "--to", h.URL}
		o.refused("handoff route move main", append([]string{"relay", "--db", o.URL}, moved...)...)
		o.refused("add --force", "route", "delete", "main", "--db", o.URL)
		o.do("is paused", "route", "pause", "main")
		o.do("is paused", "route", "pause", "main")
		o.do(": it is paused", "status")
		o.do("is moved", "route", "move", "main", "--to", h.URL)
		o.do("is resumed", "route", "resume", "main")
		o.relay(moved...)
		h.expect(t, "a1")
		o.do("is deleted", "route", "delete", "rest")
	})
}

func TestRelayWorksThroughPgBouncer(t *testing.T) {
	t.Parallel()
	o, h := operator{t, testenv.Open(t, testenv.Postgres(t))}, newHook(t)
	o.URL = testenv.PgBouncer(t, o.URL)
	o.do("", "migrate")
	o.relay("--to", h.URL)
	o.insert("a1", "orders", "a", "poison")
	o.sql(`SELECT nextval('handoff_events_seq')`)
	o.insert("a2", "orders", "a", "fine")
	testenv.Eventually(t, "the death", func() bool { return o.status().Parked == 2 })
	o.do("skipped", "dead", "skip", "a1")
	h.expect(t, "a2")
}

func TestPrintedMigrationMakesWorkingTables(t *testing.T) {
	t.Parallel()
	testenv.EachDialect(t, func(t *testing.T, d testenv.Database) {
		o := operator{t, d}
		script, _, _ := o.try("migrate", "--print", "--dialect", string(d.Dialect))
		for statement := range strings.SplitSeq(strings.TrimSuffix(script, ";\n"), ";\n") {
			o.sql(statement)
		}
		o.do("up to date", "migrate")
		if rest, _, code := o.try("migrate", "--print", "--dialect", string(d.Dialect), "--from", "1"); rest != "" || code != 0 {
			t.Errorf("from the current version: %q, %d", rest, code)
		}
	})
}

func TestWrongSchemaGivesOneClearLine(t *testing.T) {
	t.Parallel()
	testenv.EachDialect(t, func(t *testing.T, d testenv.Database) {
		o := operator{t, d}
		o.refused(`no Handoff tables; run "handoff migrate"`, "status", "--db", o.URL)
		o.refused(`no Handoff tables; run "handoff migrate"`, "relay", "--to", "discard:", "--db", o.URL)
		o.do("", "migrate")
		o.sql(`INSERT INTO handoff_schema VALUES (99)`)
		o.refused("version 99, newer", "relay", "--to", "discard:", "--db", o.URL)
		o.refused("version 99, newer", "migrate", "--db", o.URL)
	})
}

func TestBadInputGivesOneClearLineWithoutSecrets(t *testing.T) {
	o := operator{T: t}
	closed, err := testenv.FreeAddr()
	testenv.Require(t, err)
	notADatabase := filepath.Join(t.TempDir(), "notes.txt")
	testenv.Require(t, os.WriteFile(notADatabase, bytes.Repeat([]byte("text "), 100), 0o600))
	for want, args := range map[string][]string{
		"must start with postgres://": {"status", "--db", "oracle://u:hunter2@" + closed},
		"connection refused":          {"status", "--db", "postgres://u:hunter2@" + closed + "/db"},
		"percent-encode":              {"status", "--db", "postgres://localhost:1/hunter2@" + closed + "/db"},
		"sslmode is invalid":          {"status", "--db", "postgres://" + closed + "/db?password=hunter2&sslmode=x"},
		"there is no file":            {"status", "--db", "sqlite:" + filepath.Join(t.TempDir(), "typo.db")},
		"not a database":              {"migrate", "--db", "sqlite:" + notADatabase},
		"must start with http":        {"relay", "--to", "ftp://u:hunter2@" + closed},
		"give a destination":          {"relay"},
		"once for each --to":          {"relay", "--to", "discard:", "--to", "discard:"},
		"with its unit":               {"relay", "--to", "discard:", "--retention", "7"},
		"unknown dialect":             {"migrate", "--print", "--dialect", "oracle"},
		"no schema version 7":         {"migrate", "--print", "--dialect", "sqlite", "--from", "7"},
		"--key is empty":              {"dead", "skip", "--all", "--key", ""},
		"--topic is empty":            {"erase", "--key", "a", "--topic="},
		"such as 500ms":               {"relay", "--to", "discard:", "--lease", "forever"},
		"did you mean":                {"staus"},
	} {
		o.refused(want, args...)
	}
}

func TestConfigurationFile(t *testing.T) {
	o, h := operator{t, testenv.Open(t, testenv.SQLite(t))}, newHook(t)
	o.do("", "migrate")
	write := func(text string) string {
		path := filepath.Join(t.TempDir(), "handoff.yaml")
		testenv.Require(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	for want, text := range map[string]string{
		`line 3: unknown field "topcs"`:       "routes:\n- to: 'discard:'\n  topcs: a\n",
		`line 2: unknown field "db"`:          "routes:\n- {db:hunter2}\n",
		"line 1: routes must be a list":       "routes: hunter2\n",
		"line 2: max_attempts must be":        "routes:\n- max_attempts: hunter2\n",
		"line 1: the variable UNSET_X is not": "db: ${UNSET_X}\n",
		"line 2: expected a duration":         "\nretention: 7\n",
		"line 2: mapping key":                 "db: a\nDB: b\n",
		"line 1: read_only must be true or":   "read_only: hunter2\n",
		"has no routes":                       "db: a\n",
		`route 1 has no "to"`:                 "routes:\n- name: a\n",
		"second document":                     "routes: []\n---\ndb: a\n",
		"is empty":                            "# nothing\n",
	} {
		o.refused(want, "relay", "--config", write(text))
	}

	t.Setenv("HOOK_URL", h.URL)
	t.Setenv("LOOK_ONLY", "Yes")
	secret := write("\ufeffwhsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw\r\n")
	o.insert("a1", "orders", "a", "fine")
	o.insert("n1", "noise", "a", "fine")
	o.relay("--config", write("\ufeffRetention: 1.5d\r\nread_only: ${LOOK_ONLY}\r\nROUTES:\r\n  - To: ${HOOK_URL}/in\r\n    topics: orders\r\n    from: Beginning\r\n    secret: ${file:"+secret+"}\r\n"))
	h.expect(t, "a1")
}
