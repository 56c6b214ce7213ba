package inbox

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/retry"
)

// databaseTimeout bounds a transaction beside the time that its handlers may take.
const databaseTimeout = 30 * time.Second

// survive turns a panic in the user's code into an error.
func (c *Consumer) survive(what string, err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("%s panicked: %v", what, p)
		c.options.Logger.Error(what+" panicked", "panic", p, "stack", string(debug.Stack()))
	}
}

func (c *Consumer) claimOf(e *event.Event) (claim store.Claim, err error) {
	defer c.survive("ClaimKey", &err)
	var businessKey string
	if c.options.ClaimKey != nil {
		businessKey = c.options.ClaimKey(*e)
	}
	return store.InboxClaim(c.name, e, businessKey), nil
}

func (c *Consumer) call(ctx context.Context, tx db.Tx, e *event.Event) (err error) {
	defer c.survive("the handler", &err)
	ctx = event.WithCause(ctx, e.ID)
	if c.options.Around == nil {
		return c.handler(ctx, tx, *e)
	}
	return c.options.Around(ctx, c.name, *e, func(ctx context.Context) error { return c.handler(ctx, tx, *e) })
}

// tooOld reports whether the claim of an earlier delivery could have expired by now.
func (c *Consumer) tooOld(e *event.Event, now time.Time) bool {
	return !e.Time.IsZero() && now.Sub(e.Time) > c.options.Retention
}

// applyAlone applies one valid event. The age of a parked one was judged when it came, or by the person who retried it.
func (c *Consumer) applyAlone(ctx context.Context, e event.Event, parked bool) (err error) {
	outcome := Applied
	defer func() {
		if err != nil {
			outcome = Failed
		}
		c.observe(outcome, 1)
	}()
	claim, err := c.claimOf(&e)
	if err != nil {
		return retry.Reject(err)
	}
	tx, view, err := c.store.BeginInbox(ctx, c.name, nil)
	if err != nil {
		return retry.Unreachable(err)
	}
	defer tx.Rollback()
	verdicts, err := c.store.TakeClaims(ctx, tx, []store.Claim{claim}, c.options.Retention)
	switch {
	case err != nil:
		return retry.Unreachable(err)
	case verdicts[0] == store.Duplicate:
		outcome = Duplicate
		return nil
	case verdicts[0] == store.Conflict:
		return retry.Reject(errConflict)
	case !parked && c.tooOld(&e, view.Now):
		return retry.Reject(errTooOld)
	}
	if err = c.call(ctx, tx, &e); err == nil {
		err = c.store.CommitLent(ctx, tx)
	}
	if tx.Rollback(); err != nil && ctx.Err() == nil {
		if _, down := c.store.Now(ctx); down != nil && ctx.Err() == nil {
			return retry.Unreachable(down) // Not the event's fault.
		}
	}
	return err
}
