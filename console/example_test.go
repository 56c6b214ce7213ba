package console_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/console"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/sqldb"
	"github.com/handoff/handoff/db/sqlite"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "console")
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	file, err := sqlite.Open(ctx, filepath.Join(dir, "shop.db"))
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = file.Close() }()
	pool := sqldb.New(file, db.SQLite)
	if err := handoff.New(pool).Migrate(ctx); err != nil {
		log.Panic(err)
	}

	const token = "take this from your configuration"
	mux := http.NewServeMux()
	mux.Handle("/ops/", console.New(pool, console.Options{Token: token}))

	for _, authorization := range []string{"", "Bearer " + token} {
		request, answer := httptest.NewRequest(http.MethodGet, "/ops/api/status", nil), httptest.NewRecorder()
		request.Header.Set("Authorization", authorization)
		mux.ServeHTTP(answer, request)
		fmt.Println(answer.Code)
	}
	// Output:
	// 401
	// 200
}
