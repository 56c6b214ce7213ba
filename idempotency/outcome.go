package idempotency

import (
	"net/http"

	"github.com/handoff/handoff/internal/problem"
)

// An Outcome is what became of a protected request.
type Outcome string

const (
	// Committed means that the handler's writes and its response are stored.
	Committed Outcome = "committed"
	// Refused means that the handler's refusal is stored, and none of its writes.
	Refused Outcome = "refused"
	// Replayed means that a duplicate got the stored response.
	Replayed Outcome = "replayed"
	// InFlight means that a duplicate came while the first request was at work.
	InFlight Outcome = "in-flight"
	// KeyReused means that the key was used before for another request.
	KeyReused Outcome = "key-reused"
	// Invalid means that the request had no caller, no proper key, or a body that could not be taken.
	Invalid Outcome = "invalid"
	// Deferred means that the handler answered 401, 408, 425 or 429, so that nothing is stored.
	Deferred Outcome = "deferred"
	// Failed means an answer of 5xx.
	Failed Outcome = "failed"
)

func outcomeOf(answer http.Handler) Outcome {
	switch a := answer.(type) {
	case *response:
		switch {
		case a.replayed:
			return Replayed
		case a.status < http.StatusBadRequest:
			return Committed
		case a.stored:
			return Refused
		case a.status < http.StatusInternalServerError:
			return Deferred
		}
	case *problem.Problem:
		switch {
		case a == inFlight:
			return InFlight
		case a == keyReused:
			return KeyReused
		case a.Status < http.StatusInternalServerError:
			return Invalid
		}
	}
	return Failed
}
