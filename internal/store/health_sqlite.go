package store

import (
	"context"
	"os"
	"slices"
	"strings"

	"github.com/handoff/handoff/db"
)

const sqliteObjects = `SELECT name FROM sqlite_master`

var sqliteHealth = healthDialect{
	objects: sqliteObjects,
	risks: `SELECT 'error', 'synchronous is ' || CASE synchronous WHEN 0 THEN 'OFF' ELSE 'NORMAL' END
			|| ' on this program''s connections, so a power failure can lose committed events',
			'open the file with sqlite.Open, or run PRAGMA synchronous = FULL on each connection'
		FROM pragma_synchronous WHERE synchronous < 2`,
	sizes:   sqliteSizes,
	arrival: `seq`,
}

// sqliteQueues are the tables too large to count. They lose their oldest rows first, so the span of their row ids will do.
var sqliteQueues = []string{"handoff_events", "handoff_claims", "handoff_failures"}

// sqliteSizes multiplies the rows by the mean size of a few, since SQLite learns a table's size only by reading all of it.
func sqliteSizes(ctx context.Context, s *Store) (sizes Sizes, err error) {
	present, err := s.names(ctx, sqliteObjects)
	if err != nil {
		return sizes, err
	}
	var (
		path       string
		statements = []db.Statement{scanning(db.Statement{SQL: `SELECT file, page_count * page_size, freelist_count * page_size
			FROM pragma_database_list, pragma_page_count, pragma_freelist_count, pragma_page_size WHERE name = 'main'`},
			&path, &sizes.FileBytes, &sizes.FreeBytes)}
	)
	tables, _ := s.schemaObjects()
	for _, table := range tables {
		if !present[table.Name] {
			continue
		}
		count, order := `(SELECT count(*) FROM `+table.Name+`)`, ``
		if slices.Contains(sqliteQueues, table.Name) {
			count, order = `coalesce((SELECT max(rowid) FROM `+table.Name+`) - (SELECT min(rowid) FROM `+table.Name+`) + 1, 0)`, ` ORDER BY rowid DESC`
		}
		size := `coalesce(length(CAST(` + strings.Join(table.columns, ` AS blob)), 0) + coalesce(length(CAST(`) + ` AS blob)), 0)`
		t := TableSize{Name: table.Name}
		statements = append(statements, eachRow(db.Statement{SQL: `SELECT ` + count + `, CAST(coalesce(avg(size), 0) AS integer)
			FROM (SELECT ` + size + ` AS size FROM ` + table.Name + order + ` LIMIT 50)`},
			func() {
				t.Bytes = min(t.Bytes*t.Rows, sizes.FileBytes)
				sizes.Tables = append(sizes.Tables, t)
			}, &t.Rows, &t.Bytes))
	}
	if err := s.pool.Run(ctx, statements...); err != nil {
		return sizes, err
	}
	if wal, err := os.Stat(path + "-wal"); err == nil {
		sizes.WALBytes = wal.Size()
	}
	sizes.Sampled = true
	return sizes, nil
}
