package relay

import (
	"context"
	"log/slog"
	"math"
	"time"

	"github.com/handoff/handoff/internal/store"
)

// Forever is the retention that keeps every event.
const Forever = time.Duration(math.MaxInt64)

const defaultRetention = 7 * 24 * time.Hour

// retain deletes old events in small steps until ctx ends. Every relay does so; the steps take turns under a lock.
func retain(ctx context.Context, s *store.Store, keep time.Duration, logger *slog.Logger) {
	if keep == Forever {
		return
	}
	interval := min(max(keep/10, 100*time.Millisecond), 30*time.Second)
	// A pause of twice the step leaves most of the time, and SQLite's write lock, to others.
	chore{"retention", interval, 2}.repeat(ctx, logger, func(ctx context.Context) (bool, error) {
		trim, err := s.Trim(ctx, keep)
		if trim.Unrouted > 0 {
			logger.Error(`events that no route takes are kept as dead; see "handoff dead list"`, "count", trim.Unrouted)
		}
		return trim.More, err
	})
}
