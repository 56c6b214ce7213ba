package shop

import (
	"encoding/json"
	"net/http"
	"strconv"
)

func (s *shop) totals(r *http.Request) (any, error) {
	var orders, shipped int
	err := s.db.QueryRowContext(r.Context(), `SELECT count(DISTINCT orders.id), count(order_id)
		FROM orders LEFT JOIN shipments ON order_id = orders.id WHERE customer = ?`, UserOf(r)).Scan(&orders, &shipped)
	return map[string]int{"orders": orders, "shipped": shipped}, err
}

func (s *shop) bestsellers(r *http.Request) (any, error) {
	type seller struct {
		Name string `json:"name"`
		Sold int    `json:"sold"`
	}
	return list(r, s.db, func(b *seller) []any { return []any{&b.Name, &b.Sold} },
		`SELECT name, sum(quantity) AS sold FROM orders JOIN products ON item = products.id GROUP BY name ORDER BY sold DESC, name`)
}

// listActivity returns the user's events as the warehouse has applied them, newest first. ?limit= is from 1 to 5,000.
func (s *shop) listActivity(r *http.Request) (any, error) {
	type activity struct {
		Type    string          `json:"type"`
		Subject string          `json:"subject"`
		Data    json.RawMessage `json:"data"`
	}
	limit, err := strconv.Atoi(r.FormValue("limit"))
	if err != nil {
		limit = 20
	}
	return list(r, s.db, func(a *activity) []any { return []any{&a.Type, &a.Subject, (*[]byte)(&a.Data)} },
		`SELECT type, subject, payload FROM activity WHERE customer = ? ORDER BY id DESC LIMIT ?`, UserOf(r), min(max(limit, 1), 5000))
}
