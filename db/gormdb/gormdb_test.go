package gormdb_test

import (
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"go.uber.org/goleak"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db/gormdb"
	"github.com/handoff/handoff/idempotency"
	"github.com/handoff/handoff/internal/testenv"
)

// GORM never stops the goroutine of its statement cache.
func TestMain(m *testing.M) {
	testenv.Main(m, goleak.IgnoreTopFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"))
}

type order struct{ ID int64 }

func eachHandle(t *testing.T, test func(t *testing.T, handle *gorm.DB, box *handoff.Outbox[*gorm.DB])) {
	for name, open := range map[string]func(t *testing.T) gorm.Dialector{
		"mysql": func(t *testing.T) gorm.Dialector {
			return mysql.New(mysql.Config{Conn: testenv.Open(t, testenv.MySQL(t)).RawSQL})
		},
		"postgres": func(t *testing.T) gorm.Dialector {
			pool, err := sql.Open("pgx", testenv.Postgres(t))
			testenv.Require(t, err)
			t.Cleanup(func() { _ = pool.Close() })
			return postgres.New(postgres.Config{Conn: pool})
		},
	} {
		for _, prepared := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, prepared %t", name, prepared), func(t *testing.T) {
				handle, err := gorm.Open(open(t), &gorm.Config{PrepareStmt: prepared, Logger: logger.Discard})
				testenv.Require(t, err)
				driver, err := gormdb.New(handle)
				testenv.Require(t, err)
				box := handoff.New(driver)
				testenv.Require(t, errors.Join(box.Migrate(t.Context()), handle.AutoMigrate(&order{})))
				test(t, handle, box)
			})
		}
	}
}

func expectRows(t *testing.T, handle *gorm.DB, want int64) {
	t.Helper()
	for _, table := range []string{"orders", "handoff_events"} {
		var got int64
		if err := handle.Table(table).Count(&got).Error; err != nil || got != want {
			t.Errorf("%s has %d rows, want %d: %v", table, got, want, err)
		}
	}
}

var created = handoff.Event{Topic: "orders"}

func TestEventStandsOrFallsWithTheTransaction(t *testing.T) {
	eachHandle(t, func(t *testing.T, handle *gorm.DB, box *handoff.Outbox[*gorm.DB]) {
		place := func(outcome error) func(*gorm.DB) error {
			return func(tx *gorm.DB) error {
				testenv.Require(t, errors.Join(tx.Create(&order{}).Error, box.Enqueue(t.Context(), tx.WithContext(t.Context()), created)))
				return outcome
			}
		}
		_ = handle.Transaction(place(errors.New("undone")))
		testenv.Require(t, handle.Transaction(func(tx *gorm.DB) error {
			_ = tx.Transaction(place(errors.New("undone to a savepoint")))
			return place(nil)(tx)
		}))
		expectRows(t, handle, 1)
	})
}

func TestHandleThatIsNoTransactionIsRefused(t *testing.T) {
	eachHandle(t, func(t *testing.T, handle *gorm.DB, box *handoff.Outbox[*gorm.DB]) {
		refuses := func(handle *gorm.DB) error {
			if err := box.Enqueue(t.Context(), handle, created); !errors.Is(err, gormdb.ErrNoTransaction) {
				t.Errorf("got %v", err)
			}
			return nil
		}
		_, _, _ = refuses(handle), refuses(handle.WithContext(t.Context()).Where("1 = 1")), refuses(nil)
		testenv.Require(t, handle.Connection(refuses))
		expectRows(t, handle, 0)
	})
}

func TestIdempotentHandlerWorksInHandoffsTransaction(t *testing.T) {
	eachHandle(t, func(t *testing.T, handle *gorm.DB, box *handoff.Outbox[*gorm.DB]) {
		failure := errors.New("the first attempt fails")
		handler := idempotency.Handle(box, func(*http.Request) string { return "user" },
			func(_ http.ResponseWriter, r *http.Request, tx *gorm.DB) error {
				defer func() { failure = nil }()
				return errors.Join(tx.Create(&order{}).Error, box.Enqueue(r.Context(), tx, created), failure)
			})
		for _, want := range []int{500, 200, 200} {
			request, response := httptest.NewRequest(http.MethodPost, "/", nil), httptest.NewRecorder()
			request.Header.Set("Idempotency-Key", "k")
			if handler.ServeHTTP(response, request); response.Code != want {
				t.Errorf("status %d, want %d", response.Code, want)
			}
		}
		expectRows(t, handle, 1)
	})
}
