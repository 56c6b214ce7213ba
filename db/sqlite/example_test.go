package sqlite_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/handoff/handoff/db/sqlite"
)

func ExampleOpen() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	pool, err := sqlite.Open(ctx, filepath.Join(dir, "shop.db"))
	check(err)
	defer func() { check(pool.Close()) }()

	var journal string
	check(pool.QueryRowContext(ctx, "PRAGMA journal_mode").Scan(&journal))
	fmt.Println(journal)
	// Output: wal
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
