package store

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/handoff/handoff/db"
)

// A tableIndex is an index of an adopted table. An expression is a column without a name.
type tableIndex struct {
	name, condition string
	columns         []string
}

func (a *Adoption) findIndexes(ctx context.Context) error {
	var name, column, condition string
	if err := a.s.pool.Run(ctx, eachRow(a.s.statement(`?`, a.sql.indexes(a.schema, a.name)), func() {
		if len(a.indexes) == 0 || a.indexes[len(a.indexes)-1].name != name {
			a.indexes = append(a.indexes, tableIndex{name: name, condition: condition})
		}
		last := &a.indexes[len(a.indexes)-1]
		last.columns = append(last.columns, column)
	}, &name, &column, &condition)); err != nil {
		return fmt.Errorf("cannot be looked up: %w", err)
	}
	return nil
}

// handleIndex returns the name of an index that finds a row by its handle, or "".
func (a *Adoption) handleIndex() string {
	if a.handle.primary {
		return "PRIMARY"
	}
	for _, index := range a.indexes {
		if index.columns[0] == a.handle.name && index.condition == "" && plain(index.name) == nil {
			return index.name
		}
	}
	return ""
}

// readsEachStatus reports whether the rows of each pending value are read apart. An index that starts with
// the marker has only those in order. PostgreSQL has them all in order, in a partial index.
func (a *Adoption) readsEachStatus() bool { return len(a.statuses) > 0 && a.s.name != db.Postgres }

// givesPending reports whether the index has the pending rows in their order. With any other, each step sorts them all.
func (a *Adoption) givesPending(index tableIndex) bool {
	partial := index.condition != ""
	if partial && (a.readsEachStatus() || !slices.Equal(termsOf(index.condition), termsOf(a.pending))) {
		return false
	}
	columns := index.columns
	leads := columns[0] == a.marker.name
	// PostgreSQL finds an order behind the marker only where that equals one value.
	if leads && (a.s.name != db.Postgres || len(a.statuses) == 0 && !strings.HasSuffix(a.pending, " IS NULL")) {
		columns = columns[1:]
	}
	return (leads || partial) && (a.orderedBy.name == "" || slices.Index(columns, a.orderedBy.name) == 0)
}

var (
	castsAndFillers = regexp.MustCompile(`::[\w." ]+|\b(where|in|any|array)\b`)
	term            = regexp.MustCompile(`[\pL\pN_]+|[<>!]`)
)

// termsOf returns what is left of a condition whichever way a database writes it.
func termsOf(condition string) []string {
	return slices.Compact(slices.Sorted(slices.Values(term.FindAllString(castsAndFillers.ReplaceAllString(strings.ToLower(condition), " "), -1))))
}

// MissingIndexes returns the statements without which a step's work grows with the table.
func (a *Adoption) MissingIndexes() []string {
	statements := []string{}
	if a.Table.Trigger {
		return statements
	}
	create := func(purpose, condition string, fields ...field) {
		var columns []string
		for _, f := range fields {
			if f.name != "" {
				columns = append(columns, a.sql.quote(f.name))
			}
		}
		verb := `CREATE INDEX `
		if a.concurrent {
			verb += `CONCURRENTLY `
		}
		statements = append(statements,
			verb+a.sql.quote(fmt.Sprintf("%.50s_%s", a.name, purpose))+` ON `+a.table()+` (`+strings.Join(columns, ", ")+`)`+condition)
	}
	by := a.orderedBy
	if by.name == "rowid" && by.serial {
		by = field{} // Every index of SQLite ends with it.
	}
	switch {
	case slices.ContainsFunc(a.indexes, a.givesPending):
	case a.s.name == db.MySQL || a.readsEachStatus():
		create("pending", "", a.marker, by)
	case by.name == "":
		create("pending", ` WHERE `+a.pending, a.marker)
	default:
		create("pending", ` WHERE `+a.pending, by)
	}
	if a.handleIndex() == "" {
		create("by_id", "", a.handle)
	}
	return statements
}
