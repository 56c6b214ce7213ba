package delivery

import (
	"context"
	"time"
)

// expireEvery is the pause after a step that left no expired claim.
const expireEvery = 5 * time.Second

// expireClaims deletes expired claims in small steps until stop is called. Relays do it for dedupe keys,
// which are claimed in transactions that Handoff does not own, and inboxes for their own claims.
func (s *supervisor) expireClaims(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for wait := time.Duration(0); ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(wait):
			}
			began := time.Now()
			more, err := s.Store.ExpireClaims(ctx)
			if wait = expireEvery; more {
				wait = 9 * time.Since(began) // A tenth of the time deletes faster than the rest can claim.
			}
			if err != nil && ctx.Err() == nil {
				s.Logger.Warn("expired claims were not deleted; trying again later", "error", err)
				wait = time.Minute
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
