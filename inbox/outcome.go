package inbox

import "github.com/handoff/handoff/internal/store"

// An Outcome is what one delivery of an event, or one attempt at a parked event, came to.
type Outcome string

const (
	// Applied means that the handler's writes are committed.
	Applied Outcome = "applied"
	// Duplicate means that the event was applied or parked before.
	Duplicate Outcome = "duplicate"
	// Postponed means that the event was parked without a failure, such as behind an earlier one of its key.
	Postponed Outcome = "postponed"
	// Failed means that the event is tried again later, or is dead.
	Failed Outcome = "failed"
)

func (c *Consumer) observe(outcome Outcome, events int) {
	if c.options.Observe != nil && events > 0 {
		c.options.Observe(c.name, outcome, events)
	}
}

// observeRest accounts for the settled events that were not applied.
func (c *Consumer) observeRest(events int, parked []store.Parking) {
	failed := 0
	for _, p := range parked {
		if p.Error != "" {
			failed++
		}
	}
	c.observe(Failed, failed)
	c.observe(Postponed, len(parked)-failed)
	c.observe(Duplicate, events-len(parked))
}
