package relay

import (
	"context"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/handoff/handoff/internal/store"
)

// Forever is the retention that keeps every event.
const Forever = time.Duration(math.MaxInt64)

const defaultRetention = 7 * 24 * time.Hour

func keepHouse(ctx context.Context, chores *sync.WaitGroup, s *store.Store, keep time.Duration, logger *slog.Logger) {
	chores.Go(func() { retain(ctx, s, keep, logger) })
}

// retain deletes old events in small steps until ctx ends. Every relay does so; the steps take turns under a lock.
func retain(ctx context.Context, s *store.Store, keep time.Duration, logger *slog.Logger) {
	if keep == Forever {
		return
	}
	interval := min(max(keep/10, 100*time.Millisecond), 30*time.Second)
	for wait := time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		began := time.Now()
		step, cancel := context.WithTimeout(ctx, time.Minute)
		trim, err := s.Trim(step, keep)
		cancel()
		if wait = interval; trim.More {
			wait = 2 * time.Since(began) // Leaves most of the time, and SQLite's write lock, to others.
		}
		if err != nil && ctx.Err() == nil {
			logger.Warn("retention failed; trying again later", "error", err)
		}
		if trim.Unrouted > 0 {
			logger.Error(`events that no route takes are kept as dead; see "handoff dead list"`, "count", trim.Unrouted)
		}
	}
}
