// Package handoff is a transactional outbox: it stores events in the transaction that causes them,
// so that they exist if and only if it commits. Package relay, or the handoff binary, then delivers them.
package handoff

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/store"
)

// An Event is one fact on its way from a transaction to a destination. Only Topic is required.
//
// Its fields are Topic, Key, Type, Payload, ContentType, Headers, ID, DeliverAt and DedupeKey, which the sender
// sets, and Seq, Time and Cause, which a receiver also gets. Events of one Topic and Key stay in order.
type Event = event.Event

var (
	// ErrInvalidEvent is wrapped by the error for an event that breaks a limit. The transaction is untouched.
	ErrInvalidEvent = event.ErrInvalid
	// ErrSchema is wrapped by the error for tables that are missing or of another version.
	ErrSchema = store.ErrSchema
)

// A ConflictError says that an event's dedupe key was used before for other content.
// Nothing of that call of Enqueue is stored, and the transaction can go on.
type ConflictError struct {
	Topic, DedupeKey string
}

func (e *ConflictError) Error() string {
	return fmt.Sprintf("handoff: the dedupe key %.100q of topic %q was used for another event; repeat that event exactly, or take a new key",
		e.DedupeKey, e.Topic)
}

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
	// DedupeRetention is how long a dedupe key is remembered at least. The default is 30 days.
	DedupeRetention time.Duration
	// ContextHeaders, if set, returns headers that Enqueue adds to its events, such as those of package tracing.
	// An event gets none of them if it has one itself, or if they would make it invalid.
	// They do not count when a dedupe key is repeated.
	ContextHeaders func(ctx context.Context) map[string]string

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

// Enqueue stores the events in tx, in order and in one round trip; dedupe keys take another. They are delivered
// if tx commits. If one is invalid, or the error is a [*ConflictError], none is stored and tx can go on.
//
// For the events of a key to follow the order of its changes, lock or update the aggregate first.
// Given the context of an idempotent request or an inbox handler, it records that as the events' cause.
func (o *Outbox[Tx]) Enqueue(ctx context.Context, tx Tx, events ...Event) error {
	events = slices.Clone(events)
	for i := range events {
		e := &events[i]
		event.Attribute(ctx, e)
		if err := event.Validate(e, cmp.Or(o.MaxPayload, event.DefaultMaxPayload)); err != nil {
			return fmt.Errorf("handoff: enqueue event %d of %d: %w", i+1, len(events), err)
		}
	}
	conn := o.driver.Conn(tx)
	events, conflict, err := o.store.Dedupe(ctx, conn, events, cmp.Or(max(o.DedupeRetention, 0), store.DefaultClaimRetention))
	if conflict != nil {
		return &ConflictError{conflict.Topic, conflict.DedupeKey}
	}
	var ambient map[string]string
	if o.ContextHeaders != nil {
		ambient = o.ContextHeaders(ctx)
	}
	for i := range events {
		if events[i].ID == "" {
			events[i].ID = event.NewID()
		}
		event.OfferHeaders(&events[i], ambient) // After Dedupe, since they differ between honest repeats.
	}
	if lazy, ok := o.driver.(db.LazyDriver[Tx]); ok {
		conn = lazy.LazyConn(tx) // The insert can ride with the commit.
	}
	if err == nil {
		err = o.store.Append(ctx, conn, events)
	}
	if err != nil {
		return fmt.Errorf("handoff: enqueue: %w", err)
	}
	return nil
}
