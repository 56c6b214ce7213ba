package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/store"
)

// Its variables have names of their own: the HANDOFF_KEY or HANDOFF_FORCE of another command must erase nothing.
type eraseCommand struct {
	databaseFlag
	jsonFlag
	Key    string `env:"HANDOFF_ERASE_KEY" required:"" help:"The key whose payloads, headers, errors and stored responses are blanked."`
	Topic  string `env:"HANDOFF_ERASE_TOPIC" help:"Only in this topic. The default is all topics."`
	DryRun bool   `env:"HANDOFF_ERASE_DRY_RUN" help:"Say what would be erased, and change nothing."`
	Force  bool   `env:"HANDOFF_ERASE_FORCE" help:"Erase undelivered events too, which are then never sent."`
}

func (c *eraseCommand) Run(in invocation) error {
	return c.withStore(in, func(ctx context.Context, s *store.Store) error {
		erase := admin.Erase
		if c.DryRun {
			erase = admin.PlanErase
		}
		erasure, err := erase(ctx, s, admin.EraseRequest{Key: c.Key, Topic: c.Topic, Force: c.Force})
		if errors.Is(err, admin.ErrUndelivered) {
			return fmt.Errorf("%w (--force)", err)
		} else if err != nil {
			return err
		}
		return c.print(in.out, erasure, func() { printLines(in.out, erasure.Sentences()...) })
	})
}
