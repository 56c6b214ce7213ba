package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/pause"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

// A runner is a consumer with its receiver.
type runner struct {
	*Consumer
	receiver transport.Receiver
	parked   chan struct{}
	// lastErr is why the last session ended, until one goes well.
	lastErr atomic.Pointer[string]
}

var (
	sessionBackoff = retry.Backoff{Initial: 50 * time.Millisecond, Max: 2 * time.Second}

	errStopped = errors.New("the consumer is stopping")
	errClosed  = errors.New(`the consumer is paused or deleted; see "handoff route list"`)
)

// healthyAfter is how long a session that gets no message must last to count as a recovery.
const healthyAfter = 10 * time.Second

// run receives until ctx ends. Any failure ends the session, and the next starts from what is not acknowledged.
func (r *runner) run(ctx context.Context) {
	for failures := 1; ; failures++ {
		err := r.session(ctx)
		if ctx.Err() != nil {
			return
		}
		text := lanes.ErrorText(cmp.Or(err, errors.New("the receiver stopped")))
		last := r.lastErr.Swap(&text)
		if last == nil {
			failures = 1
		}
		if last == nil || *last != text {
			r.options.Logger.Warn("receiving is interrupted; trying again", "from", r.receiver.Source(), "error", text)
		}
		if pause.For(ctx, sessionBackoff.Delay(failures)) != nil {
			return
		}
	}
}

func (r *runner) healthy() {
	if r.lastErr.Swap(nil) != nil {
		r.options.Logger.Info("receiving again", "from", r.receiver.Source())
	}
}

func (r *runner) trouble() string {
	if text := r.lastErr.Load(); text != nil {
		return "receiving is interrupted: " + *text
	}
	return ""
}

// probe keeps a session from taking events that it could not apply.
func (r *runner) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	tx, view, err := r.store.BeginInbox(ctx, r.name, nil)
	if err != nil {
		return fmt.Errorf("the database fails: %w", err)
	}
	if tx.Rollback(); !view.Open {
		return errClosed
	}
	return nil
}

// session is one call of Receive, with its workers.
func (r *runner) session(stop context.Context) error {
	if err := r.probe(stop); err != nil {
		return err
	}
	defer time.AfterFunc(healthyAfter, r.healthy).Stop()
	q := newQueue(r.options.Batch)
	receiving, end := context.WithCancelCause(stop)
	// The batches in hand may finish, whatever ends the session.
	working, abort := context.WithCancel(context.WithoutCancel(stop))
	var closing, workers sync.WaitGroup
	closing.Go(func() {
		<-receiving.Done()
		q.close(errStopped)
		select {
		case <-time.After(r.options.StopTimeout):
			abort()
		case <-working.Done():
		}
	})
	for range r.options.Workers {
		workers.Go(func() { end(r.work(working, q)) })
	}
	end(r.receiver.Receive(receiving, transport.Intake{
		Consumer: r.name, MaxPayload: r.options.MaxPayload,
		Take: func(ctx context.Context, m transport.Message) error { return q.add(ctx, r.admit(m)) },
	}))
	workers.Wait()
	abort()
	closing.Wait()
	return context.Cause(receiving)
}

// work settles batches until the queue closes, and returns why it did.
func (r *runner) work(ctx context.Context, q *queue) error {
	for {
		messages := q.next()
		if messages == nil {
			return q.closed // It no longer changes.
		}
		b := batch{runner: r}
		if err := b.settle(ctx, messages); err != nil {
			if !errors.Is(err, errClosed) {
				err = fmt.Errorf("the database fails: %w", err)
			}
			q.close(err) // Before the keys are free, or their later events would go first.
			for _, m := range messages[b.done:] {
				m.Done(err)
			}
			return err
		}
		q.finish(messages, b.pace)
		r.healthy()
	}
}
