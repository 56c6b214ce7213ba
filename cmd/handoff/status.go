package main

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/store"
)

const noRoutes = `There are no routes yet; "handoff relay" creates them. Events wait in the log until then.`

type statusCommand struct {
	databaseFlag
	jsonFlag
	Check bool `help:"Exit with 3 if something needs a person."`
}

// exitAttention differs from a failure to look.
const exitAttention = 3

func (c *statusCommand) Run(in invocation) error {
	return c.withStore(in, func(ctx context.Context, s *store.Store) error {
		status, err := admin.ReadStatus(ctx, s)
		if err != nil {
			return err
		}
		err = c.print(in.out, status, func() { printStatus(in, status) })
		if err == nil && c.Check && status.Attention {
			return exitError(exitAttention)
		}
		return err
	})
}

func printStatus(in invocation, status admin.Status) {
	rows := [][]any{{"ROUTE", "BACKLOG", "OLDEST", "PARKED", "DEAD", "DELAYED", "DELIVERED", "PER SECOND", "OWNER"}}
	var notes []string
	for _, r := range status.Routes {
		oldest, backlog := "", fmt.Sprint(r.Backlog)
		if r.OldestSeconds > 0 {
			oldest = admin.Age(admin.Seconds(r.OldestSeconds))
		}
		if r.Estimated {
			backlog = "~" + backlog
		}
		rows = append(rows, []any{r.Name, backlog, oldest, r.Parked, r.Dead, r.Delayed, r.Delivered, int64(math.Ceil(r.Rate)), r.Owner})
		switch {
		case !r.StuckSince.IsZero():
			notes = append(notes, fmt.Sprintf("%s, since %s: %s", r.Name, r.StuckSince.Format(time.RFC3339), r.Stuck))
		case r.Stuck != "":
			notes = append(notes, r.Name+": "+r.Stuck)
		}
		if trend := r.Trend(); trend != "" {
			notes = append(notes, r.Name+": "+trend)
		}
	}
	for _, t := range status.Transactions {
		notes = append(notes, t.Summary)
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
