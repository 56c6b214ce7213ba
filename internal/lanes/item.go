package lanes

import (
	"crypto/sha256"
	"encoding/binary"
	"strings"
	"time"

	"github.com/handoff/handoff/internal/event"
)

// An Item is an event that a route has in memory.
type Item struct {
	event.Event
	// Invalid says why the event cannot be sent. It is dead when its turn comes.
	Invalid error
	// Size is the memory that the item holds.
	Size int
	// Turn names the event's parked row, and orders the rows of a key. It is 0 while the event is only in the log.
	Turn int64
	// Loose marks a delayed event, whose row has no place among its key's rows yet.
	Loose bool
	// Attempts counts the failures so far.
	Attempts int

	lane    *lane
	pool    *pool
	arrived time.Duration
	result  error
	// sawOutage is set once the event was answered with an outage. If its topic then takes another
	// event, this one is suspect: the next such answer is its own failure.
	sawOutage, suspect bool
}

// A State is what a parked event waits for.
type State string

// The states of a parked row. A key's first row is Retrying or Dead, and the others are Queued.
const (
	Queued   State = "queued"   // for the events before it
	Retrying State = "retrying" // for its next attempt
	Delayed  State = "delayed"  // for its delivery time; it holds no key
	Dead     State = "dead"     // for a person
	Skipped  State = "skipped"  // for retention; it holds no key
)

// A Change writes one parked row.
type Change struct {
	// Turn is the row's name after the change.
	Turn int64
	// From is the row's name before the change, or 0 to copy event Seq from the log.
	From int64
	Seq  int64
	// Lane is [ID] of the event's key, or 0 if the row holds none.
	Lane int64
	// Remove deletes the row; the fields below are then unused.
	Remove   bool
	State    State
	Attempts int
	// Error replaces the row's last error unless it is empty.
	Error string
	// Wait is how long a Retrying row waits from now, and Until is when a Delayed row is due.
	Wait  time.Duration
	Until time.Time
}

// ID names a key of a route in the parked table, or is 0 for no key. It is part of the stored format.
func ID(route, topic, key string) int64 {
	if key == "" {
		return 0
	}
	sum := sha256.Sum256([]byte(route + "\x00" + topic + "\x00" + key))
	return int64(binary.BigEndian.Uint64(sum[:])>>1 | 1) //nolint:gosec // 63 bits.
}

// ErrorText returns err as text that every database can store, at most 1,000 bytes long.
func ErrorText(err error) string {
	text := err.Error()
	return strings.ToValidUTF8(strings.ReplaceAll(text[:min(len(text), 1000)], "\x00", "?"), "?")
}
