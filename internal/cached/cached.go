// Package cached lets any number of callers share one slow answer, so that an open endpoint cannot load the database.
package cached

import (
	"context"
	"time"
)

// Func returns a function that calls read with a deadline, never twice at once, and repeats its result or error
// for keep after it has returned. The context is no caller's, since the others wait for the same answer.
func Func[T any](keep, timeout time.Duration, read func(context.Context) (T, error)) func() (T, error) {
	var (
		turn    = make(chan struct{}, 1) // A lock under which testing/synctest lets time pass.
		expires time.Time
		value   T
		err     error
	)
	return func() (T, error) {
		asked := time.Now() // Before the wait, so that nobody waits for a second read.
		turn <- struct{}{}
		defer func() { <-turn }()
		if !asked.Before(expires) {
			ctx, cancel := context.WithTimeout(context.Background(), timeout)
			defer cancel()
			value, err = read(ctx)
			expires = time.Now().Add(keep)
		}
		return value, err
	}
}
