package relay_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/relay"
)

func (r *rig) pick(postgres, mysql, sqlite string) string {
	return map[db.Dialect]string{db.Postgres: postgres, db.MySQL: mysql, db.SQLite: sqlite}[r.Dialect]
}

// legacyTable creates outbox_event, with a column that the database numbers.
func (r *rig) legacyTable() {
	r.exec(`CREATE TABLE outbox_event (id ` + r.pick(`bigserial`, `bigint AUTO_INCREMENT`, `integer`) + ` PRIMARY KEY,
		event_id varchar(300), aggregate_type varchar(300), aggregate_id varchar(300), event_type varchar(300),
		payload text, published_at timestamp NULL, retry_count int DEFAULT 0)`)
}

// legacyRow is the insert of a row whose id and payload are name, and whose key is name's first letter.
func legacyRow(name string) string {
	return fmt.Sprintf(`INSERT INTO outbox_event (event_id, aggregate_type, aggregate_id, payload) VALUES ('%s', 'orders', '%.1[1]s', '%[1]s')`, name)
}

func (r *rig) adopting(s *receiver, tables ...relay.Table) (stop func()) {
	return r.startWith(r.Pool, relay.Config{Routes: []relay.Route{s.route()}, Adopt: tables, MaxPayload: 1000})
}

func (r *rig) adoption(table store.Table) *store.Adoption {
	r.Helper()
	a, err := r.store.Adopt(r.Context(), table)
	r.must(err)
	return a
}

func (r *rig) wantMove(a *store.Adoption, moved int64) {
	r.Helper()
	move, err := a.Move(r.Context())
	if r.must(err); move.Moved != moved {
		r.Fatalf("the step is %+v, want %d moved", move, moved)
	}
}

func TestAdoptSendsOnlyPendingRowsWithTheirIds(t *testing.T) {
	onEachDriver(t, func(r *rig) {
		const id = "0192f3a4-5b6c-4d7e-8f90-a1b2c3d4e5f"
		r.exec(`CREATE TABLE outbox_event (event_id ` + r.pick(`uuid`, `binary(16)`, `blob`) + ` PRIMARY KEY, aggregate_type varchar(50),
			aggregate_id bigint, event_type varchar(50), payload ` + r.pick(`jsonb`, `json`, `json`) + `, published_at ` +
			r.pick(`timestamp`, `datetime(6)`, `text`) + `, retry_count int, created_at ` + r.pick(`timestamp)`, `datetime(6)) CHARSET utf8mb4`, `text)`))
		for i, published := range []string{`NULL`, `'2020-01-01 00:00:00'`, `NULL`} {
			uuid := id + strconv.Itoa(9-i)
			raw := `x'` + strings.ReplaceAll(uuid, "-", "") + `'`
			r.exec(fmt.Sprintf(`INSERT INTO outbox_event VALUES (%s, 'Order', 9007199254740993, '주문', '{"n": "한"}', %s, 0, '2999-01-01 00:00:0%d')`,
				r.pick(`'`+uuid+`'`, raw, raw), published, i))
		}
		s := &receiver{}
		r.adopting(s, relay.Table{Name: "OUTBOX_event"})
		r.expect(s, id+"9 "+id+"7")
		e := s.events()[0]
		if got := fmt.Sprint(e.Topic, "|", e.Key, "|", e.Type, "|", string(e.Payload)); got != `Order|9007199254740993|주문|{"n": "한"}` || e.Time.Year() == 2999 {
			r.Errorf("the event is %s at %v", got, e.Time)
		}
		if n := r.number(`SELECT count(*) FROM outbox_event WHERE published_at > '2021-01-01'`); n != 2 {
			r.Errorf("%d rows were marked, want 2", n)
		}
	})
}

func TestAdoptUnderstandsEachKindOfMarker(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		if r.Dialect == db.Postgres {
			r.exec(`CREATE TYPE state AS ENUM ('READY', 'PUBLISHED', 'FAILED')`)
		}
		odd := r.pick(`"it's; ""odd"""`, "`it's; \"odd\"`", `"it's; ""odd"""`)
		for i, c := range []struct {
			column, pending, other string
			table                  store.Table
		}{
			{`status varchar(20)`, `'READY'`, `'PUBLISHED'`, store.Table{}},
			{`status ` + r.pick(`state`, `enum('READY', 'PUBLISHED', 'FAILED')`, `text`), `'READY'`, `'FAILED'`, store.Table{}},
			{`status smallint`, `2`, `1`, store.Table{Pending: []string{"0", "2"}, Done: "1"}},
			{`published ` + r.pick(`boolean`, `bit(1)`, `boolean`), `FALSE`, `TRUE`, store.Table{}},
			{`sent_at bigint`, `NULL`, `5`, store.Table{}},
			{odd + ` varchar(20)`, `'o''pen'`, `'done'`, store.Table{Marker: `it's; "odd"`, Pending: []string{"o'pen"}, Done: "'; --"}},
		} {
			c.table.Name = fmt.Sprint("t", i)
			r.exec(`CREATE TABLE ` + c.table.Name + ` (id bigint PRIMARY KEY, type varchar(20), payload text, ` + c.column + `)`)
			r.exec(`INSERT INTO ` + c.table.Name + ` VALUES (9007199254740992, 'old', 'x', ` + c.other + `), (9007199254740993, 'new', 'y', ` + c.pending + `)`)
			a := r.indexed(c.table, 1)
			r.must(a.CheckValues(r.Context()))
			r.wantMove(a, 1)
			r.wantMove(a, 0)
		}
		if n := r.number(`SELECT count(*) FROM handoff_events WHERE event_id = '9007199254740993' AND topic = 'new' AND event_key IS NULL`); n != 6 {
			r.Errorf("%d events are right, want 6", n)
		}
	})
}

func TestAdoptKeepsATimeThatHasAZone(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		if r.Dialect == db.SQLite {
			return // It has no such type.
		}
		r.exec(`CREATE TABLE outbox (id ` + r.pick(`bytea`, `binary(255)`, ``) + ` NOT NULL, payload ` + r.pick(`oid`, `blob`, ``) +
			`, sent boolean, created_at ` + r.pick(`timestamptz`, `timestamp(6)`, ``) + `)`)
		r.exec(`INSERT INTO outbox VALUES ` + r.pick(
			`('\x000102030405060708090a0b0c0d0e00', lo_from_bytea(0, '\xff00'), FALSE, to_timestamp(1600000000.5)), ('\x01', 1, FALSE, now())`,
			`(x'000102030405060708090a0b0c0d0e00', x'ff00', FALSE, from_unixtime(1600000000.5))`, ``))
		s := &receiver{}
		r.adopting(s, relay.Table{Name: "outbox"})
		r.expect(s, "00010203-0405-0607-0809-0a0b0c0d0e00")
		if e := s.events()[0]; !e.Time.Equal(time.UnixMilli(1600000000500)) || string(e.Payload) != "\xff\x00" || e.Topic != "outbox" {
			r.Errorf("the event is %+v", e)
		}
		if r.Dialect == db.Postgres {
			r.until("the row without its large object to be dead", func() bool { return len(r.dead("default")) == 1 })
		}
	})
}

func TestAdoptingRelaysNeitherDoubleNorReorder(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		r.legacyTable()
		const backlog, keys, each = 2500, 4, 40
		r.exec(`INSERT INTO outbox_event (event_id, aggregate_type, aggregate_id, payload)
			WITH RECURSIVE d(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM d WHERE i < 49), n(i) AS (SELECT a.i * 50 + b.i FROM d a, d b)
			SELECT concat('old', i), 'orders', concat(i % 50), concat(i) FROM n ORDER BY i`)
		r.exec(`UPDATE outbox_event SET retry_count = 1 WHERE id % 3 = 0`) // PostgreSQL stores these elsewhere now.
		s := &receiver{}
		for range 3 {
			r.adopting(s, relay.Table{Name: "outbox_event"})
		}
		var writers sync.WaitGroup
		for key := range keys {
			writers.Go(func() {
				for i := range each {
					if err := r.try(fmt.Sprintf(`INSERT INTO outbox_event (event_id, aggregate_type, aggregate_id, payload)
						VALUES ('new%d-%d', 'orders', '%[1]d', '%[3]d')`, key, i, backlog+i)); err != nil {
						r.Error(err)
					}
				}
			})
		}
		writers.Wait()
		r.expectOnceInOrder(s, backlog+keys*each)
		last := map[string]int{}
		for _, e := range s.events() {
			n, _ := strconv.Atoi(string(e.Payload))
			if n+1 <= last[e.Key] {
				r.Fatalf("row %d of key %s came after row %d", n, e.Key, last[e.Key]-1)
			}
			last[e.Key] = n + 1
		}
	})
}

func TestOpenTransactionDelaysOnlyItsOwnAdoptedRows(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		if r.Dialect == db.SQLite {
			return // It has one writer.
		}
		r.legacyTable()
		inserting, locking := r.begin(), r.begin()
		r.must(inserting.Run(r.Context(), db.Statement{SQL: legacyRow("c1")}))
		r.exec(legacyRow("a1"))
		r.must(locking.Run(r.Context(), db.Statement{SQL: `UPDATE outbox_event SET retry_count = 1 WHERE id = 2`}))
		// More rows of the held key than one step looks at.
		r.exec(`INSERT INTO outbox_event (event_id, aggregate_type, aggregate_id)
			WITH RECURSIVE d(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM d WHERE i < 71) SELECT 'a2', 'orders', 'a' FROM d a, d b`)
		r.exec(legacyRow("b1"))
		a := r.adoption(store.Table{})
		r.wantMove(a, 1)
		r.wantMove(a, 0)
		r.must(inserting.Commit(r.Context()))
		r.wantMove(a, 1)
		locking.Rollback()
		_, err := a.Move(r.Context())
		r.must(err)
		events, err := r.store.Events(r.Context(), r.Pool, "*")
		if r.must(err); events[0].ID+events[1].ID+events[2].ID+events[3].ID != "b1c1a1a2" {
			r.Errorf("the log starts with %v", events[:4])
		}
	})
}

func TestRowThatCannotBeAnEventIsDeadAndStopsNoOther(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		r.legacyTable()
		r.exec(`INSERT INTO outbox_event (event_id, aggregate_type, aggregate_id, payload) VALUES
			('long', 'orders', '` + strings.Repeat("k", 300) + `', 'x'), ('topicless', NULL, 'k', 'x'),
			('large', 'orders', 'l', '` + strings.Repeat("x", 1001) + `'), (NULL, 'orders', 'n', NULL)`)
		r.exec(legacyRow("z1"))
		plan, err := admin.PlanAdoption(r.Context(), r.adoption(store.Table{}), 1000)
		if r.must(err); fmt.Sprint(plan.Topics) != "[{orders 4 2} { 1 1}]" {
			r.Errorf("the plan has %v", plan.Topics)
		}
		s := &receiver{}
		r.adopting(s, relay.Table{Name: "outbox_event"})
		r.expect(s, "4 z1")
		r.until("three dead events", func() bool { return len(r.dead("default")) == 3 })
	})
}

func TestFailedMarkLeavesTheLogAloneAndShowsInStatus(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		r.exec(`CREATE TABLE gate (status varchar(20) PRIMARY KEY)`)
		r.exec(`INSERT INTO gate VALUES ('READY')`)
		r.must(testenv.AsOwner(r, r.Database).Pool.Run(r.Context(), db.Statement{SQL: `CREATE TABLE outbox_events (id int PRIMARY KEY,
			type varchar(20), payload text, status varchar(20), FOREIGN KEY (status) REFERENCES gate (status))`}))
		r.exec(`INSERT INTO outbox_events VALUES (1, 'orders', 'x', 'READY')`)
		if r.Dialect == db.SQLite {
			r.exec(`CREATE TRIGGER quiet BEFORE UPDATE ON outbox_events WHEN new.status NOT IN (SELECT status FROM gate) BEGIN SELECT raise(IGNORE); END`)
		}
		s := &receiver{}
		r.adopting(s, relay.Table{Name: "outbox_events"})
		stuck := func(want bool, pending int64) func() bool {
			return func() bool {
				status, err := admin.ReadStatus(r.Context(), r.store)
				r.must(err)
				return len(status.Routes) == 1 && len(status.Tables) == 1 && (status.Tables[0].Stuck != "") == want && status.Tables[0].Pending == pending
			}
		}
		r.until("the trouble to show", stuck(true, 1))
		if n := r.number(`SELECT count(*) FROM handoff_events`); n != 0 {
			r.Fatalf("the log has %d events of a row that is not marked", n)
		}
		r.exec(`INSERT INTO gate VALUES ('PUBLISHED')`)
		r.expect(s, "1")
		r.until("the trouble to go", stuck(false, 0))
	})
}

func TestUnfitTableEndsTheRelayWithTheWayOut(t *testing.T) {
	onEachDialect(t, func(r *rig) {
		r.legacyTable()
		r.exec(`CREATE TABLE both_markers (id int PRIMARY KEY, payload text, status varchar(9), sent_at bigint)`)
		r.exec(`INSERT INTO both_markers VALUES (1, 'x', 'NEW', NULL)`)
		r.exec(`CREATE TABLE unmarked (id int PRIMARY KEY, payload text)`)
		for want, table := range map[string]relay.Table{
			"sees no table named":         {Name: "outbox_event; DROP TABLE outbox_event"},
			`has no column "body"`:        {Name: "outbox_event", Payload: "body"},
			"question mark":               {Name: "what?"},
			"Handoff's own":               {Name: "handoff_events"},
			"the one that your poller":    {Name: "both_markers"},
			"set pending and done":        {Name: "both_markers", Marker: "status"},
			"must differ":                 {Name: "both_markers", Marker: "status", Pending: []string{"a"}, Done: "A"},
			"or trigger if there is none": {Name: "unmarked"},
		} {
			ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
			err := relay.Run(ctx, r.Pool, relay.Config{Routes: []relay.Route{new(receiver).route()}, Adopt: []relay.Table{table}, Logger: r.logger()})
			if cancel(); !errors.Is(err, store.ErrTable) || !strings.Contains(err.Error(), want) {
				r.Errorf("%+v gives %v, want %q", table, err, want)
			}
		}
	})
}

func TestTriggerCopiesRowsThatAreDeletedInTheirTransaction(t *testing.T) {
	onEachDriver(t, func(r *rig) {
		r.exec(`CREATE TABLE outbox (id varchar(36) PRIMARY KEY, aggregatetype varchar(300), aggregateid varchar(300), type varchar(255), payload json)`)
		insert := func(id, key string) db.Statement {
			return db.Statement{SQL: `INSERT INTO outbox VALUES ('` + id + `', 'Order', '` + key + `', 'Created', '{}')`}
		}
		r.must(r.Pool.Run(r.Context(), insert("before", "a")))
		owner := store.New(testenv.AsOwner(r, r.Database).Pool)
		a, err := owner.Adopt(r.Context(), store.Table{})
		r.must(err)
		for _, want := range []bool{true, false} {
			if changed, err := a.SetTrigger(r.Context(), true); err != nil || changed != want {
				r.Fatalf("installing gives %v, %v", changed, err)
			}
		}
		undone := r.begin()
		r.must(undone.Run(r.Context(), insert("undone", "a")))
		undone.Rollback()
		r.must(r.begin().Commit(r.Context(), insert("a2", "a"), insert("long", strings.Repeat("k", 300)), insert("a1", "a"), db.Statement{SQL: `DELETE FROM outbox`}))
		if _, removed, err := owner.Disown(r.Context(), "outbox"); err != nil || !removed {
			r.Fatalf("removing gives %v, %v", removed, err)
		}
		r.must(r.Pool.Run(r.Context(), insert("after", "a")))
		s := &receiver{}
		r.adopting(s, relay.Table{Name: "outbox"})
		r.expect(s, "a2 a1")
		r.until("the missing trigger to be logged", func() bool { return strings.Contains(r.logged(), "has no trigger") })
		if n := r.number(`SELECT count(*) FROM handoff_events`); n != 3 {
			r.Errorf("the log has %d events, want 3", n)
		}
	})
}
