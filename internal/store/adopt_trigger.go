package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/handoff/handoff/db"
)

// A table without a marker may lose a row in the transaction that inserted it, so no query ever sees it.
// A trigger copies the row to the log in that same transaction.

const triggerPrefix = "handoff_adopt_"

// Trigger returns the name of the table's trigger, or "" if it has none that this account can see.
func (a *Adoption) Trigger(ctx context.Context) (found string, err error) {
	var name string
	err = a.s.pool.Run(ctx, eachRow(a.s.statement(`?`, a.sql.triggers(a.schema, a.name)), func() {
		if strings.HasPrefix(name, triggerPrefix) {
			found = name
		}
	}, &name))
	return found, err
}

// CheckTrigger returns an error if the table lacks the trigger that it needs, or has one beside a marker.
func (a *Adoption) CheckTrigger(ctx context.Context) error {
	name, err := a.Trigger(ctx)
	switch {
	case err != nil || a.Table.Trigger == (name != ""):
		return err
	case name != "":
		return fmt.Errorf("table %q %w", a.Table.Name, unfit(`a trigger copies its rows already; set trigger, or run "handoff adopt --remove"`))
	}
	text := fmt.Sprintf(`table %q has no trigger, so its rows are not copied; install it with "handoff adopt"`, a.Table.Name)
	if a.s.name == db.MySQL {
		text += ", or if it is there, grant this account TRIGGER on the table to let it see that"
	}
	return errors.New(text)
}

// TriggerSQL returns the statements that install the trigger, and those that remove it.
func (a *Adoption) TriggerSQL(ctx context.Context) (install, remove []string, err error) {
	logSchema, _, err := a.whereabouts(ctx)
	if err != nil {
		return nil, nil, err
	}
	name, err := a.Trigger(ctx) // A table that was renamed keeps its trigger.
	if name == "" {
		name = fmt.Sprintf("%s%016x", triggerPrefix, hashOf(a.Table.Name))
	}
	columns, values := a.copied("NEW.")
	insert := `INSERT INTO ` + a.sql.qualified(logSchema, "handoff_events") + ` (` + columns + ") VALUES (\n    " + values + `)`
	trigger, after := a.sql.qualified(a.schema, name), ` AFTER INSERT ON `+a.table()+` FOR EACH ROW `
	switch a.s.name {
	case db.Postgres:
		// The function has its owner's rights, so the application needs none on the log.
		function := a.sql.qualified(logSchema, name) + `()`
		return []string{
			`CREATE OR REPLACE FUNCTION ` + function + ` RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS ` +
				literal("BEGIN\n  "+insert+";\n  RETURN NULL;\nEND"),
			`REVOKE ALL ON FUNCTION ` + function + ` FROM PUBLIC`,
			`CREATE TRIGGER ` + a.sql.quote(name) + after + `EXECUTE FUNCTION ` + function,
		}, []string{`DROP FUNCTION IF EXISTS ` + function + ` CASCADE`}, err
	case db.SQLite:
		insert = `BEGIN ` + insert + `; END`
	}
	return []string{`CREATE TRIGGER ` + trigger + after + insert}, []string{`DROP TRIGGER IF EXISTS ` + trigger}, err
}

// SetTrigger installs or removes the trigger, and reports whether that changed anything.
func (a *Adoption) SetTrigger(ctx context.Context, wanted bool) (changed bool, err error) {
	name, err := a.Trigger(ctx)
	if err != nil || wanted && name != "" {
		return false, err
	}
	statements, remove, err := a.TriggerSQL(ctx)
	if err != nil {
		return false, err
	}
	if !wanted {
		statements = remove // Also where none is seen: it may be disabled, or hidden from this account.
	}
	err = a.alter(ctx, statements, wanted)
	switch text := fmt.Sprint(err); {
	case strings.Contains(text, "log_bin_trust_function_creators"):
		err = fmt.Errorf("%w; have an administrator run: SET GLOBAL log_bin_trust_function_creators = 1", err)
	case strings.Contains(text, "permission denied for schema"):
		logSchema, account, _ := a.whereabouts(ctx) // It has just answered.
		err = fmt.Errorf("%w; have an administrator run: GRANT USAGE, CREATE ON SCHEMA %s TO %s", err, a.sql.quote(logSchema), account)
	case strings.Contains(strings.ToLower(text), "timeout"):
		err = fmt.Errorf("%w; an open transaction uses the table, so try again when it has ended", err)
	}
	return err == nil && wanted == (name == ""), a.explain(ctx, err, `GRANT SELECT, TRIGGER ON %s TO %s`)
}

func (a *Adoption) alter(ctx context.Context, statements []string, rehearse bool) error {
	var first []db.Statement
	if a.sql.impatient.SQL != "" {
		first = append(first, a.sql.impatient)
	}
	if rehearse {
		// A trigger that may not read the row or write the log would fail each of the application's transactions.
		columns, values := a.copied("")
		first = append(first, db.Statement{SQL: `INSERT INTO handoff_events (` + columns + `) SELECT ` + values + ` FROM ` + a.table() + ` WHERE FALSE`})
	}
	tx, err := a.s.pool.Begin(ctx, sql.LevelReadCommitted, first...)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	for _, statement := range statements {
		if err := tx.Run(ctx, db.Statement{SQL: statement}); err != nil {
			return err
		}
	}
	return tx.Commit(ctx)
}
