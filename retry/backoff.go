package retry

import (
	"cmp"
	"math/rand/v2"
	"time"
)

// A Backoff is a delay that doubles with each failure, up to a cap.
type Backoff struct {
	// Initial is the delay after the first failure. The default is one second.
	Initial time.Duration
	// Max caps the delay. The default is ten minutes.
	Max time.Duration
}

// Delay returns how long to wait after the given number of failures in a row, counted from 1.
// It is up to a quarter shorter at random, so that what failed together does not return together.
func (b Backoff) Delay(failures int) time.Duration {
	delay := cmp.Or(max(b.Initial, 0), time.Second)
	limit := cmp.Or(max(b.Max, 0), max(10*time.Minute, delay))
	for ; failures > 1 && delay < limit; failures-- {
		delay += min(delay, limit-delay)
	}
	delay = min(delay, limit)
	return delay - rand.N(delay/4+1) //nolint:gosec // Jitter needs no secrecy.
}
