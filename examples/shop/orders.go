package shop

import (
	"context"
	"database/sql"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/idempotency"
)

const ordersSchema = `
CREATE TABLE IF NOT EXISTS orders (
    id       integer PRIMARY KEY AUTOINCREMENT,
    customer text NOT NULL,
    item     text NOT NULL,
    quantity integer NOT NULL
);
CREATE INDEX IF NOT EXISTS orders_customer ON orders (customer);`

type order struct {
	ID       int64  `json:"id"`
	Item     string `json:"item"`
	Quantity int    `json:"quantity"`
	// Status is "placed" or "shipped".
	Status string `json:"status"`
}

// placeOrder runs once for each user and Idempotency-Key. The order, its event and the response commit together.
func (s *shop) placeOrder(w http.ResponseWriter, r *http.Request, tx *sql.Tx) error {
	var o order
	if err := readJSON(r, &o); err != nil {
		return idempotency.Refuse(http.StatusBadRequest, `The body is not JSON of the form {"item": "tea", "quantity": 1}.`)
	}
	if o.Item = strings.TrimSpace(o.Item); o.Item == "" || len(o.Item) > 200 || o.Quantity < 1 || o.Quantity > 1000 {
		return idempotency.Refuse(http.StatusUnprocessableEntity, "An order needs an item of at most 200 bytes, and a quantity from 1 to 1000.")
	}
	o.Status = "placed"
	if err := tx.QueryRowContext(r.Context(), `INSERT INTO orders (customer, item, quantity) VALUES (?, ?, ?) RETURNING id`,
		userOf(r), o.Item, o.Quantity).Scan(&o.ID); err != nil {
		return err
	}
	if err := s.box.Enqueue(r.Context(), tx, handoff.JSON("orders", strconv.FormatInt(o.ID, 10), "OrderPlaced", o)); err != nil {
		return err
	}
	s.say("shop", "order %d (%d x %q for %q) and its event are written in one transaction", o.ID, o.Quantity, o.Item, userOf(r))
	return writeJSON(w, http.StatusCreated, o)
}

func (s *shop) listOrders(w http.ResponseWriter, r *http.Request) {
	orders, err := s.ordersOf(r.Context(), userOf(r))
	if err != nil {
		s.logger.Error("listing orders", "error", err)
		http.Error(w, "The orders cannot be read.", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Cache-Control", "no-store")
	_ = writeJSON(w, http.StatusOK, orders) // The client has gone.
}

func (s *shop) ordersOf(ctx context.Context, user string) ([]order, error) {
	rows, err := s.db.QueryContext(ctx, `SELECT id, item, quantity,
			CASE WHEN EXISTS (SELECT 1 FROM shipments WHERE order_id = orders.id) THEN 'shipped' ELSE 'placed' END
		FROM orders WHERE customer = ? ORDER BY id`, user)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	orders := []order{}
	for rows.Next() {
		var o order
		if err := rows.Scan(&o.ID, &o.Item, &o.Quantity, &o.Status); err != nil {
			return nil, err
		}
		orders = append(orders, o)
	}
	return orders, rows.Err()
}

// readJSON decodes the body of an idempotent request, whose size is bounded already.
func readJSON(r *http.Request, value any) error {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(strings.TrimPrefix(string(body), "\ufeff")), value)
}

func writeJSON(w http.ResponseWriter, status int, value any) error {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	return json.NewEncoder(w).Encode(value)
}
