package delivery

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/handoff/handoff/cdc"
	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/pause"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/retry"
)

// A feed is the one stream of changes that the sessions of a process share. Without a source it is never up.
type feed struct {
	source cdc.Source
	logger *slog.Logger
	// wakes has a channel for each route.
	wakes map[string]chan struct{}

	stop    context.CancelFunc // set while the stream is wanted; the supervisor's alone
	running sync.WaitGroup

	upSince atomic.Pointer[time.Time] // nil while it is down
	newest  atomic.Int64
	noticed atomic.Bool // since the supervisor last looked
	trouble atomic.Pointer[string]
}

func newFeed(config Config) *feed {
	f := &feed{source: config.Source, logger: config.Logger, wakes: map[string]chan struct{}{}}
	for _, route := range config.Routes {
		f.wakes[route.Name] = make(chan struct{}, 1)
	}
	return f
}

// check refuses a start with wrong settings. A stream that merely cannot be reached stops no delivery.
func (f *feed) check(ctx context.Context) error {
	if f.source == nil {
		return nil
	}
	err := f.source.Check(ctx)
	if outcome, _ := retry.Classify(err); outcome == retry.Rejected {
		return store.Refusal(fmt.Errorf("cdc: %w", err))
	}
	return nil
}

// want starts or stops the stream. A standby has none, and so takes up no slot.
func (f *feed) want(ctx context.Context, wanted bool) {
	switch {
	case wanted && f.stop == nil && f.source != nil:
		ctx, f.stop = context.WithCancel(ctx)
		f.running.Go(func() { f.follow(ctx) })
	case !wanted && f.stop != nil:
		f.stop()
		f.running.Wait()
		f.stop = nil
	}
}

var feedBackoff = retry.Backoff{Initial: 100 * time.Millisecond, Max: 10 * time.Second}

func (f *feed) follow(ctx context.Context) {
	defer f.trouble.Store(nil)
	for failures := 1; ; failures++ {
		err := f.source.Follow(ctx, f.notice)
		if since := f.upSince.Swap(nil); since != nil && time.Since(*since) > feedBackoff.Max || err == nil {
			failures = 1
		}
		if f.wake(); ctx.Err() != nil {
			return
		}
		if err != nil {
			text := "change data capture is down, so the route polls: " + lanes.ErrorText(err)
			if f.trouble.Swap(&text) == nil {
				f.logger.Warn("change data capture is down; polling until it is back", "error", err)
			}
		}
		if pause.For(ctx, feedBackoff.Delay(failures)) != nil {
			return
		}
	}
}

func (f *feed) notice(newest int64) {
	f.newest.Store(newest)
	if f.upSince.Load() == nil {
		f.upSince.Store(new(time.Now()))
		f.trouble.Store(nil)
		f.logger.Info("change data capture is up")
	}
	f.noticed.Store(true)
	f.wake()
}

func (f *feed) wake() {
	for _, wake := range f.wakes {
		signal(wake)
	}
}

// overlap is how long polling goes on beside a new stream, for commits that were logged before it began and show after.
const overlap = time.Second

// trusted reports whether every commit will bring a notice.
func (f *feed) trusted() bool {
	since := f.upSince.Load()
	return since != nil && time.Since(*since) > overlap
}

// quiet reports whether the log cannot have changed since the last call.
func (f *feed) quiet() bool { return !f.noticed.Swap(false) && f.trusted() }
