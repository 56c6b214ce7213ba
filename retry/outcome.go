// Package retry says what a failure means and how long to wait after it.
//
// A sink or handler returns nil for success and a plain error to be tried again later.
// [Reject], [After], [Down] and [Unreachable] mark an error that means something else.
package retry

import (
	"errors"
	"time"
)

// An Outcome is what one attempt came to.
type Outcome int

const (
	// Confirmed means that the receiver has the event for good.
	Confirmed Outcome = iota
	// Failed means that another attempt may succeed. It spends one of the event's attempts.
	Failed
	// Rejected means that no attempt with these bytes will succeed.
	Rejected
	// Outage means that the destination takes nothing at present. It spends no attempt.
	Outage
)

func (o Outcome) String() string {
	return [...]string{"confirmed", "failed", "rejected", "outage"}[o]
}

// ErrUnreachable is matched, with [errors.Is], by the errors that [Unreachable] returns.
var ErrUnreachable = errors.New("destination unreachable")

type marked struct {
	error
	outcome     Outcome
	delay       time.Duration
	unreachable bool
}

func (m *marked) Unwrap() error        { return m.error }
func (m *marked) Is(target error) bool { return m.unreachable && target == ErrUnreachable }

func mark(m marked) error {
	if m.error == nil {
		return nil
	}
	return &m
}

// Reject marks err as final: the event is dead until a person retries or skips it.
// Like the other markers, it returns nil for nil.
func Reject(err error) error { return mark(marked{error: err, outcome: Rejected}) }

// After marks err as a failure that is not to be tried again before delay has passed.
func After(err error, delay time.Duration) error {
	return mark(marked{error: err, outcome: Failed, delay: delay})
}

// Down marks err as an outage of the event's topic, such as a missing stream. Other topics go on.
func Down(err error) error { return mark(marked{error: err, outcome: Outage}) }

// Unreachable marks err as an outage of the whole destination, such as a refused connection.
// The backlog then waits in the log, since no other topic could pass it.
func Unreachable(err error) error {
	return mark(marked{error: err, outcome: Outage, unreachable: true})
}

// Classify returns the outcome that err stands for, and the least delay that it asks for.
// The outermost marker decides.
func Classify(err error) (Outcome, time.Duration) {
	if err == nil {
		return Confirmed, 0
	}
	if m, ok := errors.AsType[*marked](err); ok {
		return m.outcome, m.delay
	}
	return Failed, 0
}
