package main

import (
	"context"
	"fmt"
	"time"

	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/store"
)

const noRoutes = `There are no routes yet; "handoff relay" creates them. Events wait in the log until then.`

type statusCommand struct {
	databaseFlag
	jsonFlag
}

func (c *statusCommand) Run(in invocation) error {
	return c.withStore(in, func(ctx context.Context, s *store.Store) error {
		status, err := admin.ReadStatus(ctx, s)
		if err != nil {
			return err
		}
		return c.print(in.out, status, func() { printStatus(in, status) })
	})
}

func printStatus(in invocation, status admin.Status) {
	rows := [][]any{{"ROUTE", "BACKLOG", "OLDEST", "PARKED", "DEAD", "DELAYED", "DELIVERED", "OWNER"}}
	var notes []string
	for _, r := range status.Routes {
		var oldest string
		if r.OldestSeconds > 0 {
			oldest = admin.Age(time.Duration(r.OldestSeconds * float64(time.Second)))
		}
		rows = append(rows, []any{r.Name, r.Backlog, oldest, r.Parked, r.Dead, r.Delayed, r.Delivered, r.Owner})
		if r.Stuck != "" {
			notes = append(notes, r.Name+": "+r.Stuck)
		}
	}
	for _, t := range status.Tables {
		notes = append(notes, tableNote(t))
	}
	if status.Unrouted > 0 {
		notes = append(notes, admin.Count(status.Unrouted, "event is", "events are")+` dead because no route takes their topic; see "handoff dead list"`)
	}
	if len(status.Routes) == 0 {
		fmt.Fprintln(in.out, noRoutes)
	} else {
		table(in.out, rows)
	}
	for i, note := range notes {
		if i == 0 {
			fmt.Fprintln(in.out)
		}
		fmt.Fprintln(in.out, printable(note))
	}
}
