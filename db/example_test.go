package db_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/sqldb"
	"github.com/handoff/handoff/db/sqlite"
)

// Handoff uses a driver like this. An application only passes one to handoff.New.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	pool, err := sqlite.Open(ctx, filepath.Join(dir, "shop.db"))
	check(err)
	defer func() { check(pool.Close()) }()
	driver := sqldb.New(pool, db.SQLite)

	tx, err := driver.Begin(ctx, sql.LevelDefault, db.Statement{SQL: "CREATE TABLE items (name TEXT)"})
	check(err)
	defer tx.Rollback()
	check(tx.Commit(ctx, db.Statement{SQL: "INSERT INTO items VALUES (?)", Args: []any{"tea"}}))

	var name string
	check(driver.Run(ctx, db.Statement{SQL: "SELECT name FROM items", Row: func(row db.Row) error { return row.Scan(&name) }}))
	fmt.Println(name)
	// Output: tea
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
