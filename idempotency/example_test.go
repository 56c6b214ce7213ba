package idempotency_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/sqldb"
	"github.com/handoff/handoff/db/sqlite"
	"github.com/handoff/handoff/idempotency"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	pool, err := sqlite.Open(ctx, filepath.Join(dir, "shop.db"))
	check(err)
	defer func() { check(pool.Close()) }()
	box := handoff.New(sqldb.New(pool, db.SQLite))
	check(box.Migrate(ctx))

	orders := 0
	byUser := func(*http.Request) string { return "user-1" } // Take it from the session.
	handler := idempotency.Handle(box, byUser, func(w http.ResponseWriter, r *http.Request, tx *sql.Tx) error {
		orders++
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, "order ", orders)
		return box.Enqueue(r.Context(), tx, handoff.JSON("orders", "1", "OrderCreated", "tea"))
	})

	for range 2 {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/orders", strings.NewReader("tea"))
		r.Header.Set("Idempotency-Key", "my-first-order")
		handler.ServeHTTP(w, r)
		fmt.Println(w.Code, w.Body, w.Header()["Idempotent-Replayed"])
	}
	// Output:
	// 201 order 1 []
	// 201 order 1 [true]
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
