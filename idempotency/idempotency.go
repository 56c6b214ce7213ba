// Package idempotency makes HTTP handlers safe to retry. A request's Idempotency-Key, the handler's writes,
// its events and its response commit in one transaction, and a duplicate gets the stored response.
//
// The handler's status decides what is kept:
//
//   - 2xx and 3xx: the writes and the response.
//   - 401, 408, 425, 429, 5xx, an error or a panic: nothing, so the same key can be tried again.
//   - Any other 4xx is a refusal: the response, and none of the writes.
package idempotency

import (
	"cmp"
	"context"
	"database/sql"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/internal/problem"
	"github.com/handoff/handoff/internal/store"
)

// A Scope returns who is calling, such as the id of the authenticated user with that of the tenant. Keys count
// within a scope, and callers who share one can get each other's responses. For "" the answer is 401.
type Scope func(r *http.Request) string

// A Handler does a request's work in tx, which it neither commits nor rolls back. What it writes to w is held
// back until the commit. An error undoes everything and is answered with 500, unless it comes from [Refuse].
type Handler[Tx any] func(w http.ResponseWriter, r *http.Request, tx Tx) error

// Options configure a protected handler. Zero and negative values mean the default.
type Options struct {
	// Retention is how long a key is remembered at least. The default is 30 days.
	Retention time.Duration
	// MaxBody is the largest request body, in bytes. The default is 1 MiB.
	MaxBody int
	// MaxResponse is the largest response, with its headers, in bytes. The default is 1 MiB.
	MaxResponse int
	// Timeout bounds the reading of the body, and then the transaction. The default is 30 seconds.
	Timeout time.Duration
	// Isolation is the transaction's level. The default is the database's.
	Isolation sql.IsolationLevel
	// Logger gets the reason for each 500. The default is [slog.Default].
	Logger *slog.Logger
	// Observe, if set, is told what became of each protected request, before it is answered.
	// Package metrics has one.
	Observe func(r *http.Request, outcome Outcome)
}

// Handle returns a handler that runs handler once for each scope and key, whatever the method.
// It takes at most one Options, and panics on a nil argument.
func Handle[Tx any](box *handoff.Outbox[Tx], scope Scope, handler Handler[Tx], options ...Options) http.Handler {
	if handler == nil {
		panic("idempotency: the handler is nil")
	}
	return &guard[Tx]{endpoint: newEndpoint(box, scope, options), box: box, handler: handler}
}

// Middleware is [Handle] for ordinary handlers, which get the transaction from [Tx].
// GET, HEAD, OPTIONS and TRACE pass through, with no key and no transaction.
func Middleware[Tx any](box *handoff.Outbox[Tx], scope Scope, options ...Options) func(http.Handler) http.Handler {
	shared := newEndpoint(box, scope, options) // Some routers wrap anew for each request.
	return func(next http.Handler) http.Handler {
		protected := &guard[Tx]{endpoint: shared, box: box, handler: func(w http.ResponseWriter, r *http.Request, _ Tx) error {
			next.ServeHTTP(w, r)
			return nil
		}}
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch r.Method {
			case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
				next.ServeHTTP(w, r)
			default:
				protected.ServeHTTP(w, r)
			}
		})
	}
}

// txKey is the context key of the transaction in one outbox's database.
type txKey struct{ box any }

// Tx returns the transaction of the protected request that ctx belongs to, and whether there is one.
// Only what is written in it happens once.
func Tx[T any](ctx context.Context, box *handoff.Outbox[T]) (T, bool) {
	tx, ok := ctx.Value(txKey{box}).(T)
	return tx, ok
}

type refusal struct{ problem.Problem }

func (r *refusal) Error() string { return r.Detail }

// Refuse returns an error that a [Handler] returns to answer with a problem of this status, from 400 to 599,
// in place of what it has written. The client sees detail.
func Refuse(status int, detail string) error {
	if status < 400 || status > 599 {
		status = http.StatusInternalServerError
	}
	return &refusal{problem.Problem{Status: status, Code: "refused", Detail: detail}}
}

func newEndpoint[Tx any](box *handoff.Outbox[Tx], scope Scope, options []Options) *endpoint {
	if box == nil || scope == nil || len(options) > 1 {
		panic("idempotency: give an outbox, a scope that names the caller, and at most one Options")
	}
	e := &endpoint{store: store.New(box.Driver()), scope: scope}
	if len(options) == 1 {
		e.Options = options[0]
	}
	e.Retention = cmp.Or(max(e.Retention, 0), store.DefaultClaimRetention)
	e.MaxBody = cmp.Or(max(e.MaxBody, 0), 1<<20)
	e.MaxResponse = cmp.Or(max(e.MaxResponse, 0), 1<<20)
	e.Timeout = cmp.Or(max(e.Timeout, 0), 30*time.Second)
	e.retention = strconv.FormatInt(int64(e.Retention/time.Second), 10)
	return e
}
