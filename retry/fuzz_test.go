package retry

import (
	"math/big"
	"net/http"
	"strings"
	"testing"
	"time"
)

func FuzzRetryAfterIsBounded(f *testing.F) {
	const date = "Thu, 31 Jan 2030 18:00:00 GMT"
	for _, seed := range []string{"", "0", " 120 ", "-1", "1.5", "4294967296", "99999999999999999999", "9999999999x", date, "Fri, 31 Dec 9999 23:59:59 GMT"} {
		f.Add(seed, date)
	}
	f.Fuzz(func(t *testing.T, value, date string) {
		delay, asked := retryAfter(http.Header{"Retry-After": {value}, "Date": {date}})
		if value = strings.TrimSpace(value); delay < 0 || delay > maxRetryAfter || asked != (value != "") {
			t.Fatalf("%v, asked: %v", delay, asked)
		}
		if _, err := http.ParseTime(value); err == nil {
			return
		}
		var want time.Duration
		if seconds, ok := new(big.Int).SetString(value, 10); ok && strings.Trim(value, "0123456789") == "" {
			if want = maxRetryAfter; seconds.Cmp(big.NewInt(int64(maxRetryAfter/time.Second))) < 0 {
				want = time.Duration(seconds.Int64()) * time.Second
			}
		}
		if delay != want {
			t.Errorf("got %v, want %v", delay, want)
		}
	})
}
