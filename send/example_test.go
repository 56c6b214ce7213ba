package send_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/sqldb"
	"github.com/handoff/handoff/db/sqlite"
	"github.com/handoff/handoff/send"
)

func Example() {
	ctx := context.Background()
	blog := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"id":7,"title":"Hello"}`) }))
	defer blog.Close()
	dir, _ := os.MkdirTemp("", "send")
	defer func() { _ = os.RemoveAll(dir) }()
	file, err := sqlite.Open(ctx, filepath.Join(dir, "send.db"))
	if err != nil {
		panic(err)
	}
	defer func() { _ = file.Close() }()
	pool := sqldb.New(file, db.SQLite)
	if err := handoff.New(pool).Migrate(ctx); err != nil {
		panic(err)
	}

	sender := send.New(pool, send.Options{})
	for range 2 {
		result, err := sender.Send(ctx, send.Job{
			Key:   "greeting",
			URL:   blog.URL + "/posts",
			Body:  []byte(`{"title":"Hello"}`),
			Proof: send.Proof{Item: "/posts/{id}", Verify: []string{"title"}},
		})
		fmt.Println(result.State, result.Verdict, result.Sent, err)
	}
	// Output:
	// delivered PASS 1 <nil>
	// delivered PASS 0 <nil>
}
