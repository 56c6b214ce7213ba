package shop

import (
	"context"
	"database/sql"
	"encoding/json"
	"net"

	"golang.org/x/sync/errgroup"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/inbox"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport/webhook"
)

// Nothing here is unique: the inbox alone keeps an event from being applied twice.
const warehouseSchema = `
CREATE TABLE IF NOT EXISTS shipments (
    id       integer PRIMARY KEY AUTOINCREMENT,
    order_id integer NOT NULL
);
CREATE INDEX IF NOT EXISTS shipments_order ON shipments (order_id);
CREATE TABLE IF NOT EXISTS activity (
    id       integer PRIMARY KEY AUTOINCREMENT,
    customer text NOT NULL,
    event_id text NOT NULL,
    type     text NOT NULL,
    subject  text NOT NULL,
    payload  text NOT NULL
);
CREATE INDEX IF NOT EXISTS activity_customer ON activity (customer);
CREATE INDEX IF NOT EXISTS activity_event ON activity (event_id);`

// A change is the payload of the shop's events.
type change struct {
	Customer string          `json:"customer"`
	Data     json.RawMessage `json:"data"`
}

// runWarehouse serves the webhook, and runs the consumer behind it.
func (s *shop) runWarehouse(ctx context.Context, listener net.Listener, secret string) error {
	receiver, err := webhook.NewReceiver(webhook.ReceiverOptions{Secrets: []string{secret}})
	if err != nil {
		return err
	}
	consumer, err := inbox.New(s.box, "shipping", s.apply, inbox.Options{Logger: s.Logger})
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return consumer.Run(ctx, receiver) })
	group.Go(func() error { return serve(ctx, listener, receiver, s.AroundWarehouse) })
	return group.Wait()
}

// apply commits once for each event, however often that arrives.
func (s *shop) apply(ctx context.Context, tx *sql.Tx, e handoff.Event) error {
	var c change
	if err := json.Unmarshal(e.Payload, &c); err != nil {
		return retry.Reject(err) // No retry can help, so the event is dead at once.
	}
	_, err := tx.ExecContext(ctx, `INSERT INTO activity (customer, event_id, type, subject, payload) VALUES (?, ?, ?, ?, ?)`,
		c.Customer, e.ID, e.Type, e.Key, string(c.Data))
	if err != nil || e.Type != "OrderPlaced" {
		return err
	}
	if _, err := tx.ExecContext(ctx, `INSERT INTO shipments (order_id) VALUES (?)`, e.Key); err != nil {
		return err
	}
	return s.box.Enqueue(ctx, tx, handoff.JSON("shipments", e.Key, "OrderShipped", c))
}

// tellCustomer stands for an effect outside the database, such as an email. It runs after the shipment
// has committed, at least once.
func (s *shop) tellCustomer(_ context.Context, e handoff.Event) error {
	if s.Mail != nil {
		s.Mail("order " + e.Key + " is shipped")
	}
	return nil
}
