package shop

import (
	"database/sql"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/handoff/handoff/idempotency"
)

const ordersSchema = `
CREATE TABLE IF NOT EXISTS orders (
    id       integer PRIMARY KEY AUTOINCREMENT,
    customer text NOT NULL,
    item     text NOT NULL,
    quantity integer NOT NULL,
    note     text NOT NULL DEFAULT '',
    token    text NOT NULL
);
CREATE INDEX IF NOT EXISTS orders_customer ON orders (customer);`

// maxText bounds each text that a user sends, in bytes.
const maxText = 1000

type order struct {
	ID       int64  `json:"id"`
	Item     string `json:"item"`
	Quantity int    `json:"quantity"`
	// Status is "placed" or "shipped".
	Status string `json:"status"`
	Note   string `json:"note,omitempty"`
	// Token lets a page recognise its own order in a list before the answer has arrived.
	Token string `json:"token,omitempty"`
}

// placeOrder runs once for each user and Idempotency-Key. The order, its event and the response commit together.
func (s *shop) placeOrder(w http.ResponseWriter, r *http.Request, tx *sql.Tx) error {
	var o order
	if err := readJSON(r, &o, `{"item": "tea", "quantity": 1}`); err != nil {
		return err
	}
	o.Item, o.Status = strings.TrimSpace(o.Item), "placed"
	if o.Item == "" || max(len(o.Item), len(o.Note), len(o.Token)) > maxText || o.Quantity < 1 || o.Quantity > 1000 {
		return idempotency.Refuse(http.StatusUnprocessableEntity, "An order needs an item, a quantity from 1 to 1000, and texts of at most 1000 bytes.")
	}
	if err := tx.QueryRowContext(r.Context(), `INSERT INTO orders (customer, item, quantity, note, token) VALUES (?, ?, ?, ?, ?) RETURNING id`,
		UserOf(r), o.Item, o.Quantity, o.Note, o.Token).Scan(&o.ID); err != nil {
		return err
	}
	if err := s.announce(r, tx, "orders", strconv.FormatInt(o.ID, 10), "OrderPlaced", o); err != nil {
		return err
	}
	return writeJSON(w, http.StatusCreated, o)
}

// setNote changes an order's delivery note if that is still what the user saw, and answers 409 with it if not.
func (s *shop) setNote(w http.ResponseWriter, r *http.Request, tx *sql.Tx) error {
	var edit struct{ Note, Was string }
	if err := readJSON(r, &edit, `{"note": "Ring twice", "was": ""}`); err != nil {
		return err
	}
	if len(edit.Note) > maxText {
		return idempotency.Refuse(http.StatusUnprocessableEntity, "A note has at most 1000 bytes.")
	}
	var id, current string
	err := tx.QueryRowContext(r.Context(), `SELECT id, note FROM orders WHERE id = ? AND customer = ?`, r.PathValue("id"), UserOf(r)).Scan(&id, &current)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return idempotency.Refuse(http.StatusNotFound, "You have no such order.")
	case err != nil:
		return err
	case current != edit.Was:
		return writeJSON(w, http.StatusConflict, map[string]string{"note": current})
	}
	if _, err := tx.ExecContext(r.Context(), `UPDATE orders SET note = ? WHERE id = ?`, edit.Note, id); err != nil {
		return err
	}
	changed := map[string]string{"note": edit.Note}
	if err := s.announce(r, tx, "orders", id, "NoteChanged", changed); err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, changed)
}

func (s *shop) listOrders(r *http.Request) (any, error) {
	return list(r, s.db, func(o *order) []any { return []any{&o.ID, &o.Item, &o.Quantity, &o.Note, &o.Token, &o.Status} },
		`SELECT id, item, quantity, note, token,
			CASE WHEN EXISTS (SELECT 1 FROM shipments WHERE order_id = orders.id) THEN 'shipped' ELSE 'placed' END
		FROM orders WHERE customer = ? ORDER BY id`, UserOf(r))
}
