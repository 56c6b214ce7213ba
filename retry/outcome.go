// Package retry says what a failure means and how long to wait after it.
//
// A sink or handler returns nil for success and a plain error to be tried again later.
// [Reject], [After], [Down], [PartlyDown] and [Unreachable] mark an error that means something else.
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

// The errors of [PartlyDown] and [Unreachable] match these with [errors.Is].
var (
	ErrPartlyDown  = errors.New("destination partly down")
	ErrUnreachable = errors.New("destination unreachable")
)

type marked struct {
	error
	outcome Outcome
	delay   time.Duration
	extent  error // of an outage that is not just its topic's
}

func (m *marked) Unwrap() error        { return m.error }
func (m *marked) Is(target error) bool { return target == m.extent }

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

// PartlyDown marks err as an outage that may spare some keys of the topic, such as a partition without a leader.
// After [Down], an event that fails while its topic takes others is blamed and spends attempts. After this it is not.
func PartlyDown(err error) error {
	return mark(marked{error: err, outcome: Outage, extent: ErrPartlyDown})
}

// Unreachable marks err as an outage of the whole destination, such as a refused connection.
// The backlog then waits in the log, since no other topic could pass it.
func Unreachable(err error) error {
	return mark(marked{error: err, outcome: Outage, extent: ErrUnreachable})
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
