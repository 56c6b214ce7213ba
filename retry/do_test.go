package retry_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/handoff/handoff/retry"
)

func TestDoStopsWhenItShould(t *testing.T) {
	for name, test := range map[string]struct {
		policy    retry.Policy
		err       error
		calls     int
		exhausted bool
	}{
		"success":        {calls: 1},
		"failure":        {err: errBoom, calls: 5, exhausted: true},
		"outage":         {policy: retry.Policy{Attempts: 2}, err: retry.Unreachable(errBoom), calls: 2, exhausted: true},
		"rejection":      {err: retry.Reject(errBoom), calls: 1},
		"cancellation":   {policy: retry.Policy{Retryable: func(error) bool { return true }}, err: context.Canceled, calls: 1},
		"predicate":      {policy: retry.Policy{Retryable: func(error) bool { return false }}, err: errBoom, calls: 1},
		"too long delay": {err: retry.After(errBoom, time.Hour), calls: 1, exhausted: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			calls := 0
			var lastCall time.Time
			err := retry.Do(t.Context(), test.policy, func(context.Context) error {
				calls, lastCall = calls+1, time.Now()
				return test.err
			})
			if calls != test.calls || !errors.Is(err, test.err) || errors.Is(err, retry.ErrExhausted) != test.exhausted || time.Since(lastCall) != 0 {
				t.Errorf("%s: %d calls, %v, %v after the last", name, calls, err, time.Since(lastCall))
			}
		})
	}
}

func TestDoWaitsForTheLongerOfBackoffAndRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		script := []error{retry.After(errBoom, time.Minute), retry.After(errBoom, time.Millisecond), nil}
		var delays []time.Duration
		policy := retry.Policy{OnRetry: func(_ int, _ error, delay time.Duration) { delays = append(delays, delay) }}
		start := time.Now()
		got, err := retry.Value(t.Context(), policy, func(context.Context) (int, error) { return len(delays), script[len(delays)] })
		if got != 2 || err != nil || delays[0] != time.Minute || delays[1] < 1500*time.Millisecond || time.Since(start) != delays[0]+delays[1] {
			t.Errorf("got %d, %v after %v with delays %v", got, err, time.Since(start), delays)
		}
	})
}

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestAttemptThatTimesOutIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got, err := retry.Value(t.Context(), retry.Policy{Attempts: 2}, func(ctx context.Context) (string, error) {
			if deadline, _ := ctx.Deadline(); time.Until(deadline) != 30*time.Second {
				t.Errorf("the attempt has %v", time.Until(deadline))
			}
			return "partial", hang(ctx)
		})
		if got != "" || !errors.Is(err, retry.ErrExhausted) || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func TestCancellationIsNeverRetriedAndIsNoTimeout(t *testing.T) {
	for name, after := range map[string]time.Duration{"in the attempt": time.Second, "in the wait": 30*time.Second + time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(after, cancel)
			start, calls := time.Now(), 0
			for range 2 { // The second time, the context has ended before the first attempt.
				err := retry.Do(ctx, retry.Policy{}, func(ctx context.Context) error { calls++; return hang(ctx) })
				if calls != 1 || time.Since(start) != after || !errors.Is(err, context.Canceled) ||
					errors.Is(err, context.DeadlineExceeded) || errors.Is(err, retry.ErrExhausted) {
					t.Errorf("%s: %d calls, %v after %v", name, calls, err, time.Since(start))
				}
			}
		})
	}
}

func TestSuccessCountsThoughTheContextHasEnded(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if err := retry.Do(ctx, retry.Policy{}, func(context.Context) error { cancel(); return nil }); err != nil {
		t.Error(err)
	}
}
