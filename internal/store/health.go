package store

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/handoff/handoff/db"
)

// A healthDialect is the SQL that looks at a database itself. None of it changes anything or scans the log.
// A query is empty where the database has nothing to show.
type healthDialect struct {
	// objects lists the names of the tables and usable indexes.
	objects string
	// account is the connected account, as GRANT takes it.
	account string
	// denied returns those of the needs that the account lacks.
	denied func(ctx context.Context, s *Store, needs []Grant) ([]Grant, error)
	// risks yields severity, problem and remedy of each setting that can lose committed events.
	risks string
	// transactions yields the fields of each [Transaction] in their order, the oldest first.
	transactions string
	// sizes returns the sizes of the tables.
	sizes func(ctx context.Context, s *Store) (Sizes, error)
	// idleSlots yields the fields of each [Slot].
	idleSlots string
	// arrival is an indexed column that orders the log, including rows without a number.
	arrival string
}

func (s *Store) health() *healthDialect {
	switch s.name {
	case db.Postgres:
		return &postgresHealth
	case db.MySQL:
		return &mysqlHealth
	default:
		return &sqliteHealth
	}
}

// An Object is a table or an index of the schema.
type Object struct {
	Name, Table string
	// Create is the statement that makes an index. It is empty for a table.
	Create  string
	columns []string
}

var (
	tablePattern  = regexp.MustCompile(`(?m)^CREATE TABLE (?:IF NOT EXISTS )?(\w+)`)
	columnPattern = regexp.MustCompile(`(?m)(?:^    |^CREATE TABLE .*\()([a-z_]+) `)
	indexPattern  = regexp.MustCompile(`(?m)^CREATE INDEX (\w+) ON (\w+) [^;]*`)
	inlinePattern = regexp.MustCompile(`(?m)^    INDEX (\w+) (\(.*\))`)
)

// schemaObjects reads the tables and indexes out of the migrations, so that there is no second list of them.
func (s *Store) schemaObjects() (tables, indexes []Object) {
	script, _ := MigrationSQL(s.name, 0) // The dialect and the version exist.
	for statement := range strings.SplitSeq(script, ";\n") {
		if m := indexPattern.FindStringSubmatch(statement); m != nil {
			indexes = append(indexes, Object{Name: m[1], Table: m[2], Create: strings.Join(strings.Fields(m[0]), " ")})
		}
		m := tablePattern.FindStringSubmatch(statement)
		if m == nil {
			continue
		}
		table := Object{Name: m[1], Table: m[1]}
		for _, column := range columnPattern.FindAllStringSubmatch(statement, -1) {
			table.columns = append(table.columns, column[1])
		}
		tables = append(tables, table)
		for _, index := range inlinePattern.FindAllStringSubmatch(statement, -1) {
			indexes = append(indexes, Object{Name: index[1], Table: table.Name, Create: "CREATE INDEX " + index[1] + " ON " + table.Name + " " + index[2]})
		}
	}
	return tables, indexes
}

// names returns what a query of one column yields.
func (s *Store) names(ctx context.Context, query string) (map[string]bool, error) {
	var name string
	present := map[string]bool{}
	return present, s.pool.Run(ctx, eachRow(db.Statement{SQL: query}, func() { present[name] = true }, &name))
}

// MissingObjects returns the tables that do not exist, and the indexes that the others lack.
// MySQL does not show a table to an account that has no privilege on it.
func (s *Store) MissingObjects(ctx context.Context) ([]Object, error) {
	present, err := s.names(ctx, s.health().objects)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Concat(s.schemaObjects()), func(o Object) bool {
		return present[o.Name] || o.Name != o.Table && !present[o.Table]
	}), nil
}

// A Grant is one privilege on a table or sequence.
type Grant struct {
	Privilege, On string
	column        string // any of the table's
}

// MissingGrants returns the connected account, and the privileges that it lacks to run a relay or, for a writer, to enqueue.
func (s *Store) MissingGrants(ctx context.Context, writer bool) (account string, missing []Grant, err error) {
	h := s.health()
	if h.denied == nil {
		return "", nil, nil
	}
	var needs []Grant
	tables, _ := s.schemaObjects()
	for _, table := range tables {
		for _, privilege := range []string{"SELECT", "INSERT", "UPDATE", "DELETE"} {
			needs = append(needs, Grant{privilege, table.Name, table.columns[0]})
		}
	}
	if s.LateRows() {
		needs = append(needs, Grant{Privilege: "SELECT", On: "handoff_events_seq"}, Grant{Privilege: "UPDATE", On: "handoff_events_seq"})
	}
	needs = slices.DeleteFunc(needs, func(g Grant) bool {
		if writer {
			return g.On != "handoff_claims" && (g.On != "handoff_events" || g.Privilege != "INSERT")
		}
		return g.On == "handoff_schema" && g.Privilege != "SELECT"
	})
	if err := s.pool.Run(ctx, scanning(db.Statement{SQL: h.account}, &account)); err != nil {
		return "", nil, err
	}
	missing, err = h.denied(ctx, s, needs)
	return account, missing, err
}

// A Risk is a setting under which a crash or failover can lose committed events.
type Risk struct{ Severity, Problem, Remedy string }

// Risks returns those that this connection can see.
func (s *Store) Risks(ctx context.Context) (risks []Risk, err error) {
	var r Risk
	err = s.pool.Run(ctx, eachRow(db.Statement{SQL: s.health().risks}, func() { risks = append(risks, r) }, &r.Severity, &r.Problem, &r.Remedy))
	return risks, err
}

// A Transaction is an open transaction of another session. Its queries are never read, since they may hold secrets.
type Transaction struct {
	// PID is the server's number for the session. It is 0 for a prepared transaction that has none.
	PID         int64  `json:"pid"`
	User        string `json:"user"`
	Application string `json:"application"`
	Client      string `json:"client"`
	State       string `json:"state"`
	// GID names a prepared transaction.
	GID        string  `json:"gid,omitempty"`
	AgeSeconds float64 `json:"age_seconds"`
	// Hidden says that the account may not see the age, the state and the client.
	Hidden bool `json:"hidden"`
	// Enqueued says that it has enqueued an event. MySQL shows only Wrote: that it has changed some row.
	Enqueued bool `json:"enqueued"`
	Wrote    bool `json:"wrote"`
	// Snapshot says that the database keeps deleted rows for it.
	Snapshot bool `json:"snapshot"`
	// End is the statement that rolls it back.
	End string `json:"end"`
}

// Transactions returns the 100 oldest open transactions. SQLite shows none.
func (s *Store) Transactions(ctx context.Context) ([]Transaction, error) {
	var (
		open = []Transaction{}
		t    Transaction
		age  int64
	)
	if s.health().transactions == "" {
		return open, nil
	}
	err := s.pool.Run(ctx, eachRow(db.Statement{SQL: s.health().transactions + ` LIMIT 100`},
		func() {
			t.AgeSeconds = float64(max(age, 0)) / 1e6
			open = append(open, t)
		}, &t.PID, &t.User, &t.Application, &t.Client, &t.State, &t.GID, &age, &t.Hidden, &t.Enqueued, &t.Wrote, &t.Snapshot, &t.End))
	return open, err
}
