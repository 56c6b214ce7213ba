// Package handoff is a transactional outbox: it stores events in the transaction that causes them,
// so that they exist if and only if it commits. Package relay, or the handoff binary, then delivers them.
package handoff

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/store"
)

// An Event is one fact on its way from a transaction to a destination. Only Topic is required.
//
// Its fields are Topic, Key, Type, Payload, ContentType, Headers, ID and DeliverAt, which the sender sets,
// and Seq, Time and Cause, which a receiver also gets. Events of one Topic and Key stay in order.
type Event = event.Event

var (
	// ErrInvalidEvent is wrapped by the error for an event that breaks a limit. The transaction is untouched.
	ErrInvalidEvent = event.ErrInvalid
	// ErrSchema is wrapped by the error for tables that are missing or of another version.
	ErrSchema = store.ErrSchema
)

// JSON returns an event whose payload is value, encoded as JSON. If that fails, Enqueue says so.
func JSON(topic, key, eventType string, value any) Event {
	return event.JSON(topic, key, eventType, value)
}

// An Outbox is the event log of one database. Tx is the application's transaction type, such as
// pgx.Tx or *sql.Tx. It is safe for concurrent use.
type Outbox[Tx any] struct {
	// MaxPayload is the largest payload that Enqueue takes, in bytes. The default is 1 MiB.
	// Set it before the first use, and give the relay the same limit.
	MaxPayload int

	driver db.Driver[Tx]
	store  *store.Store
}

// New returns the outbox in the driver's database.
func New[Tx any](driver db.Driver[Tx]) *Outbox[Tx] {
	return &Outbox[Tx]{driver: driver, store: store.New(driver)}
}

// Driver returns the driver that the outbox was made with.
func (o *Outbox[Tx]) Driver() db.Driver[Tx] { return o.driver }

// Migrate creates or upgrades Handoff's tables. Many processes may call it at once,
// and when there is nothing to do it only reads.
func (o *Outbox[Tx]) Migrate(ctx context.Context) error {
	_, err := o.store.Migrate(ctx)
	return err
}

// MigrationSQL returns what Migrate would run on tables at version from (0 for none), for a migration tool.
func MigrationSQL(dialect db.Dialect, from int) (string, error) {
	return store.MigrationSQL(dialect, from)
}

// Enqueue stores the events in tx, in order and in one round trip. They are delivered if tx commits.
// If one is invalid, none is stored and tx can go on.
//
// For the events of a key to follow the order of its changes, lock or update the aggregate first.
func (o *Outbox[Tx]) Enqueue(ctx context.Context, tx Tx, events ...Event) error {
	events = slices.Clone(events)
	for i := range events {
		e := &events[i]
		if err := event.Validate(e, cmp.Or(o.MaxPayload, event.DefaultMaxPayload)); err != nil {
			return fmt.Errorf("handoff: enqueue event %d of %d: %w", i+1, len(events), err)
		}
		if e.ID == "" {
			e.ID = event.NewID()
		}
	}
	if err := o.store.Append(ctx, o.driver.Conn(tx), events); err != nil {
		return fmt.Errorf("handoff: enqueue: %w", err)
	}
	return nil
}
