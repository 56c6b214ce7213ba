package admin

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/transport"
)

// deniedPattern matches how the drivers of PostgreSQL and MySQL report a missing privilege.
var deniedPattern = regexp.MustCompile(`42501|permission denied for|Error (1142|1143|1227) `)

// addRefusal reports an error of the form "problem; remedy".
func (e *examination) addRefusal(route string, err error) {
	problem, remedy, _ := strings.Cut(err.Error(), "; ")
	e.add(transport.Error, route, problem, remedy)
}

func (e *examination) schema(ctx context.Context) error {
	missing, err := e.s.MissingObjects(ctx)
	if err != nil {
		return err
	}
	lacks := func(table string) bool {
		return slices.ContainsFunc(missing, func(o store.Object) bool { return o.Name == table })
	}
	// A writer need not be able to read the version, nor on MySQL to see the other tables.
	if e.Writer && !lacks("handoff_events") {
		return nil
	}
	// With a log but no version, migrating would fail on the tables that exist.
	if lacks("handoff_events") || !lacks("handoff_schema") {
		if err = e.s.CheckSchema(ctx); errors.Is(err, store.ErrSchema) {
			e.noTables = true
			e.addRefusal("", err)
			return nil
		}
	}
	dialect, hidden := e.s.Pool().Dialect(), ""
	if dialect == db.MySQL {
		hidden = ", or the account has no privilege on it"
	}
	for _, o := range missing {
		if o.Create == "" {
			e.add(transport.Error, "", "the table "+o.Name+" is missing"+hidden,
				fmt.Sprintf(`restore it from a backup, or create it empty with its statements from "handoff migrate --print --dialect %s"`, dialect))
			continue
		}
		remedy := o.Create + ";"
		if dialect == db.Postgres {
			remedy = "DROP INDEX IF EXISTS " + o.Name + "; " + strings.Replace(remedy, "INDEX", "INDEX CONCURRENTLY", 1)
		}
		e.add(transport.Error, "", fmt.Sprintf("%s lacks the index %s, so queries on it are slow or fail", o.Table, o.Name), remedy)
	}
	return err
}

func (e *examination) privileges(ctx context.Context) error {
	account, missing, err := e.s.MissingGrants(ctx, e.Writer)
	for len(missing) > 0 {
		on := missing[0].On
		var privileges []string
		for ; len(missing) > 0 && missing[0].On == on; missing = missing[1:] {
			privileges = append(privileges, missing[0].Privilege)
		}
		severity, needs, list := transport.Error, "a relay needs", strings.Join(privileges, ", ")
		switch {
		case e.Writer && on == "handoff_claims":
			severity, needs = transport.Note, "dedupe keys and idempotent handlers need"
		case on == "handoff_events" && list == "INSERT":
			needs = "enqueuing and adopting a table need"
		}
		e.add(severity, "", fmt.Sprintf("%s lacks %s on %s, which %s", account, list, on, needs), fmt.Sprintf("GRANT %s ON %s TO %s;", list, on, account))
	}
	return err
}

func (e *examination) durability(ctx context.Context) error {
	risks, err := e.s.Risks(ctx)
	for _, r := range risks {
		e.add(transport.Severity(r.Severity), "", r.Problem, r.Remedy)
	}
	return err
}

func (e *examination) log(ctx context.Context) error {
	if err := e.s.CheckLog(ctx); errors.Is(err, store.ErrRefused) {
		e.addRefusal("", err)
		return nil
	} else if err != nil {
		return err
	}
	_, rewinds, err := e.s.Inspect(ctx)
	for _, r := range rewinds {
		e.add(transport.Warning, r.Route, "the log moved back, as after a restore, a failover or TRUNCATE: "+r.Reason,
			"run a relay, which repairs this by sending every retained event again")
	}
	return err
}
