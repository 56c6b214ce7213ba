package shop

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"io"
	"net/http"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/idempotency"
)

// announce enqueues an event in the request's transaction. Events of one topic and key stay in order.
func (s *shop) announce(r *http.Request, tx *sql.Tx, topic, key, eventType string, data any) error {
	return s.box.Enqueue(r.Context(), tx, handoff.JSON(topic, key, eventType, map[string]any{"customer": UserOf(r), "data": data}))
}

// readJSON decodes the body of an idempotent request, whose size is bounded already.
func readJSON(r *http.Request, value any, example string) error {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	if json.Unmarshal(bytes.TrimPrefix(body, []byte("\ufeff")), value) != nil {
		return idempotency.Refuse(http.StatusBadRequest, "The body is not JSON of the form "+example+".")
	}
	return nil
}

func writeJSON(w http.ResponseWriter, status int, value any) error {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	return json.NewEncoder(w).Encode(value)
}

// read answers with what load returns, as JSON.
func (s *shop) read(load func(*http.Request) (any, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		value, err := load(r)
		if err != nil {
			if r.Context().Err() == nil {
				s.Logger.Error("read failed", "pattern", r.Pattern, "error", err)
			}
			http.Error(w, "The database cannot be read.", http.StatusInternalServerError)
			return
		}
		w.Header().Set("Cache-Control", "no-store")
		_ = writeJSON(w, http.StatusOK, value) // The client has gone.
	})
}

// list runs a query, and scans each row into the fields of a new T.
func list[T any](r *http.Request, pool *sql.DB, fields func(*T) []any, query string, args ...any) ([]T, error) {
	rows, err := pool.QueryContext(r.Context(), query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	all := []T{}
	for rows.Next() {
		var one T
		if err := rows.Scan(fields(&one)...); err != nil {
			return nil, err
		}
		all = append(all, one)
	}
	return all, rows.Err()
}
