package main

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/testenv"
)

const debeziumTable = `CREATE TABLE outbox (id varchar(36) PRIMARY KEY, aggregatetype varchar(255), aggregateid varchar(255), type varchar(255), payload json)`

func TestOperatorAdoptsATable(t *testing.T) {
	t.Parallel()
	testenv.EachDialect(t, func(t *testing.T, d testenv.Database) {
		o := operator{t, testenv.AsOwner(t, d)}
		o.do("", "migrate")
		o.sql(`CREATE TABLE mail (id varchar(9) PRIMARY KEY, aggregate_id int, body text, state varchar(9), created_at timestamp NULL)`)
		o.sql(`INSERT INTO mail VALUES ('a', 1, 'x', 'SENT', NULL), ('b', 1, 'x', 'NEW', NULL), ('c', 1, 'x', 'FAILED', NULL)`)
		adopt := func(want string, more ...string) string {
			o.Helper()
			return o.do(want, append(strings.Fields("adopt mail --payload body --marker state --pending NEW,RETRY --done SENT"), more...)...)
		}
		adopt("missing; run CREATE INDEX", "--dry-run")
		adopt("1 row whose status is neither", "--dry-run")
		if d.Dialect == db.SQLite {
			adopt(`"ordered": true`, "--dry-run", "--json")
		} else {
			adopt("by created_at, which is wrong where times tie", "--dry-run")
		}
		o.sql(adopt("CREATE INDEX", "--print"))
		adopt(`"missing_indexes": []`, "--dry-run", "--json")
		adopt("Moved 1 row of")
		adopt("Moved 0 rows of")

		h, file := newHook(t), filepath.Join(t.TempDir(), "handoff.yaml")
		testenv.Require(t, os.WriteFile(file, []byte("routes: [{to: '"+h.URL+"'}]\n"+
			"adopt:\n  - {table: mail, payload: body, marker: state, pending: [NEW, RETRY], done: SENT}\n"), 0o600))
		stop := o.relay("--config", file)
		o.sql(`INSERT INTO mail VALUES ('d', 1, 'x', 'RETRY', NULL)`)
		h.expect(t, "b d")
		testenv.Eventually(t, "the table in the status", func() bool { return strings.Contains(o.do("", "status"), "mail: 0 rows pending") })
		stop()
		o.do("out of the status", "adopt", "mail", "--remove")
		o.do(`"tables": []`, "status", "--json")
	})
}

func TestDebeziumConsumersSeeTheSameTopicKeyAndHeader(t *testing.T) {
	t.Parallel()
	o, broker, aggregate := operator{t, testenv.Open(t, testenv.SQLite(t))}, testenv.Kafka(t), testenv.Name()
	testenv.Require(t, testenv.CreateKafkaTopic(t.Context(), broker, "outbox.event."+aggregate, 1))
	o.do("", "migrate")
	o.sql(debeziumTable)
	o.do("would be installed", "adopt", "--dry-run")
	o.sql(o.do("CREATE TRIGGER", "adopt", "--print"))
	o.do("has its trigger already", "adopt")
	o.sql(`INSERT INTO outbox VALUES ('e1', '` + aggregate + `', '7', 'Created', '{"a": 1}')`)
	o.relay("--to", broker, "--preset", "debezium", "--adopt", "outbox")
	client, err := kgo.NewClient(kgo.SeedBrokers(testenv.KafkaBrokers(broker)...), kgo.ConsumeTopics("outbox.event."+aggregate))
	testenv.Require(t, err)
	defer client.Close()
	var records []*kgo.Record
	testenv.Eventually(t, "the record", func() bool {
		records = client.PollFetches(nil).Records() //nolint:staticcheck // A nil context polls without waiting.
		return len(records) > 0
	})
	got := string(records[0].Key) + " " + string(records[0].Value)
	for _, header := range records[0].Headers {
		if header.Key == "id" {
			got += " " + string(header.Value)
		}
	}
	if got != `7 {"a": 1} e1` {
		t.Errorf("key, value and id are %s", got)
	}
	o.refused("preset is for brokers", "relay", "--to", "discard:", "--preset", "debezium")
}

func TestMissingPrivilegeComesWithItsGrant(t *testing.T) {
	t.Parallel()
	t.Run("postgres", func(t *testing.T) {
		o, role := operator{t, testenv.Open(t, testenv.Postgres(t))}, testenv.Name()
		o.do("", "migrate")
		o.sql(`CREATE ROLE ` + role + ` LOGIN PASSWORD 'x'`)
		o.sql(`GRANT ALL ON ALL TABLES IN SCHEMA public TO ` + role)
		o.sql(debeziumTable)
		u, err := url.Parse(o.URL)
		testenv.Require(t, err)
		u.User = url.UserPassword(role, "x")
		// Doing as each error says is enough.
		for tries := 0; ; tries++ {
			_, log, code := o.try("adopt", "--db", u.String())
			if code == 0 && tries > 0 {
				break
			}
			_, grant, found := strings.Cut(log, "administrator run: ")
			if !found || tries == 3 {
				t.Fatalf("adopt printed %q", log)
			}
			o.sql(grant)
		}
		// The application needs nothing on the log.
		app := testenv.Name()
		o.sql(`CREATE ROLE ` + app)
		o.sql(`GRANT INSERT ON outbox TO ` + app)
		o.sql(`DO $$ BEGIN SET LOCAL ROLE ` + app + `; INSERT INTO outbox VALUES ('e1', 'Order', '7', 'Created', '{}'); END $$`)
		h := newHook(t)
		o.relay("--to", h.URL)
		h.expect(t, "e1")
		operator{t, testenv.Database{URL: u.String()}}.do("Removed the trigger", "adopt", "--remove")
	})
	t.Run("mysql", func(t *testing.T) {
		o := operator{t, testenv.Open(t, testenv.MySQL(t))}
		if !strings.HasPrefix(o.URL, "mysql://app@") {
			t.Skip("the account's privileges are not known")
		}
		o.do("", "migrate")
		o.sql(debeziumTable)
		o.refused("`outbox` TO 'app'@'%'", "adopt", "--db", o.URL)
		o.do("has no trigger", "adopt", "--remove")
	})
}
