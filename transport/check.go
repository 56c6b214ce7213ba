package transport

import "context"

// A Checker is a [Sink] that can examine its destination, for "handoff doctor".
type Checker interface {
	// Check connects, logs in, and looks for what would refuse or lose events of the topics.
	// It sends no event and changes nothing. An error means that the destination cannot be used at all.
	Check(ctx context.Context, topics []string) ([]Finding, error)
}

// A Severity says how much a [Finding] matters.
type Severity string

const (
	// Error is what stops delivery or can lose confirmed events.
	Error Severity = "error"
	// Warning is what needs a person before it comes to that.
	Warning Severity = "warning"
	// Note is worth knowing, and may well be intended.
	Note Severity = "note"
	// Unchecked is what could not be looked at.
	Unchecked Severity = "unchecked"
)

// A Finding is one result of a check. It holds no secret.
type Finding struct {
	Severity Severity `json:"severity"`
	Problem  string   `json:"problem"`
	Remedy   string   `json:"remedy"`
}
