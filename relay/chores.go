package relay

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/handoff/handoff/internal/store"
)

// keepHouse starts what every relay does beside delivering, until ctx ends.
func keepHouse(ctx context.Context, chores *sync.WaitGroup, s *store.Store, keep time.Duration, logger *slog.Logger) {
	chores.Go(func() { retain(ctx, s, keep, logger) })
	chores.Go(func() { chore{"indexing for search", 5 * time.Second, 9}.repeat(ctx, logger, s.Indexer().Step) })
	chores.Go(func() { chore{"taking samples", store.SampleEvery, 50}.repeat(ctx, logger, s.Sampler(keep).Step) })
}

// A chore is work that is done in steps. After each it rests for a multiple of the step's time,
// and for at least its interval unless there is more to do.
type chore struct {
	name     string
	interval time.Duration
	rest     int
}

func (c chore) repeat(ctx context.Context, logger *slog.Logger, step func(context.Context) (more bool, err error)) {
	for wait, failing := time.Duration(0), false; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		began := time.Now()
		limited, cancel := context.WithTimeout(ctx, time.Minute)
		more, err := step(limited)
		cancel()
		if wait = min(time.Duration(c.rest)*time.Since(began), time.Minute); !more {
			wait = max(wait, c.interval)
		}
		if err != nil && ctx.Err() == nil && !failing {
			logger.Warn(c.name+" failed; trying again later", "error", err)
		}
		failing = err != nil
	}
}
