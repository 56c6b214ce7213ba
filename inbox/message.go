package inbox

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/handoff/handoff/internal/delivery"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

// A message is a received event on its way to a commit.
type message struct {
	transport.Message
	claim  store.Claim
	laneID int64
	size   int
	lane   *lane
	// parking is set once the event is not to be applied now.
	parking *store.Parking
}

// admit makes a message of whatever a receiver has brought.
func (c *Consumer) admit(received transport.Message) *message {
	m := &message{Message: received}
	e := &m.Event
	e.DeliverAt, e.DedupeKey = time.Time{}, ""
	fault := m.Fault
	if e.ID == "" {
		e.ID, fault = event.NewID(), errNoID
	}
	e.ID = repairName(e.ID) // It serves only to recognise a repeat, and still does.
	if err := event.Validate(e, c.options.MaxPayload); err != nil {
		fault = err
		repair(e)
	}
	var err error
	m.claim, err = c.claimOf(e)
	if fault = cmp.Or(fault, err); fault != nil {
		c.fail(m, retry.Reject(fault))
	}
	m.laneID, m.size = lanes.ID(c.name, e.Topic, e.Key), event.Size(e)
	return m
}

// fail decides how a message is parked after its first attempt.
func (c *Consumer) fail(m *message, err error) {
	m.postpone()
	p := m.parking
	p.Error = lanes.ErrorText(err)
	outcome, asked := retry.Classify(err)
	if outcome == retry.Outage {
		return
	}
	policy := lanes.Policy{MaxAttempts: cmp.Or(c.options.MaxAttempts, delivery.DefaultMaxAttempts), Backoff: c.options.Backoff}
	p.Attempts = 1
	p.State, p.Wait = policy.AfterFailure(1, outcome, asked)
}

// postpone has the message parked with all its attempts, due as soon as it is the first of its key.
func (m *message) postpone() {
	m.parking = &store.Parking{Event: &m.Event, Claim: m.claim, State: lanes.Retrying}
}

// repair changes an invalid event as little as it takes to store it. The payload stays whole.
func repair(e *event.Event) {
	for _, name := range []*string{&e.Topic, &e.Key, &e.Type, &e.Cause} {
		*name = repairName(*name)
	}
	e.Topic = cmp.Or(e.Topic, "unknown")
	probe := event.Event{Topic: e.Topic, ContentType: e.ContentType}
	if event.Validate(&probe, 0) != nil {
		e.ContentType, probe.ContentType = "", ""
	}
	const mostHeaders = 256 // Each is checked with all before it.
	probe.Headers = map[string]string{}
	names := slices.Sorted(maps.Keys(e.Headers))
	for _, name := range names[:min(len(names), mostHeaders)] {
		if probe.Headers[name] = strings.ToValidUTF8(e.Headers[name], "\uFFFD"); event.Validate(&probe, 0) != nil {
			delete(probe.Headers, name)
		}
	}
	e.Headers = probe.Headers
}

// repairName returns a name that can be stored as it is, and for any other its start and a hash, so that names stay apart.
func repairName(name string) string {
	if len(name) <= event.MaxName && event.IsText(name) {
		return name
	}
	start := strings.ToValidUTF8(strings.ReplaceAll(name[:min(len(name), 128)], "\x00", "?"), "?")
	return fmt.Sprintf("%s~%x", start, sha256.Sum256([]byte(name)))
}
