package retry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/handoff/handoff/internal/pause"
)

// ErrExhausted is matched, with [errors.Is], when [Do] gave up on an error that more attempts might have overcome.
var ErrExhausted = errors.New("gave up")

// A Policy says how often and how patiently to try. Zero and negative values mean the default.
type Policy struct {
	// Attempts is the most calls, the first included. The default is 5.
	Attempts int
	// Timeout bounds each attempt, through its context. The default is 30 seconds.
	Timeout time.Duration
	// Backoff is the delay between attempts, unless an error asks for a longer one.
	Backoff Backoff
	// MaxRetryAfter is the longest delay that an error may ask for. Beyond it, [Do] gives up at once
	// rather than try too early. The default is 5 minutes.
	MaxRetryAfter time.Duration
	// Retryable, if set, is asked about each error that would be retried, and can make it final.
	Retryable func(err error) bool
	// OnRetry, if set, is called before each wait, with the number of the attempt that failed.
	OnRetry func(attempt int, err error, delay time.Duration)
}

// Do calls attempt until it returns nil, its error is final, the policy is used up, or ctx ends.
//
// An error is final if it is marked by [Reject], is [context.Canceled], or is refused by Retryable; Do
// returns it as it is. Otherwise the result wraps the last error, and either [ErrExhausted] or the error
// of ctx. An outage spends an attempt here, because a caller is waiting.
func Do(ctx context.Context, policy Policy, attempt func(ctx context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for n := 1; ; n++ {
		err := policy.try(ctx, attempt)
		outcome, asked := Classify(err)
		switch {
		case outcome == Confirmed, outcome == Rejected:
			return err
		case ctx.Err() != nil:
			return interrupted(ctx, err)
		case errors.Is(err, context.Canceled), policy.Retryable != nil && !policy.Retryable(err):
			return err
		case n >= cmp.Or(max(policy.Attempts, 0), 5):
			return fmt.Errorf("%w after attempt %d: %w", ErrExhausted, n, err)
		case asked > cmp.Or(max(policy.MaxRetryAfter, 0), 5*time.Minute):
			return fmt.Errorf("%w, being asked to wait %v: %w", ErrExhausted, asked, err)
		}
		delay := max(policy.Backoff.Delay(n), asked)
		if policy.OnRetry != nil {
			policy.OnRetry(n, err, delay)
		}
		if pause.For(ctx, delay) != nil {
			return interrupted(ctx, err)
		}
	}
}

// Value is [Do] for a function with a result. With an error it returns the zero value.
func Value[T any](ctx context.Context, policy Policy, attempt func(ctx context.Context) (T, error)) (T, error) {
	var result T
	err := Do(ctx, policy, func(ctx context.Context) error {
		value, err := attempt(ctx)
		if err == nil {
			result = value
		}
		return err
	})
	return result, err
}

func (p Policy) try(ctx context.Context, attempt func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(max(p.Timeout, 0), 30*time.Second))
	defer cancel()
	return attempt(ctx)
}

func interrupted(ctx context.Context, last error) error {
	switch {
	case errors.Is(last, ctx.Err()):
		return last
	case errors.Is(last, context.DeadlineExceeded):
		// A cancelled call must not also match as timed out.
		return fmt.Errorf("%w; the last attempt: %s", ctx.Err(), last.Error())
	default:
		return fmt.Errorf("%w; the last attempt: %w", ctx.Err(), last)
	}
}
