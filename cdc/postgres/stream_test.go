package postgres

import (
	"testing"

	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestSlotIsDroppedBeforeAnOpenTransactionMakesItHoldMuchWAL(t *testing.T) {
	d := testenv.Open(t, testenv.OwnPostgres(t).URL)
	_, err := store.New(d.Pool).Migrate(t.Context())
	testenv.Require(t, err)
	source, err := New(d.URL)
	testenv.Require(t, err)
	source.renewAfter = 1 << 20
	up, ended := make(chan int64, 1000), make(chan error)
	go func() { ended <- source.Follow(t.Context(), func(newest int64) { up <- newest }) }()
	<-up

	open, err := d.RawPgx.Begin(t.Context())
	testenv.Require(t, err)
	defer open.Rollback(t.Context())
	_, err = open.Exec(t.Context(), `INSERT INTO handoff_events (topic) VALUES ('t')`)
	testenv.Require(t, err)
	_, err = d.RawPgx.Exec(t.Context(), `CREATE TABLE filler AS SELECT md5(i::text) FROM generate_series(1, 50000) i`)
	testenv.Require(t, err)
	testenv.Require(t, <-ended)
	testenv.Eventually(t, "the slot to go", func() bool {
		var slots int
		return d.RawPgx.QueryRow(t.Context(), `SELECT count(*) FROM pg_replication_slots`).Scan(&slots) == nil && slots == 0
	})
}
