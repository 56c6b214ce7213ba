package main

import (
	"context"
	"fmt"
	"time"

	"github.com/handoff/handoff/internal/store"
)

type auditCommand struct {
	databaseFlag
	jsonFlag
	Limit uint16 `default:"100" help:"List at most this many, the newest first."`
}

func (c *auditCommand) Run(in invocation) error {
	return c.withStore(in, func(ctx context.Context, s *store.Store) error {
		changes, err := s.Changes(ctx, time.Time{}, int(c.Limit))
		if err != nil {
			return err
		}
		return c.print(in.out, changes, func() {
			if len(changes) == 0 {
				fmt.Fprintln(in.out, "Nobody has changed anything.")
				return
			}
			rows := [][]any{{"WHEN", "WHO", "WHAT", "ROUTE", "EVENTS", "DETAIL"}}
			for _, c := range changes {
				rows = append(rows, []any{c.At.Format(time.RFC3339), c.Actor, c.Action, c.Route, c.Events, c.Detail})
			}
			table(in.out, rows)
		})
	})
}
