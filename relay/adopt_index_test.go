package relay_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testenv"
)

// indexed creates the indexes that are advised, of which there must be n, and looks the table up again.
func (r *rig) indexed(table store.Table, n int) *store.Adoption {
	r.Helper()
	missing := r.adoption(table).MissingIndexes()
	owner := testenv.AsOwner(r.T, r.Database)
	for _, index := range missing {
		r.must(owner.Pool.Run(r.Context(), db.Statement{SQL: index}))
	}
	a := r.adoption(table)
	if len(missing) != n || len(a.MissingIndexes()) > 0 {
		r.Fatalf("%s: advised are %q, want %d; and then %q", table.Name, missing, n, a.MissingIndexes())
	}
	return a
}

func TestAdoptAdvisesAnIndexUnlessOneGivesThePendingRowsInOrder(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		for i, c := range []struct {
			index   string
			pending []string
			missing string // on PostgreSQL, MySQL and SQLite
		}{
			{`created_at`, []string{"NEW"}, "111"},
			{`status`, []string{"NEW"}, "111"},
			{`status, created_at`, []string{"NEW"}, "000"},
			{`status, created_at`, []string{"NEW", "RETRY"}, "100"},
		} {
			name := fmt.Sprint("t", i)
			r.exec(`CREATE TABLE ` + name + ` (id varchar(36) PRIMARY KEY, payload text, status varchar(9), created_at timestamp NULL)`)
			r.must(testenv.AsOwner(r.T, r.Database).Pool.Run(r.Context(), db.Statement{SQL: `CREATE INDEX own_` + name + ` ON ` + name + ` (` + c.index + `)`}))
			missing := r.pick(c.missing[:1], c.missing[1:2], c.missing[2:])
			r.indexed(store.Table{Name: name, Order: "created_at", Pending: c.pending, Done: "SENT"}, int(missing[0]-'0'))
		}
	})
}

// manyRows inserts 22,500 rows whose status is RETRY for every third id, and otherwise NEW.
const manyRows = `INSERT INTO outbox (id, aggregate_id, status, created_at)
	WITH RECURSIVE d(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM d WHERE i < 149)
	SELECT a.i * 150 + b.i, 'k', CASE WHEN b.i % 3 = 0 THEN 'RETRY' ELSE 'NEW' END, '2020-01-01' FROM d a, d b`

var severalStatuses = store.Table{Name: "outbox", Order: "id", Pending: []string{"NEW", "RETRY"}, Done: "SENT"}

func TestSeveralPendingValuesKeepOneOrderWithoutReadingTheBacklog(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		r.exec(`CREATE TABLE outbox (id bigint PRIMARY KEY, aggregate_id varchar(9), payload text, status varchar(9), created_at timestamp NULL)`)
		r.exec(manyRows)
		a := r.indexed(severalStatuses, 1)
		step := func() error { _, err := a.Move(r.Context()); return err }
		if r.Dialect != db.MySQL {
			r.must(step())
		} else if read := r.rowsReadBy(step); read > 10_000 {
			r.Errorf("one step read %d rows", read)
		}
		events, err := r.store.Events(r.Context(), r.Pool, "*")
		if r.must(err); len(events) < 256 {
			r.Fatalf("%d rows were moved", len(events))
		}
		for i, e := range events {
			if e.ID != fmt.Sprint(i) {
				r.Fatalf("event %d is row %s", i, e.ID)
			}
		}
	})
}

func TestOpenInsertDelaysNoOtherRowOfATableWhoseKeyHasTwoColumns(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		if r.Dialect == db.SQLite {
			return // It has one writer.
		}
		r.exec(`CREATE TABLE outbox (id bigint NOT NULL, aggregate_id varchar(9), payload text, status varchar(9),
			created_at timestamp NOT NULL, PRIMARY KEY (created_at, id))`)
		r.exec(manyRows + ` WHERE a.i * 150 + b.i < 1100`) // So few that a scan looks cheap.
		r.exec(`UPDATE outbox SET status = 'NEW'`)
		a := r.indexed(store.Table{Name: "outbox", Pending: []string{"NEW"}, Done: "SENT"}, 2)
		r.must(r.begin().Run(r.Context(), db.Statement{SQL: `INSERT INTO outbox VALUES (1100, 'other', '', 'NEW', '2020-01-01')`}))
		ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
		defer cancel()
		for more := true; more; {
			move, err := a.Move(ctx)
			r.must(err)
			more = move.More
		}
		if n := r.number(`SELECT count(*) FROM handoff_events`); n != 1100 {
			r.Errorf("%d rows were moved, want 1100", n)
		}
	})
}

func TestAdviceOnPostgresKnowsPartitionsAndTheConditionsOfIndexes(t *testing.T) {
	r := onPostgres(t)
	r.exec(`CREATE TABLE outbox (id uuid NOT NULL, payload text, sent_at timestamptz, created_at timestamptz) PARTITION BY RANGE (created_at)`)
	r.exec(`CREATE INDEX ON outbox (created_at) WHERE sent_at IS NOT NULL`)
	r.indexed(store.Table{Name: "outbox"}, 2)
}

func TestAdoptOnPostgresReadsOneStepsRowsThoughItsStatisticsAreOld(t *testing.T) {
	const backlog = 20_000
	r := onPostgres(t)
	r.exec(`CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregate_id text, payload text, sent_at timestamptz,
		created_at timestamptz DEFAULT clock_timestamp()) WITH (autovacuum_enabled = off)`)
	a := r.indexed(store.Table{Name: "outbox"}, 1)
	r.exec(`INSERT INTO outbox (sent_at) SELECT now() FROM generate_series(1, 5000)`)
	r.exec(`ANALYZE outbox`)
	r.exec(fmt.Sprintf(`INSERT INTO outbox (aggregate_id) SELECT 'k' FROM generate_series(1, %d)`, backlog))
	// The counter is the transaction's, so a trigger notes it.
	r.exec(`CREATE TABLE seen (n bigint)`)
	r.exec(`CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
		'BEGIN INSERT INTO seen VALUES (pg_stat_get_xact_tuples_returned(''outbox_pending''::regclass)); RETURN NULL; END'`)
	r.exec(`CREATE TRIGGER note AFTER UPDATE ON outbox EXECUTE FUNCTION note()`)
	r.wantMove(a, 256)
	if read := r.number(`SELECT max(n) FROM seen`); read < 256 || read > backlog/2 {
		t.Errorf("one step read %d pending rows", read)
	}
}

func TestAdoptBoundsAStepByThePayloadsRealSize(t *testing.T) {
	r := onPostgres(t)
	const half = `repeat('x', 512 * 1024)`
	for kind, value := range map[string]string{"text": half, "jsonb": `to_jsonb(` + half + `)`, "oid": `lo_from_bytea(0, ` + half + `::bytea)`} {
		r.exec(`CREATE TABLE t_` + kind + ` (id serial PRIMARY KEY, payload ` + kind + `, sent boolean DEFAULT FALSE)`)
		r.exec(`INSERT INTO t_` + kind + ` (payload) SELECT ` + value + ` FROM generate_series(1, 40)`)
		a := r.adoption(store.Table{Name: "t_" + kind})
		r.wantMove(a, 32)
		r.wantMove(a, 8)
	}
}
