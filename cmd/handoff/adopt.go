package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/pause"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/relay"
)

// A tableConfig is an entry of adopt in handoff.yaml, and the arguments of the command.
type tableConfig struct {
	Table   expanded `yaml:"table" arg:"" optional:"" env:"HANDOFF_ADOPT_TABLE" help:"The table, or schema.table. The default is the one named outbox_event, outbox_events, outbox or outboxevent."`
	ID      expanded `yaml:"id" env:"HANDOFF_ADOPT_ID" placeholder:"COLUMN" group:"Columns" help:"The event's id."`
	Topic   expanded `yaml:"topic" env:"HANDOFF_ADOPT_TOPIC" placeholder:"COLUMN" group:"Columns" help:"The topic."`
	Key     expanded `yaml:"key" env:"HANDOFF_ADOPT_KEY" placeholder:"COLUMN" group:"Columns" help:"The key."`
	Type    expanded `yaml:"type" env:"HANDOFF_ADOPT_TYPE" placeholder:"COLUMN" group:"Columns" help:"The type."`
	Payload expanded `yaml:"payload" env:"HANDOFF_ADOPT_PAYLOAD" placeholder:"COLUMN" group:"Columns" help:"The payload."`
	Headers expanded `yaml:"headers" env:"HANDOFF_ADOPT_HEADERS" placeholder:"COLUMN" group:"Columns" help:"The headers, as a JSON object."`
	Order   expanded `yaml:"order" env:"HANDOFF_ADOPT_ORDER" placeholder:"COLUMN" group:"Columns" help:"What tells which row came first."`
	Marker  expanded `yaml:"marker" env:"HANDOFF_ADOPT_MARKER" placeholder:"COLUMN" group:"Columns" help:"What tells that a row is pending: a NULL time, a boolean or a status."`
	Pending list     `yaml:"pending" env:"HANDOFF_ADOPT_PENDING" placeholder:"READY" group:"Columns" help:"The statuses of the rows that wait."`
	Done    expanded `yaml:"done" env:"HANDOFF_ADOPT_DONE" placeholder:"PUBLISHED" group:"Columns" help:"The status that they get."`
	Trigger bool     `yaml:"trigger" env:"HANDOFF_ADOPT_TRIGGER" group:"Columns" help:"There is no marker: copy each insert with a trigger. Assumed of Debezium's table."`
}

func (t tableConfig) table() relay.Table {
	return relay.Table{
		Name: string(t.Table), ID: string(t.ID), Topic: string(t.Topic), Key: string(t.Key), Type: string(t.Type),
		Payload: string(t.Payload), Headers: string(t.Headers), Order: string(t.Order), Marker: string(t.Marker),
		Pending: t.Pending.strings(), Done: string(t.Done), Trigger: t.Trigger,
	}
}

type adoptCommand struct {
	databaseFlag
	jsonFlag
	tableConfig
	DryRun     bool `xor:"action" help:"Tell what would be sent, in which order, and which index is missing. Change nothing."`
	Print      bool `xor:"action" env:"HANDOFF_ADOPT_PRINT" help:"Print the SQL of the trigger or the missing indexes. Change nothing."`
	Remove     bool `xor:"action" env:"HANDOFF_ADOPT_REMOVE" help:"Remove the trigger, and take the table out of the status."`
	MaxPayload size `placeholder:"1MiB" help:"With --dry-run: the relay's largest payload."`
}

func (*adoptCommand) Help() string {
	return `Stop your poller first. This moves the rows that are pending now; "handoff relay --adopt TABLE" keeps doing so.
On a table without a marker, such as Debezium's, it installs a trigger that copies each new row.

Examples:

  handoff adopt outbox_event --dry-run
  handoff adopt messages --payload body --marker state --pending NEW,RETRY --done SENT`
}

func (c *adoptCommand) Run(in invocation) error {
	return c.withStore(in, func(ctx context.Context, s *store.Store) error {
		table := store.Table(c.table())
		if c.Remove {
			return c.remove(ctx, in, s)
		}
		a, err := s.Adopt(ctx, table)
		if err != nil {
			return err
		}
		if err := a.CheckValues(ctx); err != nil {
			return err
		}
		switch {
		case c.DryRun:
			plan, err := admin.PlanAdoption(ctx, a, cmp.Or(int(c.MaxPayload), event.DefaultMaxPayload))
			if err != nil {
				return err
			}
			return c.print(in.out, plan, func() { printPlan(in, plan) })
		case c.Print:
			return c.printSQL(ctx, in, a)
		case !a.Table.Trigger:
			return c.move(ctx, in, a)
		}
		changed, err := a.SetTrigger(ctx, true)
		if err != nil {
			return err
		}
		result := map[string]any{"table": a.Table.Name, "installed": changed}
		if !changed {
			return c.say(in.out, result, "%s has its trigger already; nothing changed.", a.Table.Name)
		}
		return c.say(in.out, result, "From now on a trigger copies each row inserted into %s to the log. Earlier rows are not sent.", a.Table.Name)
	})
}

func (c *adoptCommand) move(ctx context.Context, in invocation, a *store.Adoption) error {
	if err := a.CheckTrigger(ctx); err != nil {
		return err
	}
	// The count ends the work on a table that fills as fast as it is emptied.
	pending, err := a.CountPending(ctx)
	if err != nil {
		return err
	}
	var moved int64
	for move := (store.Move{More: true}); moved < pending && (move.More || move.Busy); moved += move.Moved {
		if move.Busy {
			_ = pause.For(ctx, 50*time.Millisecond) // The move tells of its end.
		}
		if move, err = a.Move(ctx); err != nil {
			return fmt.Errorf("after %d rows: %w", moved, err)
		}
	}
	left, err := a.CountPending(ctx)
	if err != nil {
		return err
	}
	return c.say(in.out, map[string]any{"table": a.Table.Name, "moved": moved, "pending": left},
		`Moved %s of %s to the log; %d pending. "handoff relay --adopt" sends them, and keeps adopting.`,
		admin.Count(moved, "row", "rows"), a.Table.Name, left)
}

func (c *adoptCommand) remove(ctx context.Context, in invocation, s *store.Store) error {
	name, removed, err := s.Disown(ctx, string(c.Table))
	if err != nil {
		return err
	}
	result := map[string]any{"table": name, "removed": removed}
	if removed {
		return c.say(in.out, result, "Removed the trigger of %s. The events in the log are still sent.", name)
	}
	return c.say(in.out, result, "%s has no trigger, and is out of the status until a relay adopts it again.", name)
}

func (c *adoptCommand) printSQL(ctx context.Context, in invocation, a *store.Adoption) (err error) {
	statements := a.MissingIndexes()
	if a.Table.Trigger {
		if statements, _, err = a.TriggerSQL(ctx); err != nil {
			return err
		}
	}
	return c.print(in.out, statements, func() {
		for _, statement := range statements {
			fmt.Fprintln(in.out, statement+";")
		}
	})
}

func printPlan(in invocation, p admin.Plan) {
	t := p.Table
	rows := [][]any{{"Table:", t.Name}, {"Id:", t.ID}, {"Topic:", cmp.Or(t.Topic, "(the table's name)")}, {"Key:", t.Key}, {"Type:", t.Type},
		{"Payload:", t.Payload}, {"Headers:", t.Headers}, {"Order:", p.Ordering}}
	switch {
	case p.TriggerInstalled:
		rows = append(rows, []any{"Trigger:", "installed"})
	case t.Trigger:
		rows = append(rows, []any{"Trigger:", "would be installed, to copy each new row; the rows that are there now would not be sent"})
	default:
		index := "present"
		if len(p.MissingIndexes) > 0 {
			index = "missing; run " + strings.Join(p.MissingIndexes, "; ")
		}
		rows = append(rows, []any{"Index:", index}, []any{"Would send:", admin.Count(p.Pending, "row", "rows") + " where " + p.Condition})
		if p.Neither > 0 {
			rows = append(rows, []any{"Would leave:", admin.Count(p.Neither, "row", "rows") + " whose status is neither pending nor done"})
		}
	}
	table(in.out, rows)
	if len(p.Topics) > 0 {
		rows = [][]any{{"TOPIC", "ROWS", "WOULD BE DEAD"}}
		for _, topic := range p.Topics {
			rows = append(rows, []any{topic.Topic, topic.Rows, topic.Unfit})
		}
		fmt.Fprintln(in.out)
		table(in.out, rows)
	}
}

// tableNote is a table's line in the status.
func tableNote(t admin.TableStatus) string {
	state := admin.Count(t.Pending, "row", "rows") + " pending"
	if t.Trigger {
		state = "adopted by a trigger"
	}
	return strings.TrimSuffix("table "+t.Name+": "+state+"; "+t.Stuck, "; ")
}
