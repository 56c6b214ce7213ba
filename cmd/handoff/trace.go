package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/store"
)

type traceCommand struct {
	databaseFlag
	jsonFlag
	Term string `arg:"" name:"id-or-key" help:"An event's id, its key, or the idempotency key of a request."`
}

func (c *traceCommand) Run(in invocation) error {
	return c.withStore(in, func(ctx context.Context, s *store.Store) error {
		timeline, err := admin.Trace(ctx, s, c.Term)
		if err != nil {
			return err
		}
		return c.print(in.out, timeline, func() {
			var rows [][]any
			for _, step := range timeline.Steps {
				var at string
				switch {
				case step.About:
					at = "by " + step.At.Format("2006-01-02T15:04:05Z")
				case !step.At.IsZero():
					at = step.At.Format("2006-01-02T15:04:05.000Z")
				}
				rows = append(rows, []any{at, fmt.Sprintf("%s%s %s: %s", strings.Repeat("  ", step.Depth), step.Kind, step.Name, step.Text)})
			}
			if table(in.out, rows); timeline.Cut {
				fmt.Fprintln(in.log, "There is more; trace one of these events by its id.")
			}
		})
	})
}
