package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/transport"
)

// examine runs doctor, and checks that its exit code fits its report.
func (o operator) examine(args ...string) (report admin.Report) {
	o.Helper()
	out, log, code := o.try(append([]string{"doctor", "--json", "--db", o.URL}, args...)...)
	if err := json.Unmarshal([]byte(out), &report); err != nil || report.Healthy != (code == 0) || strings.Contains(out, "hunter2") {
		o.Fatalf("doctor exited with %d and printed\n%s%s", code, out, log)
	}
	return report
}

func findingWith(report admin.Report, phrase string) int {
	return slices.IndexFunc(report.Findings, func(f admin.Finding) bool { return strings.Contains(f.Route+": "+f.Problem, phrase) })
}

func (o operator) finds(severity transport.Severity, phrase string, args ...string) admin.Finding {
	o.Helper()
	report := o.examine(args...)
	i := findingWith(report, phrase)
	if i < 0 || report.Findings[i].Severity != severity || report.Findings[i].Remedy == "" {
		o.Fatalf("want the %s %q with a remedy, got %+v", severity, phrase, report.Findings)
	}
	return report.Findings[i]
}

func (o operator) findsNo(phrase string, args ...string) {
	o.Helper()
	if report := o.examine(args...); findingWith(report, phrase) >= 0 {
		o.Fatalf("want no %q, got %+v", phrase, report.Findings)
	}
}

// apply runs the statements in a remedy.
func (o operator) apply(remedy string) {
	o.Helper()
	if _, statements, found := strings.Cut(remedy, ": "); found {
		remedy = statements
	}
	for statement := range strings.SplitSeq(remedy[:strings.LastIndexByte(remedy, ';')], ";") {
		o.sql(statement)
	}
}

func (o operator) as(url string) operator { return operator{o.T, testenv.Open(o.T, url)} }

func (o operator) addRoute(name, topics, destination string) {
	o.Helper()
	testenv.Require(o.T, store.New(o.Pool).Register(o.Context(), store.NewRoute{
		Definition: store.Definition{Name: name, Kind: store.LogRoute, Topics: topics, Destination: destination}, Start: store.Start{Said: true},
	}))
}

func (o operator) insertOld(topic string, age time.Duration) {
	o.sql(fmt.Sprintf(`INSERT INTO handoff_events (topic, payload, created_at) VALUES ('%s', 'hunter2', '%s%s')`,
		topic, time.Now().UTC().Add(-age).Format(time.DateTime), map[db.Dialect]string{db.Postgres: "Z"}[o.Dialect]))
}

// healthy runs a relay until it has delivered an event, and wants no finding at all.
func (o operator) healthy() {
	o.Helper()
	o.do("", "migrate")
	o.insertOld("orders", 72*time.Hour)
	stop := o.relay("--to", "discard:")
	defer stop()
	testenv.Eventually(o.T, "the delivery", func() bool { return o.status().Delivered == 1 })
	if report := o.examine(); len(report.Findings)+len(report.Storage.Holds) > 0 {
		o.Fatalf("a healthy database has %+v and %+v", report.Findings, report.Storage.Holds)
	}
	o.do("The oldest event is 3d old.\n\nFound nothing wrong.", "doctor")
}

func TestDoctorFindsNothingWrongWithSQLite(t *testing.T) {
	operator{t, testenv.Open(t, testenv.SQLite(t))}.healthy()
}

func TestDoctorChecksTheSchema(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, d testenv.Database) {
		o := operator{t, testenv.AsOwner(t, d)}
		o.finds(transport.Error, "no Handoff tables")
		o.do("", "migrate")
		o.sql(`INSERT INTO handoff_schema (version) VALUES (999)`)
		o.finds(transport.Error, "version 999, newer")
		o.sql(`DELETE FROM handoff_schema WHERE version = 999`)

		o.sql(`DROP INDEX handoff_parked_due` + map[db.Dialect]string{db.MySQL: ` ON handoff_parked`}[d.Dialect])
		o.apply(o.finds(transport.Error, "handoff_parked lacks the index handoff_parked_due").Remedy)
		o.sql(`DROP TABLE handoff_sends`)
		o.finds(transport.Error, "handoff_sends is missing")
		o.findsNo("index")
		// The console calls it through the application's own driver.
		if report := admin.Doctor(t.Context(), store.New(d.Pool), admin.DoctorOptions{}); findingWith(report, "failed") >= 0 || report.Storage == nil {
			t.Errorf("through this driver: %+v", report)
		}
	})
}

func TestDoctorSaysWhatHoldsRetention(t *testing.T) {
	testenv.EachDialect(t, func(t *testing.T, d testenv.Database) {
		o, s := operator{t, d}, store.New(d.Pool)
		o.do("", "migrate")
		o.finds(transport.Note, "there is no route")
		o.insertOld("typo", 30*24*time.Hour)
		o.insertOld("orders", 20*24*time.Hour)
		o.insertOld("orders", 10*24*time.Hour)
		o.finds(transport.Warning, "there is no route")

		o.addRoute("old", "ord*", "discard:")
		o.finds(transport.Warning, "old: no relay runs the route, and retention keeps every event of the last 30d")
		o.finds(transport.Warning, `no route takes "typo" (in a sample`)
		o.do("", "route", "pause", "old")
		o.finds(transport.Warning, "old: the route is paused")
		o.finds(transport.Note, "old: the route is paused", "--retention", "forever")
		o.do("", "route", "resume", "old")
		o.sql(`INSERT INTO handoff_claims (high, low, fingerprint, created_at, expires_at) VALUES (1, 1, 1, 1, 1)`)
		o.finds(transport.Warning, "claims that expired")

		storage := admin.Doctor(t.Context(), s, admin.DoctorOptions{}).Storage
		var kinds []string
		for _, h := range storage.Holds {
			kinds = append(kinds, h.Kind)
		}
		if slices.Sort(kinds); fmt.Sprint(kinds) != "[claims no-relay route]" || int(storage.OldestSeconds/86400) != 30 {
			t.Errorf("the storage is %+v", storage)
		}
		testenv.Eventually(t, "the estimate of the log's size", func() bool {
			if d.Dialect == db.Postgres {
				o.sql(`ANALYZE handoff_events`)
			}
			return slices.ContainsFunc(o.examine().Storage.Tables, func(t store.TableSize) bool { return t.Name == "handoff_events" && t.Rows > 1 && t.Bytes > 0 })
		})

		stop := o.relay("--to", "discard:", "--route", "old", "--topics", "ord*", "--retention", "1s")
		testenv.Eventually(t, "the relay to tidy up", func() bool {
			report := o.examine()
			return findingWith(report, "1 event is dead because no route took") >= 0 && len(report.Storage.Holds) == 0
		})
		stop()
		o.finds(transport.Note, "old: no relay runs the route, and retention will keep")
		o.sql(`INSERT INTO handoff_routes (name, kind, topics, destination, epoch, mark, mark_id, low, owner, lease_until, replay)
			VALUES ('again', 'replay', '*', 'discard:', 'e', 0, '', 0, 'relay', 9e18, '{"parent": "old"}')`)
		o.finds(transport.Warning, "again: the replay has not ended, and retention keeps every event of the last 10d")
		o.sql(`UPDATE handoff_routes SET kind = 'log', replay = NULL WHERE name = 'again'`)
		o.finds(transport.Warning, "again: the route is behind")
		o.sql(`DELETE FROM handoff_events`)
		o.finds(transport.Warning, "old: the log moved back")
	})
}

func TestDoctorChecksDestinations(t *testing.T) {
	o, h := operator{t, testenv.Open(t, testenv.SQLite(t))}, newHook(t)
	o.do("", "migrate")
	redis := testenv.OwnRedis(t, "requirepass hunter2", "appendfsync always")
	o.addRoute("cache", "a,b", redis.URL)
	o.addRoute("hook", "*", h.URL+"/***")
	o.addRoute("inside", "*", "func:")
	o.finds(transport.Unchecked, "cache: the stored address has no login")
	o.finds(transport.Unchecked, "hook: the stored address answers")
	o.finds(transport.Unchecked, "inside: the destination is part of the program")

	cache := func(password, topics string) []string {
		return []string{"--route", "cache", "--topics", topics, "--to", testenv.WithUser(redis.URL, ":"+password)}
	}
	for _, f := range o.examine(cache("hunter2", "b, a")...).Findings {
		if f.Route == "cache" && f.Check != "retention" {
			t.Errorf("a healthy destination has %+v", f)
		}
	}
	o.finds(transport.Error, "cache: cannot connect", cache("hunter22", "a,b")...)
	o.finds(transport.Error, `takes the topics "a,b", not "c"`, cache("hunter2", "c")...)
	o.finds(transport.Error, "not discard:", "--route", "hook", "--to", "discard:")
	// The topic comes from the log.
	o.insert("1", "in valid", "k", "hunter2")
	o.finds(transport.Error, `cannot send to "in valid"`, "--route", "new", "--to", testenv.NATS(t))

	h.Close()
	o.finds(transport.Warning, "hook: at the stored address")
	o.finds(transport.Error, "cannot connect", "--route", "hook", "--to", h.URL+"/hunter2")
	h.expect(t, "")
	o.refused("--route once for each", "doctor", "--to", "discard:", "--to", "discard:")
}
