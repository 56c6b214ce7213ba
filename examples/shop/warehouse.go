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

// Nothing here makes order_id unique: the inbox alone keeps an order from shipping twice.
const shipmentsSchema = `
CREATE TABLE IF NOT EXISTS shipments (
    id       integer PRIMARY KEY AUTOINCREMENT,
    order_id integer NOT NULL
);
CREATE INDEX IF NOT EXISTS shipments_order ON shipments (order_id);`

// runWarehouse serves the webhook, and runs the consumer behind it.
func (s *shop) runWarehouse(ctx context.Context, listener net.Listener, secret string) error {
	receiver, err := webhook.NewReceiver(webhook.ReceiverOptions{Secrets: []string{secret}})
	if err != nil {
		return err
	}
	consumer, err := inbox.New(s.box, "shipping", s.ship, inbox.Options{Logger: s.logger})
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return consumer.Run(ctx, receiver) })
	group.Go(func() error { return serve(ctx, listener, s.flaky(receiver)) })
	return group.Wait()
}

// ship commits once for each event, however often that arrives.
func (s *shop) ship(ctx context.Context, tx *sql.Tx, e handoff.Event) error {
	var o order
	if err := json.Unmarshal(e.Payload, &o); err != nil {
		return retry.Reject(err) // No retry can help, so the event is dead at once.
	}
	if _, err := tx.ExecContext(ctx, `INSERT INTO shipments (order_id) VALUES (?)`, o.ID); err != nil {
		return err
	}
	o.Status = "shipped"
	return s.box.Enqueue(ctx, tx, handoff.JSON("shipments", e.Key, "OrderShipped", o))
}

// tellCustomer stands for an effect outside the database, such as an email. It runs after the shipment
// has committed, at least once.
func (s *shop) tellCustomer(_ context.Context, e handoff.Event) error {
	s.say("warehouse", "order %s is shipped", e.Key)
	return nil
}
