package idempotency

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/internal/problem"
	"github.com/handoff/handoff/internal/store"
)

const (
	keyHeader       = "Idempotency-Key"
	replayedHeader  = "Idempotent-Replayed"
	retentionHeader = "Idempotency-Retention"
	exposeHeader    = "Access-Control-Expose-Headers"
	exposed         = keyHeader + ", " + replayedHeader + ", " + retentionHeader + ", Retry-After"

	maxKey = 255
)

var (
	keyMissing = &problem.Problem{Status: http.StatusBadRequest, Code: "key-missing",
		Detail: "Send an Idempotency-Key header with a new random value, such as a UUID, and the same one on every retry."}
	keyInvalid = &problem.Problem{Status: http.StatusBadRequest, Code: "key-invalid",
		Detail: "Send one Idempotency-Key of 1 to 255 visible ASCII characters, bare or in double quotes."}
	keyReused = &problem.Problem{Status: http.StatusUnprocessableEntity, Code: "key-reused",
		Detail: "This Idempotency-Key was used for another request. Repeat that request byte for byte, or take a new key."}
	keyUnknown = &problem.Problem{Status: http.StatusNotFound, Code: "key-unknown",
		Detail: "Nothing is stored under this Idempotency-Key: its request has not committed, or the key has expired."}
	inFlight = &problem.Problem{Status: http.StatusConflict, Code: "in-flight", Later: true,
		Detail: "A request with this Idempotency-Key is under way. Try again with the same key."}
	unauthenticated = &problem.Problem{Status: http.StatusUnauthorized, Code: "unauthenticated",
		Detail: "The request names no caller. Sign in, and try again with the same key."}
	internal = &problem.Problem{Status: http.StatusInternalServerError, Code: "internal",
		Detail: "The request failed on the server. Try again with the same key."}
)

// An endpoint is what protected handlers have in common, whatever their transaction's type.
type endpoint struct {
	Options
	store     *store.Store
	scope     Scope
	retention string
	// running are the claims at work in this process. Their duplicates must not queue for SQLite's write lock.
	running sync.Map
	// committed counts the claims stored, and expiredAt is when old ones were last deleted, in Unix seconds.
	committed, expiredAt atomic.Int64
}

// identify names the request's claim.
func (e *endpoint) identify(r *http.Request) (store.ClaimID, *problem.Problem) {
	scope, values := e.scope(r), r.Header[keyHeader]
	switch {
	case scope == "":
		return store.ClaimID{}, unauthenticated
	case len(values) == 0:
		return store.ClaimID{}, keyMissing
	}
	key, ok := parseKey(values[0])
	if !ok || len(values) > 1 {
		return store.ClaimID{}, keyInvalid
	}
	return store.RequestClaim(scope, key), nil
}

// parseKey reads a bare key, or a quoted one as RFC 9651 writes strings.
func parseKey(value string) (key string, ok bool) {
	if len(value) > 2*maxKey+2 || strings.ContainsFunc(value, func(c rune) bool { return c <= ' ' || c > '~' }) {
		return "", false
	}
	rest, quoted := strings.CutPrefix(value, `"`)
	if !quoted {
		return value, value != "" && len(value) <= maxKey
	}
	var text []byte
	for ; rest != "" && rest[0] != '"'; rest = rest[1:] {
		if rest[0] == '\\' {
			if rest = rest[1:]; rest == "" || rest[0] != '"' && rest[0] != '\\' {
				return "", false
			}
		}
		text = append(text, rest[0])
	}
	return string(text), rest == `"` && len(text) > 0 && len(text) <= maxKey
}

var preconditions = []string{"If-Match", "If-None-Match", "If-Modified-Since", "If-Unmodified-Since", "If-Range"}

func fingerprint(r *http.Request, body []byte) int64 {
	// As the client sent it: a router may have cut off the prefix in which two endpoints differ.
	target := r.RequestURI
	if !strings.HasPrefix(target, "/") {
		target = r.URL.RequestURI()
	}
	parts := []string{r.Method, target}
	for _, name := range preconditions {
		if values, ok := r.Header[name]; ok {
			parts = append(parts, name, strings.Join(values, ", "))
		}
	}
	return store.Fingerprint(body, parts...)
}

func (e *endpoint) logger() *slog.Logger { return cmp.Or(e.Logger, slog.Default()) }

// failed logs why a request failed, and returns the answer, which does not tell.
func (e *endpoint) failed(r *http.Request, err error) http.Handler {
	level := slog.LevelError
	if r.Context().Err() != nil {
		level = slog.LevelDebug // The client has gone.
	}
	e.logger().Log(r.Context(), level, "idempotent request failed", "method", r.Method, "pattern", r.Pattern, "error", err)
	return internal
}

// expire deletes old claims on the time of a request that has stored a new one and is answered,
// so that it needs no goroutine and no relay. It can delete twice as many as are stored.
func (e *endpoint) expire(w http.ResponseWriter, r *http.Request) {
	const everySeconds = 60
	now, last := time.Now().Unix(), e.expiredAt.Load()
	if e.committed.Add(1)%(store.ExpireRows/2) != 0 && (now < last+everySeconds || !e.expiredAt.CompareAndSwap(last, now)) {
		return
	}
	_ = http.NewResponseController(w).Flush() // Without it the answer is only a little later.
	if _, err := e.store.ExpireClaims(context.WithoutCancel(r.Context())); err != nil {
		e.logger().Warn("expired claims were not deleted; trying again later", "error", err)
	}
}

// Lookup returns a handler that tells the caller what became of the key in the request's Idempotency-Key header:
// 200 with {"status": 201, "createdAt": "2030-01-31T18:00:00Z"}, or 404 with the code key-unknown.
// A request that is still under way is unknown, so 404 does not permit a new key.
func Lookup[Tx any](box *handoff.Outbox[Tx], scope Scope, options ...Options) http.Handler {
	e := newEndpoint(box, scope, options)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { e.lookUp(r).ServeHTTP(w, r) })
}

func (e *endpoint) lookUp(r *http.Request) http.Handler {
	id, refused := e.identify(r)
	if refused != nil {
		return refused
	}
	ctx, cancel := context.WithTimeout(r.Context(), e.Timeout)
	defer cancel()
	claim, err := e.store.FindClaim(ctx, id)
	if err != nil {
		return e.failed(r, err)
	}
	if claim == nil {
		return keyUnknown
	}
	stored, err := decode(claim.Result)
	if err != nil {
		return e.failed(r, err)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		_ = json.NewEncoder(w).Encode(map[string]any{"status": stored.status, "createdAt": claim.CreatedAt})
	})
}
