package relay_test

import (
	"sync"
	"testing"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/position"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testenv"
)

func onMySQL(t *testing.T, options string) *rig {
	t.Parallel()
	return newRig(t, testenv.Open(t, testenv.MySQL(t)+options))
}

// The driver's own default is to prepare each statement.
const notInterpolated = "?interpolateParams=false"

func TestManySingleRowWritersLoseNothingToNumbering(t *testing.T) {
	r := onMySQL(t, notInterpolated)
	var sink receiver
	r.start(sink.route())
	const writers, each = 32, 60
	var all sync.WaitGroup
	for writer := range writers {
		all.Go(func() {
			for range each {
				if err := r.try(`INSERT INTO handoff_events (topic, event_key) VALUES ('t', $1)`, int64(writer)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
	r.expectOnceInOrder(&sink, writers*each)
	if n := r.number(`SELECT count(*) FROM handoff_events a JOIN handoff_events b
		ON a.event_key = b.event_key AND a.row_id < b.row_id AND a.seq > b.seq`); n > 0 {
		t.Fatalf("%d pairs are numbered out of order", n)
	}
}

func TestNumberingPassesOverWhatAnOldSnapshotKeepsInTheIndex(t *testing.T) {
	r := onMySQL(t, "")
	snapshot, late := r.begin(), r.begin()
	r.must(snapshot.Run(t.Context(), db.Statement{SQL: `SELECT count(*) FROM handoff_events`}))
	r.enqueueIn(late, ev("a1"))
	var sink receiver
	r.start(sink.route())
	r.fill(5000, `'t'`, `concat('k', i % 50)`)
	r.expectOnceInOrder(&sink, 5000)

	var (
		mark  int64
		holes []byte
	)
	r.must(r.Pool.Run(t.Context(), db.Statement{
		SQL: `SELECT row_mark, row_holes FROM handoff_log`, Row: func(row db.Row) error { return row.Scan(&mark, &holes) },
	}))
	if unseen, err := position.Decode(holes, mark); err != nil || mark != 5001 || len(unseen) != 1 || unseen[0] != (position.Range{First: 1, Last: 1}) {
		t.Fatalf("each poll looks at %v and above %d: %v", unseen, mark, err)
	}
	r.must(late.Commit(t.Context()))
	r.expectOnceInOrder(&sink, 5001)
}

// rowsReadBy returns how many rows MySQL's storage engine gave out for the job.
func (r *rig) rowsReadBy(job func() error) int64 {
	r.RawSQL.SetMaxOpenConns(1) // The counters are the connection's.
	count := func() (sum int64) {
		r.must(r.Pool.Run(r.Context(), db.Statement{SQL: `SHOW SESSION STATUS LIKE 'Handler_read%'`, Row: func(row db.Row) error {
			var n int64
			err := row.Scan(new(string), &n)
			sum += n
			return err
		}}))
		return sum
	}
	before := count()
	r.must(job())
	return count() - before
}

func TestTheFirstRowsWithoutANumberAreFoundWithoutReadingTheRest(t *testing.T) {
	const backlog = 40_000
	r := onMySQL(t, "")
	r.fill(backlog, `'t'`, `'k'`)
	for _, job := range []struct {
		name string
		run  func() error
	}{
		{"search", func() error {
			_, err := r.store.SearchLog(t.Context(), store.Query{Keys: []string{"k"}, Limit: 5})
			return err
		}},
		{"ages", func() error { _, err := r.store.Ages(t.Context(), nil); return err }},
		{"numbering", func() error { _, _, err := r.store.Number(t.Context()); return err }},
	} {
		if read := r.rowsReadBy(job.run); read == 0 || read > backlog/2 {
			t.Errorf("%s read %d rows of %d", job.name, read, backlog)
		}
	}
}

func TestDeliveryTimeFromPlainSQLIsInTheSessionsZone(t *testing.T) {
	r := onMySQL(t, "?time_zone=%27%2B09%3A00%27")
	r.exec(`INSERT INTO handoff_events (event_id, topic, deliver_at) VALUES ('due', 't', now() - INTERVAL 1 MINUTE), ('later', 't', now() + INTERVAL 1 HOUR)`)
	var sink receiver
	r.start(sink.route())
	r.until("the later one to be parked", func() bool { return r.parked("default").Delayed == 1 })
	r.expect(&sink, "due")
}

func TestRelayLeavesNoSettingOnTheApplicationsConnections(t *testing.T) {
	r := onMySQL(t, "?wait_timeout=1234")
	r.RawSQL.SetMaxOpenConns(1)
	var sink receiver
	r.enqueue(ev("a1"))
	stop := r.start(sink.route())
	r.drained("default")
	stop()
	if got := r.number(`SELECT @@session.wait_timeout`); got != 1234 {
		t.Fatalf("wait_timeout is %d", got)
	}
}
