package delivery

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/handoff/handoff/internal/pause"
	"github.com/handoff/handoff/internal/store"
)

// A Chore is work that is done in steps. After each it rests for a multiple of the step's time,
// and for at least its interval unless there is more to do.
type Chore struct {
	Name     string
	Interval time.Duration
	Rest     int
	Step     func(context.Context) (more bool, err error)
}

// Repeat takes steps until ctx ends.
func (c Chore) Repeat(ctx context.Context, logger *slog.Logger) {
	for wait, failing := time.Duration(0), false; pause.For(ctx, wait) == nil; {
		began := time.Now()
		limited, cancel := context.WithTimeout(ctx, time.Minute)
		more, err := c.Step(limited)
		cancel()
		if wait = min(time.Duration(c.Rest)*time.Since(began), time.Minute); !more || err != nil {
			wait = max(wait, c.Interval)
		}
		if err != nil && ctx.Err() == nil && !failing {
			logger.Warn(c.Name+" failed; trying again later", "error", err)
		}
		failing = err != nil
	}
}

// expireClaims deletes expired claims until stop is called. Relays do it for dedupe keys,
// which are claimed in transactions that Handoff does not own, and inboxes for their own claims.
func (s *supervisor) expireClaims(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		// A tenth of the time deletes faster than the rest can claim.
		Chore{"deleting expired claims", 5 * time.Second, 9, s.Store.ExpireClaims}.Repeat(ctx, s.Logger)
	}()
	return func() {
		cancel()
		<-done
	}
}

// Forever is the retention that keeps every event.
const Forever = time.Duration(math.MaxInt64)

// Housekeeping is what every relay does beside delivering.
func Housekeeping(s *store.Store, keep time.Duration, logger *slog.Logger) []Chore {
	chores := []Chore{
		{"indexing for search", 5 * time.Second, 9, s.Indexer().Step},
		{"taking samples", store.SampleEvery, 50, s.Sampler(keep).Step},
	}
	if keep != Forever {
		chores = append(chores, retention(s, keep, logger))
	}
	return chores
}

// retention deletes old events. Every relay does so; the steps take turns under a lock.
// A rest of twice the step leaves most of the time, and SQLite's write lock, to others.
func retention(s *store.Store, keep time.Duration, logger *slog.Logger) Chore {
	return Chore{
		Name: "retention", Interval: min(max(keep/10, 100*time.Millisecond), 30*time.Second), Rest: 2,
		Step: func(ctx context.Context) (bool, error) {
			trim, err := s.Trim(ctx, keep)
			if trim.Unrouted > 0 {
				logger.Error(`events that no route takes are kept as dead; see "handoff dead list"`, "count", trim.Unrouted)
			}
			return trim.More, err
		},
	}
}

// UnlessRelayed returns the chore for a consumer. Where the log has a route, its relays do the work, with their own retention.
func (c Chore) UnlessRelayed(s *store.Store) Chore {
	step := c.Step
	c.Step = func(ctx context.Context) (bool, error) {
		routes, err := s.Routes(ctx)
		if err != nil || slices.ContainsFunc(routes, func(r store.Route) bool { return r.Kind == store.LogRoute }) {
			return false, err
		}
		return step(ctx)
	}
	return c
}
