package retry_test

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/handoff/handoff/retry"
)

var errBoom = errors.New("boom")

func TestOutermostMarkerDecides(t *testing.T) {
	for i, test := range []struct {
		err         error
		outcome     string
		delay       time.Duration
		unreachable bool
	}{
		{errBoom, "failed", 0, false},
		{retry.After(errBoom, time.Minute), "failed", time.Minute, false},
		{fmt.Errorf("wrapped: %w", retry.Reject(errBoom)), "rejected", 0, false},
		{retry.Down(errBoom), "outage", 0, false},
		{retry.PartlyDown(errBoom), "outage", 0, false},
		{retry.Unreachable(errBoom), "outage", 0, true},
		{retry.Reject(retry.After(errBoom, time.Minute)), "rejected", 0, false},
	} {
		outcome, delay := retry.Classify(test.err)
		if outcome.String() != test.outcome || delay != test.delay ||
			errors.Is(test.err, retry.ErrUnreachable) != test.unreachable || !errors.Is(test.err, errBoom) {
			t.Errorf("%d: got %v after %v, want %+v", i, outcome, delay, test)
		}
	}
}

func TestMarkedNilIsConfirmed(t *testing.T) {
	for _, err := range []error{nil, retry.Reject(nil), retry.After(nil, 1), retry.Down(nil), retry.PartlyDown(nil), retry.Unreachable(nil)} {
		if outcome, _ := retry.Classify(err); err != nil || outcome != retry.Confirmed {
			t.Errorf("got %v, %v", err, outcome)
		}
	}
}

func TestBackoffDoublesUpToItsCapWithJitter(t *testing.T) {
	for _, test := range []struct {
		backoff  retry.Backoff
		failures int
		want     time.Duration
	}{
		{retry.Backoff{}, 0, time.Second},
		{retry.Backoff{}, 1, time.Second},
		{retry.Backoff{}, 4, 8 * time.Second},
		{retry.Backoff{}, math.MaxInt, 10 * time.Minute},
		{retry.Backoff{Initial: -1, Max: -1}, 2, 2 * time.Second},
		{retry.Backoff{Initial: time.Hour}, 3, time.Hour},
		{retry.Backoff{Max: time.Millisecond}, 1, time.Millisecond},
		{retry.Backoff{Max: math.MaxInt64}, 1000, math.MaxInt64},
	} {
		seen := map[time.Duration]bool{}
		for range 100 {
			delay := test.backoff.Delay(test.failures)
			if seen[delay] = true; delay > test.want || delay < test.want-test.want/4 {
				t.Fatalf("%+v: got %v", test, delay)
			}
		}
		if len(seen) == 1 {
			t.Errorf("%+v: no jitter", test)
		}
	}
}

func TestRetryAfterIsReadInBothForms(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		date := func(d time.Duration) string { return time.Now().Add(d).UTC().Format(http.TimeFormat) }
		for _, test := range []struct {
			value, date string
			want        time.Duration
		}{
			{"0", "", 0}, {" 120 ", "", 2 * time.Minute}, {"-5", "", 0}, {"soon", "", 0},
			{"99999999999999999999999", "", 24 * time.Hour},
			{date(time.Minute), "", time.Minute}, {date(-time.Minute), "", 0}, {date(1000 * time.Hour), "", 24 * time.Hour},
			{date(61 * time.Minute), date(time.Hour), time.Minute}, // The clocks differ by an hour.
		} {
			header := http.Header{"Retry-After": {test.value}, "Date": {test.date}}
			outcome, delay := retry.Classify(retry.CheckResponse(&http.Response{StatusCode: http.StatusConflict, Header: header}))
			if outcome != retry.Failed || delay != test.want {
				t.Errorf("%+v: got %v after %v", test, outcome, delay)
			}
		}
	})
}

func TestConflictWithoutRetryAfterIsRejected(t *testing.T) {
	err := retry.CheckResponse(&http.Response{StatusCode: http.StatusConflict})
	status, ok := errors.AsType[*retry.StatusError](err)
	if outcome, _ := retry.Classify(err); outcome != retry.Rejected || !ok || status.Code != http.StatusConflict {
		t.Errorf("got %v, %v", outcome, err)
	}
}
