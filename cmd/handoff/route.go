package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/store"
)

type routeCommands struct {
	List   routeListCommand   `cmd:"" help:"List the routes with their topics and destinations."`
	Pause  routePauseCommand  `cmd:"" help:"Stop a route's sending. Its events wait."`
	Resume routeResumeCommand `cmd:"" help:"Let a paused route go on."`
	Move   routeMoveCommand   `cmd:"" help:"Give a route another destination or another position."`
	Delete routeDeleteCommand `cmd:"" help:"Remove a route, so that retention no longer waits for it."`
}

type routeListCommand struct {
	databaseFlag
	jsonFlag
}

func (c *routeListCommand) Run(in invocation) error {
	return c.withStore(in, func(ctx context.Context, s *store.Store) error {
		routes, err := admin.Routes(ctx, s)
		if err != nil {
			return err
		}
		if len(routes) == 0 {
			return c.say(in.out, routes, noRoutes)
		}
		return c.print(in.out, routes, func() {
			rows := [][]any{{"ROUTE", "TOPICS", "DESTINATION", "PAUSED", "OWNER"}}
			for _, r := range routes {
				rows = append(rows, []any{r.Name, strings.Join(r.Topics, ","), r.Destination, r.Paused, r.Owner})
			}
			table(in.out, rows)
		})
	})
}

type routeChange struct {
	databaseFlag
	jsonFlag
	Name string `arg:"" help:"The route."`
}

func (c *routeChange) run(in invocation, result string, change func(context.Context, *store.Store) error) error {
	if err := c.withStore(in, change); err != nil {
		return err
	}
	return c.say(in.out, map[string]string{"route": c.Name, "result": result}, "Route %s is %s.", c.Name, result)
}

type routePauseCommand struct{ routeChange }

func (c *routePauseCommand) Run(in invocation) error {
	return c.run(in, "paused", func(ctx context.Context, s *store.Store) error { return s.SetPaused(ctx, c.Name, true) })
}

type routeResumeCommand struct{ routeChange }

func (c *routeResumeCommand) Run(in invocation) error {
	return c.run(in, "resumed", func(ctx context.Context, s *store.Store) error { return s.SetPaused(ctx, c.Name, false) })
}

// Its variables have names of their own: the relay's HANDOFF_TO and HANDOFF_FROM must not move a route by accident.
type routeMoveCommand struct {
	routeChange
	To    string `env:"HANDOFF_MOVE_TO" placeholder:"URL" help:"The new destination, which gets the backlog. Then start the relay with it."`
	From  string `env:"HANDOFF_MOVE_FROM" placeholder:"WHEN" help:"The new position: beginning, now, or a time such as 2030-01-31T18:00:00Z."`
	Force bool   `env:"HANDOFF_MOVE_FORCE" help:"Move the position even past undelivered events, which are then never sent."`
}

func (c *routeMoveCommand) Validate() error {
	if c.To == "" && c.From == "" {
		return errors.New("give --to, --from or both")
	}
	return nil
}

func (c *routeMoveCommand) Run(in invocation) error {
	start, err := store.ParseStart(c.From)
	if err != nil {
		return err
	}
	var destination string
	if c.To != "" {
		sink, err := openSink(routeConfig{To: literally(c.To)})
		if err != nil {
			return fmt.Errorf("to: %w", err)
		}
		destination = sink.Destination()
		closeSink(sink)
	}
	return c.run(in, "moved", func(ctx context.Context, s *store.Store) error {
		return s.Move(ctx, c.Name, destination, start, c.Force)
	})
}

type routeDeleteCommand struct {
	routeChange
	Force bool `env:"HANDOFF_DELETE_FORCE" help:"Delete it even with undelivered events, which are then never sent."`
}

func (c *routeDeleteCommand) Run(in invocation) error {
	return c.run(in, "deleted", func(ctx context.Context, s *store.Store) error { return s.Delete(ctx, c.Name, c.Force) })
}
