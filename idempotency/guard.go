package idempotency

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime/debug"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/problem"
	"github.com/handoff/handoff/internal/store"
)

// A guard is a protected handler.
type guard[T any] struct {
	*endpoint
	box     *handoff.Outbox[T]
	handler Handler[T]
}

func (g *guard[T]) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if tx, nested := Tx(r.Context(), g.box); nested {
		// The request is protected already, and a second claim would wait for the first.
		g.run(r, tx).ServeHTTP(w, r)
		return
	}
	w.Header().Set(retentionHeader, g.retention)
	w.Header().Add(exposeHeader, exposed)
	answer := g.answer(w, r)
	if g.Observe != nil {
		g.Observe(r, outcomeOf(answer))
	}
	answer.ServeHTTP(w, r)
	if first, ok := answer.(*response); ok && first.stored && !first.replayed {
		g.expire(w, r)
	}
}

// answer settles the request. No transaction is open when it returns, so a slow client holds none.
func (g *guard[T]) answer(w http.ResponseWriter, r *http.Request) http.Handler {
	id, refused := g.identify(r)
	if refused != nil {
		return refused
	}
	body, refused := problem.ReadBody(w, r, g.MaxBody, g.Timeout)
	if refused != nil {
		return refused
	}
	if len(body) == 0 && r.ContentLength > 0 {
		return g.failed(r, errors.New("earlier middleware has read the body, so requests cannot be told apart; have it put the body back"))
	}
	claim := store.Claim{ID: id, Fingerprint: fingerprint(r, body)}
	ctx, cancel := context.WithTimeout(event.WithCause(r.Context(), id.Cause()), g.Timeout)
	defer cancel()
	if _, busy := g.running.LoadOrStore(id, nil); busy {
		winner, err := g.store.FindClaim(ctx, id)
		return g.yield(r, claim, winner, err)
	}
	defer g.running.Delete(id)

	tx, winner, err := g.store.BeginClaim(ctx, g.Isolation, id)
	if tx == nil {
		return g.yield(r, claim, winner, err)
	}
	defer tx.Rollback()
	native := g.box.Driver().Native(tx)
	inner := r.WithContext(context.WithValue(ctx, txKey{g.box}, native))
	inner.Body = io.NopCloser(bytes.NewReader(body))
	defer removeUploads(inner, r)
	answer := g.run(inner, native)
	made, ok := answer.(*response)
	if !ok || made.transient() {
		return answer
	}
	if made.status >= http.StatusBadRequest {
		// A duplicate may slip in between the two transactions. Then its outcome is the answer, and this one is never seen.
		tx.Rollback()
		if tx, winner, err = g.store.BeginClaim(ctx, g.Isolation, id); tx == nil {
			return g.yield(r, claim, winner, err)
		}
	}
	return g.commit(ctx, r, tx, claim, made)
}

// removeUploads deletes the temporary files of a form that was parsed on the copy, which the server does not know.
func removeUploads(inner, outer *http.Request) {
	if form := inner.MultipartForm; form != nil && form != outer.MultipartForm {
		_ = form.RemoveAll()
	}
}

// run calls the handler, and returns its *response or the problem that takes its place.
func (g *guard[T]) run(r *http.Request, tx T) (answer http.Handler) {
	defer func() {
		if p := recover(); p == http.ErrAbortHandler { //nolint:errorlint // net/http compares it so too.
			panic(p)
		} else if p != nil {
			answer = g.failed(r, fmt.Errorf("the handler panicked: %v\n%s", p, debug.Stack()))
		}
	}()
	w := newRecorder(g.MaxResponse)
	err := g.handler(w, r, tx)
	if refused, ok := errors.AsType[*refusal](err); ok {
		w, err = newRecorder(g.MaxResponse), nil
		refused.ServeHTTP(w, r)
	}
	if w.WriteHeader(http.StatusOK); w.room < 0 {
		detail := fmt.Sprintf("The response is over the limit of %d bytes, so the request was undone.", g.MaxResponse)
		g.failed(r, errors.New(detail+" Answer with less, or raise Options.MaxResponse."))
		return &problem.Problem{Status: internal.Status, Code: internal.Code, Detail: detail}
	}
	if err != nil {
		return g.failed(r, err)
	}
	return &w.response
}

func (g *guard[T]) commit(ctx context.Context, r *http.Request, tx db.Tx, claim store.Claim, made *response) http.Handler {
	claim.Result = made.encode()
	err := g.store.CommitClaim(ctx, tx, claim, g.Retention)
	if err == nil {
		made.stored = true
		return made
	}
	// A duplicate has won, or only the database's answer was lost.
	if winner, _ := g.store.FindClaim(ctx, claim.ID); winner != nil {
		return g.yield(r, claim, winner, nil)
	}
	return g.failed(r, fmt.Errorf("committing: %w", err))
}

// yield answers a request that did not get its claim. Without a winner, another request is at work on it.
func (g *guard[T]) yield(r *http.Request, claim store.Claim, winner *store.Claim, err error) http.Handler {
	switch {
	case err != nil:
		return g.failed(r, err)
	case winner == nil:
		return inFlight
	case winner.Fingerprint != claim.Fingerprint:
		return keyReused
	}
	first, err := decode(winner.Result)
	if err != nil {
		return g.failed(r, err)
	}
	first.stored, first.replayed = true, true
	return first
}
