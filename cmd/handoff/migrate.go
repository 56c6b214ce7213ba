package main

import (
	"context"
	"errors"
	"io"
	"strings"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/store"
)

type migrateCommand struct {
	databaseFlag
	jsonFlag
	Print   bool   `help:"Print the SQL, for goose or Flyway, and touch no database."`
	Dialect string `placeholder:"NAME" help:"With --print: postgres, mysql or sqlite."`
	From    int    `env:"HANDOFF_MIGRATE_FROM" placeholder:"N" help:"With --print: the version that the tables have now. The default is 0, no tables."`
}

func (c *migrateCommand) Validate() error {
	switch {
	case c.Print && c.Dialect == "":
		return errors.New("--print needs --dialect")
	case !c.Print && (c.Dialect != "" || c.From != 0):
		return errors.New("--dialect and --from go with --print")
	}
	return nil
}

func (c *migrateCommand) Run(in invocation) error {
	if c.Print {
		script, err := store.MigrationSQL(db.Dialect(strings.ToLower(c.Dialect)), c.From)
		if err != nil {
			return err
		}
		_, err = io.WriteString(in.out, script)
		return err
	}
	ctx, cancel := context.WithTimeout(in, adminTimeout)
	defer cancel()
	pool, closePool, err := openDatabase(ctx, c.DB, access{connections: 1, create: true})
	if err != nil {
		return err
	}
	defer closePool()
	found, err := store.New(pool).Migrate(ctx)
	if err != nil {
		return err
	}
	result := map[string]int{"from": found, "version": store.Version}
	if found == store.Version {
		return c.say(in.out, result, "The tables are up to date, at version %d.", store.Version)
	}
	return c.say(in.out, result, "Migrated the tables from version %d to %d.", found, store.Version)
}
