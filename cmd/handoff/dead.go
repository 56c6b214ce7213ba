package main

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/store"
)

type deadCommands struct {
	List   deadListCommand   `cmd:"" help:"List dead events with their errors."`
	Groups deadGroupsCommand `cmd:"" help:"Count dead events by their error, to see how many bugs they are."`
	Keys   deadKeysCommand   `cmd:"" help:"List the keys that a failing or dead event holds, those with the most events waiting first."`
	Show   deadShowCommand   `cmd:"" help:"Show a dead event with its headers and payload."`
	Retry  deadRetryCommand  `cmd:"" help:"Give dead events a new set of attempts."`
	Skip   deadSkipCommand   `cmd:"" help:"Give up dead events for good, which lets the later events of their keys go."`
}

// Its variables have names of their own: the relay's HANDOFF_ROUTE must not hide the dead events of other routes.
type deadFilter struct {
	databaseFlag
	jsonFlag
	Route string `env:"HANDOFF_DEAD_ROUTE" placeholder:"NAME" help:"Only events of this route or consumer."`
	Topic string `env:"HANDOFF_DEAD_TOPIC" help:"Only events of this topic."`
	Key   string `env:"HANDOFF_DEAD_KEY" help:"Only events of this key."`
	Group string `env:"HANDOFF_DEAD_GROUP" placeholder:"ID" help:"Only events of this group, from \"handoff dead groups\"."`
}

func (f deadFilter) selection(ids ...string) store.Selection {
	return store.Selection{Route: f.Route, Topic: f.Topic, Key: f.Key, Group: f.Group, IDs: ids}
}

type deadListCommand struct {
	deadFilter
	Limit uint16 `default:"100" help:"List at most this many."`
}

func (c *deadListCommand) Run(in invocation) error {
	return c.withStore(in, func(ctx context.Context, s *store.Store) error {
		dead, err := admin.ListDead(ctx, s, c.selection(), int(c.Limit)+1)
		if err != nil {
			return err
		}
		if len(dead) > int(c.Limit) {
			dead = dead[:c.Limit]
			defer fmt.Fprintln(in.log, "There are more; raise --limit to see them.")
		}
		return c.print(in.out, dead, func() {
			if len(dead) == 0 {
				fmt.Fprintln(in.out, "No such event is dead.")
				return
			}
			rows := [][]any{{"ROUTE", "ID", "TOPIC", "KEY", "DIED", "ATTEMPTS", "BEHIND", "ERROR"}}
			for _, d := range dead {
				rows = append(rows, []any{d.Route, d.ID, d.Topic, d.Key, d.DiedAt.Format(time.RFC3339), d.Attempts, d.Behind, d.Error})
			}
			table(in.out, rows)
		})
	})
}

type deadGroupsCommand struct {
	deadFilter
	Limit uint16 `default:"20" help:"List at most this many, the largest first."`
}

func (c *deadGroupsCommand) Run(in invocation) error {
	return c.withStore(in, func(ctx context.Context, s *store.Store) error {
		groups, err := admin.GroupDead(ctx, s, c.selection(), int(c.Limit))
		if err != nil {
			return err
		}
		if len(groups) == 0 {
			return c.say(in.out, groups, "No such event is dead.")
		}
		return c.print(in.out, groups, func() {
			rows := [][]any{{"ROUTE", "GROUP", "EVENTS", "FIRST", "LAST", "FOR EXAMPLE"}}
			for _, g := range groups {
				rows = append(rows, []any{g.Route, g.ID, g.Events, g.FirstAt.Format(time.RFC3339), g.LastAt.Format(time.RFC3339), g.Error})
			}
			table(in.out, rows)
		})
	})
}

type deadKeysCommand struct {
	databaseFlag
	jsonFlag
	Route string `env:"HANDOFF_DEAD_ROUTE" placeholder:"NAME" help:"Only keys of this route or consumer."`
	Limit uint8  `default:"50" help:"List at most this many."`
}

func (c *deadKeysCommand) Run(in invocation) error {
	return c.withStore(in, func(ctx context.Context, s *store.Store) error {
		held, err := admin.HeldKeys(ctx, s, c.Route, int(c.Limit))
		if err != nil {
			return err
		}
		if len(held) == 0 {
			return c.say(in.out, held, "No key is held.")
		}
		return c.print(in.out, held, func() {
			rows := [][]any{{"ROUTE", "TOPIC", "KEY", "BEHIND", "HELD BY", "DEAD", "ERROR"}}
			for _, d := range held {
				rows = append(rows, []any{d.Route, d.Topic, d.Key, d.Behind, d.ID, !d.DiedAt.IsZero(), d.Error})
			}
			table(in.out, rows)
		})
	})
}

type deadShowCommand struct {
	deadFilter
	ID string `arg:"" help:"The event's id."`
}

func (c *deadShowCommand) Run(in invocation) error {
	return c.withStore(in, func(ctx context.Context, s *store.Store) error {
		dead, err := admin.ShowDead(ctx, s, c.selection(c.ID))
		if err != nil {
			return err
		}
		return c.print(in.out, dead, func() {
			for _, d := range dead {
				printDead(in, d)
			}
		})
	})
}

func printDead(in invocation, d admin.Dead) {
	rows := [][]any{
		{"route", d.Route}, {"id", d.ID}, {"topic", d.Topic}, {"key", d.Key}, {"type", d.Type}, {"seq", d.Seq},
		{"enqueued", d.Time.Format(time.RFC3339)}, {"died", d.DiedAt.Format(time.RFC3339)}, {"attempts", d.Attempts},
		{"error", d.Error}, {"behind", d.Behind}, {"content type", d.ContentType},
	}
	for _, name := range slices.Sorted(maps.Keys(d.Headers)) {
		rows = append(rows, []any{"header", name + ": " + d.Headers[name]})
	}
	payload, size := d.Payload, fmt.Sprintf("%d bytes", d.Size)
	if d.PayloadBytes != nil {
		payload, size = base64.StdEncoding.EncodeToString(d.PayloadBytes), size+", shown in base64"
	}
	table(in.out, append(rows, []any{"payload", size}))
	for line := range strings.SplitSeq(payload+"\n", "\n") {
		fmt.Fprintln(in.out, printable(line))
	}
}

// A deadDecision selects events by id, or else explicitly, so that a forgotten argument decides nothing.
type deadDecision struct {
	deadFilter
	IDs    []string `arg:"" name:"id" optional:"" sep:"none" help:"The events' ids."`
	All    bool     `env:"HANDOFF_DEAD_ALL" help:"All dead events that pass the filters."`
	DryRun bool     `help:"Only say what this would do."`
}

func (d *deadDecision) run(in invocation, verb string, words func(admin.Preview) string,
	decide func(context.Context, *store.Store, store.Selection) (int64, error),
) error {
	if d.All == (len(d.IDs) > 0) {
		return errors.New("name the events by their ids, or else give --all")
	}
	return d.withStore(in, func(ctx context.Context, s *store.Store) error {
		if d.DryRun {
			preview, err := admin.PreviewDecision(ctx, s, d.selection(d.IDs...))
			if err != nil {
				return err
			}
			return d.say(in.out, preview, "%s", words(preview))
		}
		n, err := decide(ctx, s, d.selection(d.IDs...))
		if err != nil {
			return err
		}
		return d.say(in.out, map[string]int64{verb: n}, "%s %s.", admin.Count(n, "event", "events"), verb)
	})
}

type deadRetryCommand struct{ deadDecision }

func (c *deadRetryCommand) Run(in invocation) error {
	return c.run(in, "retried", admin.Preview.OfRetry, admin.RetryDead)
}

type deadSkipCommand struct{ deadDecision }

func (c *deadSkipCommand) Run(in invocation) error {
	return c.run(in, "skipped", admin.Preview.OfSkip, admin.SkipDead)
}
