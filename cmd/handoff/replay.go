package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/store"
)

// Its variables have names of their own: those of the relay and of other commands must not select a replay by accident.
type replayCommand struct {
	databaseFlag
	jsonFlag
	Route  string  `env:"HANDOFF_REPLAY_ROUTE" xor:"route" placeholder:"NAME" help:"The route whose events are sent again. It may be left out if there is only one."`
	Since  string  `env:"HANDOFF_REPLAY_SINCE" xor:"since" placeholder:"WHEN" help:"Only events enqueued at or after a time, such as 2030-01-31T18:00:00Z, or 90m for that long ago."`
	Until  string  `env:"HANDOFF_REPLAY_UNTIL" xor:"until" placeholder:"WHEN" help:"Only events enqueued before a time."`
	Topic  string  `env:"HANDOFF_REPLAY_TOPIC" xor:"topic" placeholder:"GLOB" help:"Only events of these topics, with commas between them."`
	Key    string  `env:"HANDOFF_REPLAY_KEY" xor:"key" help:"Only events of this key."`
	All    bool    `env:"HANDOFF_REPLAY_ALL" xor:"all" help:"Allow a replay without any of these bounds."`
	Rate   float64 `env:"HANDOFF_REPLAY_RATE" xor:"rate" placeholder:"N" help:"Send at most this many events a second."`
	DryRun bool    `env:"HANDOFF_REPLAY_DRY_RUN" xor:"mode" help:"Say what would be duplicated and what left out, and send nothing."`
	Detach bool    `env:"HANDOFF_REPLAY_DETACH" xor:"mode" help:"Start the replay without waiting for it."`
	Follow string  `env:"HANDOFF_REPLAY_FOLLOW" xor:"route,since,until,topic,key,all,rate,mode" placeholder:"NAME" help:"Wait for a replay that was started earlier."`
}

type replayResult struct {
	Plan     *admin.ReplayPlan     `json:"plan,omitempty"`
	Progress *admin.ReplayProgress `json:"progress,omitempty"`
}

func (c *replayCommand) Run(in invocation) error {
	return c.withStore(in, func(ctx context.Context, s *store.Store) error {
		if c.Follow != "" {
			return c.follow(in, s, c.Follow, nil)
		}
		start := admin.StartReplay
		if c.DryRun {
			start = admin.PlanReplay
		}
		plan, err := start(ctx, s, admin.ReplayRequest{
			Route: c.Route, Since: c.Since, Until: c.Until, Topics: c.Topic, Key: c.Key, All: c.All, Rate: c.Rate,
		})
		if errors.Is(err, admin.ErrUnbounded) {
			return fmt.Errorf("%w (--since, --until, --topic, --key, --all)", err)
		} else if err != nil {
			return err
		}
		if !c.JSON {
			printLines(in.out, plan.Sentences()...)
		}
		if plan.Name != "" && !c.Detach {
			printLines(in.log, "Started "+plan.Name+".")
			return c.follow(in, s, plan.Name, &plan)
		}
		return c.print(in.out, replayResult{Plan: &plan}, func() {
			if plan.Name != "" {
				printLines(in.out, fmt.Sprintf("Started %s; %s.", plan.Name, replayHints(plan.Name)))
			} else {
				printLines(in.out, "Nothing was sent.")
			}
			if plan.Events > 0 && plan.Waits != "" {
				printLines(in.out, "Note: "+plan.Waits+".")
			}
		})
	})
}

// follow succeeds only if the replay finishes. It has no deadline, unlike each of its queries.
func (c *replayCommand) follow(in invocation, s *store.Store, name string, plan *admin.ReplayPlan) error {
	progress, err := watchReplay(in, s, name)
	switch {
	case err != nil && in.Err() != nil:
		return fmt.Errorf("stopped waiting, but the replay goes on; %s", replayHints(name))
	case err != nil && (plan != nil || progress.Name != ""):
		return fmt.Errorf("%w; the replay goes on; %s", err, replayHints(name))
	case err != nil:
		return err
	}
	err = c.say(in.out, replayResult{plan, &progress}, "Sent %d of %s.", progress.Sent, admin.Count(progress.Total, "event", "events"))
	switch progress.State {
	case admin.ReplayCancelled:
		return errors.New("the replay was cancelled")
	case admin.ReplayRunning:
		return fmt.Errorf(`the replay cannot finish while %s; see "handoff dead list --route %s", and retry or skip; %s`,
			admin.Count(progress.Dead, "event is dead", "events are dead"), name, replayHints(name))
	}
	return err
}

func replayHints(name string) string {
	return fmt.Sprintf(`follow it with "handoff replay --follow %s", or cancel it with "handoff route delete %[1]s"`, name)
}
