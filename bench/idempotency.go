package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"

	"github.com/jackc/pgx/v5"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/idempotency"
)

const (
	unprotectedName  = "unprotected"
	threeCommitsName = "lock, run, store"
)

func init() {
	register(scenario{
		name: "idempotency", rank: 75, title: "A handler that stores an order and an event, 8 clients over HTTP", columns: []string{"requests/s"},
		contestants: []contestant{
			{handoffName, claimsRun(protected).fresh},
			{crowdedName, claimsRun(protected).crowded},
			{unprotectedName, claimsRun(unprotected).fresh},
			{threeCommitsName, claimsRun(threeCommits).fresh},
		},
		targets: []target{
			{what: "Handoff ÷ unprotected", value: ratio(0, handoffName, unprotectedName), atLeast: 0.75},
			{what: "Handoff ÷ lock, run, store", value: ratio(0, handoffName, threeCommitsName), atLeast: 1.5},
			keepsUpWhenCrowded,
		},
	})
}

// takeOrder is the work of every contestant's handler. It returns the response's body.
func takeOrder(r *http.Request, box *handoff.Outbox[pgx.Tx], tx pgx.Tx, body []byte) ([]byte, error) {
	var id int64
	reference := r.URL.Query().Get("reference")
	if err := tx.QueryRow(r.Context(), insertOrder+" RETURNING id", reference).Scan(&id); err != nil {
		return nil, err
	}
	err := box.Enqueue(r.Context(), tx, handoff.Event{Topic: topic, Key: reference, Type: eventType, ContentType: contentType, Payload: body})
	return fmt.Appendf(nil, `{"id":%d,"status":"placed"}`, id), err
}

// answering gives work the request's body, and answers 201 with its result.
func answering(w http.ResponseWriter, r *http.Request, work func(body []byte) ([]byte, error)) error {
	body, err := io.ReadAll(r.Body)
	if err == nil {
		body, err = work(body)
	}
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(http.StatusCreated)
	_, err = w.Write(body)
	return err
}

func protected(t *trial, d *database, box *handoff.Outbox[pgx.Tx]) (figures, error) {
	return postOrders(t, d, idempotency.Handle(box, userOf, func(w http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
		return answering(w, r, func(body []byte) ([]byte, error) { return takeOrder(r, box, tx, body) })
	}))
}

func userOf(r *http.Request) string { return r.Header.Get("X-User") }

// plainHandler fails the trial on an error.
func plainHandler(t *trial, work func(r *http.Request, body []byte) ([]byte, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := answering(w, r, func(body []byte) ([]byte, error) { return work(r, body) }); err != nil {
			t.fail(err)
		}
	}
}

func commitOrder(r *http.Request, d *database, box *handoff.Outbox[pgx.Tx], body []byte) (response []byte, err error) {
	err = pgx.BeginFunc(r.Context(), d, func(tx pgx.Tx) error {
		response, err = takeOrder(r, box, tx, body)
		return err
	})
	return response, err
}

func unprotected(t *trial, d *database, box *handoff.Outbox[pgx.Tx]) (figures, error) {
	return postOrders(t, d, plainHandler(t, func(r *http.Request, body []byte) ([]byte, error) { return commitOrder(r, d, box, body) }))
}

// threeCommits is the usual middleware, at its fastest: the first and the last commit are one statement each.
func threeCommits(t *trial, d *database, box *handoff.Outbox[pgx.Tx]) (figures, error) {
	if _, err := d.Exec(t.ctx, `CREATE TABLE idempotency_keys (scope text, key text, fingerprint bytea NOT NULL,
			created_at timestamptz NOT NULL DEFAULT now(), status integer, body bytea, PRIMARY KEY (scope, key));
		CREATE INDEX ON idempotency_keys (created_at)`); err != nil {
		return nil, err
	}
	return postOrders(t, d, plainHandler(t, func(r *http.Request, body []byte) ([]byte, error) {
		key, fingerprint := r.Header.Get("Idempotency-Key"), sha256.Sum256(body)
		locked, err := d.Exec(r.Context(), `INSERT INTO idempotency_keys (scope, key, fingerprint) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`,
			userOf(r), key, fingerprint[:])
		if err == nil {
			err = expect("keys locked", int(locked.RowsAffected()), 1)
		}
		if err == nil {
			body, err = commitOrder(r, d, box, body)
		}
		if err == nil {
			_, err = d.Exec(r.Context(), `UPDATE idempotency_keys SET status = 201, body = $3 WHERE scope = $1 AND key = $2`, userOf(r), key, body)
		}
		return body, err
	}))
}

func postOrders(t *trial, d *database, handler http.Handler) (figures, error) {
	server, connections := httptest.NewServer(handler), &http.Transport{MaxIdleConnsPerHost: writers}
	defer server.Close()
	defer connections.CloseIdleConnections()
	return writeInto(t, d, "orders", func(ctx context.Context, e handoff.Event) error {
		r, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/orders?reference="+e.Key, bytes.NewReader(e.Payload))
		if err != nil {
			return err
		}
		r.Header = http.Header{"Content-Type": {contentType}, "X-User": {"user-1"}, "Idempotency-Key": {rand.Text()}}
		response, err := connections.RoundTrip(r)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if _, err := io.Copy(io.Discard, response.Body); err != nil {
			return err
		}
		return expect("status", response.StatusCode, http.StatusCreated)
	})
}
