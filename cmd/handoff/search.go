package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/store"
)

type searchCommand struct {
	databaseFlag
	jsonFlag
	Term  string `arg:"" name:"id-or-key" help:"An event's id, its key, or the idempotency key of a request."`
	Limit uint16 `default:"20" help:"List at most this many events, up to 500."`
}

func (c *searchCommand) Run(in invocation) error {
	if c.Limit == 0 || c.Limit > 500 {
		return fmt.Errorf("--limit is %d; give 1 to 500", c.Limit)
	}
	return c.withStore(in, func(ctx context.Context, s *store.Store) error {
		finds, err := admin.Search(ctx, s, c.Term, int(c.Limit))
		if err != nil {
			return err
		}
		if len(finds.Events)+len(finds.Requests) == 0 && !c.JSON {
			return fmt.Errorf("%.300q: %w", c.Term, admin.ErrNotFound)
		}
		return c.print(in.out, finds, func() { printFinds(in, finds) })
	})
}

func printFinds(in invocation, finds admin.Finds) {
	for _, r := range finds.Requests {
		fmt.Fprintf(in.out, "Request %s was answered %d at %s.\n", r.ID, r.Status, r.At.Format(time.RFC3339))
	}
	if len(finds.Events) == 0 {
		return
	}
	rows := [][]any{{"ENQUEUED", "ID", "TOPIC", "KEY", "TYPE", "STATE"}}
	for _, e := range finds.Events {
		states := make([]string, len(e.Fates))
		for i, f := range e.Fates {
			states[i] = f.Route + ": " + f.State
		}
		rows = append(rows, []any{e.Time.Format(time.RFC3339), e.ID, e.Topic, e.Key, e.Type, strings.Join(states, ", ")})
	}
	if table(in.out, rows); finds.More {
		fmt.Fprintln(in.log, "There are older ones; raise --limit to see them.")
	}
}
