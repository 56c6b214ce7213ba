package retry

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// maxRetryAfter keeps one wrong header from holding a key for years.
const maxRetryAfter = 24 * time.Hour

// A StatusError is an HTTP answer that confirms nothing. It holds no text of the server's, which could
// repeat a secret.
type StatusError struct {
	// Code is the HTTP status code.
	Code int
}

func (e *StatusError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("answered %d %s", e.Code, http.StatusText(e.Code)))
}

// CheckResponse returns nil for a 2xx answer, and otherwise a [*StatusError] marked with its outcome:
//
//   - 408, 425, 429, 5xx, and 409 with Retry-After have [Failed], with the delay that Retry-After asks for;
//   - 401, 403, 404, 410 and redirects are an [Outage];
//   - any other 4xx is [Rejected].
//
// It leaves the body alone.
func CheckResponse(response *http.Response) error {
	code := response.StatusCode
	if code/100 == 2 {
		return nil
	}
	err := &StatusError{code}
	delay, asked := retryAfter(response.Header)
	switch code {
	case http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests:
		return After(err, delay)
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusGone:
		return Down(err)
	}
	switch {
	case code >= http.StatusInternalServerError, code == http.StatusConflict && asked:
		return After(err, delay)
	case code >= http.StatusBadRequest:
		return Reject(err)
	default:
		return Down(err)
	}
}

// retryAfter returns the delay that the header asks for, and whether it is there. One that cannot be
// read still says that the server expects another attempt.
func retryAfter(header http.Header) (time.Duration, bool) {
	value := strings.TrimSpace(header.Get("Retry-After"))
	if value != "" && strings.Trim(value, "0123456789") == "" {
		seconds, _ := strconv.ParseUint(value, 10, 32) // One that is too large comes back as the largest.
		return min(time.Duration(seconds)*time.Second, maxRetryAfter), true
	}
	at, err := http.ParseTime(value)
	if err != nil {
		return 0, value != ""
	}
	// The date is on the server's clock, and ours may be wrong.
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(max(at.Sub(now), 0), maxRetryAfter), true
}
