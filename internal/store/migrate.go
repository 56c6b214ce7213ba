package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/handoff/handoff/db"
)

// Version is the version of the tables that this code works with. schema/DIALECT/N.sql leads from N-1 to N.
// A released file never changes.
const Version = 1

//go:embed schema
var schemaFiles embed.FS

const createVersionTable = `CREATE TABLE IF NOT EXISTS handoff_schema (version integer PRIMARY KEY)`

// ErrSchema is wrapped by the errors that say that the tables are missing or of another version.
var ErrSchema = errors.New("wrong schema")

type schemaError int64

func (schemaError) Is(target error) bool { return target == ErrSchema }

func (found schemaError) Error() string {
	switch {
	case found == 0:
		return `the database has no Handoff tables; run "handoff migrate" or call Migrate`
	case found < Version:
		return fmt.Sprintf(`the Handoff tables are at version %d and this program needs %d; run "handoff migrate" or call Migrate`, int64(found), Version)
	}
	return fmt.Sprintf("the Handoff tables are at version %d, newer than this program's %d; upgrade Handoff", int64(found), Version)
}

// MigrationSQL returns the script that leads from version from to [Version].
func MigrationSQL(name db.Dialect, from int) (string, error) {
	if _, err := dialectOf(name); err != nil {
		return "", err
	}
	if from < 0 || from > Version {
		return "", fmt.Errorf("there is no schema version %d; the versions are 0 (no tables) to %d", from, Version)
	}
	var script strings.Builder
	if from == 0 {
		script.WriteString(createVersionTable + ";\n\n")
	}
	for version := from + 1; version <= Version; version++ {
		file, err := schemaFiles.ReadFile(fmt.Sprintf("schema/%s/%d.sql", name, version))
		if err != nil {
			return "", err
		}
		fmt.Fprintf(&script, "%s\nINSERT INTO handoff_schema (version) VALUES (%d);\n", file, version)
	}
	return strings.ReplaceAll(script.String(), "\r\n", "\n"), nil
}

// Migrate brings the tables to [Version] and returns the version it found. Many processes may call it at once.
// When there is nothing to do it only reads.
func (s *Store) Migrate(ctx context.Context) (int, error) {
	err := s.CheckSchema(ctx)
	if found, ok := errors.AsType[schemaError](err); !ok || found > Version {
		return Version, err
	}
	first := []db.Statement{{SQL: createVersionTable}}
	if s.migrationLock.SQL != "" {
		first = append([]db.Statement{s.migrationLock}, first...)
	}
	tx, err := s.pool.Begin(ctx, sql.LevelReadCommitted, first...)
	if err != nil {
		return 0, fmt.Errorf("migrating: %w", err)
	}
	defer tx.Rollback()
	found, err := version(ctx, tx)
	if err != nil {
		return 0, err
	}
	if found > Version {
		return 0, schemaError(found)
	}
	script, err := MigrationSQL(s.name, int(found))
	if err != nil {
		return 0, err
	}
	// One at a time: a driver that pipelines would prepare a statement before its table exists.
	for statement := range strings.SplitSeq(script, ";\n") {
		if strings.TrimSpace(statement) == "" {
			continue
		}
		if err := tx.Run(ctx, db.Statement{SQL: statement}); err != nil {
			return 0, fmt.Errorf("migrating from version %d: %w", found, err)
		}
	}
	return int(found), tx.Commit(ctx)
}

// CheckSchema returns an error that wraps [ErrSchema] unless the tables are at [Version].
func (s *Store) CheckSchema(ctx context.Context) error {
	var (
		exists bool
		found  int64
	)
	err := s.pool.Run(ctx, scanning(db.Statement{SQL: s.hasSchema}, &exists))
	if err == nil && exists {
		found, err = version(ctx, s.pool)
	}
	if err == nil && found != Version {
		return schemaError(found)
	}
	return err
}

func version(ctx context.Context, conn db.Conn) (found int64, err error) {
	err = conn.Run(ctx, scanning(db.Statement{SQL: `SELECT coalesce(max(version), 0) FROM handoff_schema`}, &found))
	return found, err
}

// missingTable matches the words of SQLite and MySQL.
var missingTable = regexp.MustCompile(`no such table: handoff_|\(42S02\).*handoff_`)

// explainMissing adds the way out to a driver's error about a table that does not exist.
func explainMissing(err error) error {
	if err == nil {
		return nil
	}
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) && coded.SQLState() == "42P01" || missingTable.MatchString(err.Error()) {
		return fmt.Errorf("%w (%w)", schemaError(0), err)
	}
	return err
}
