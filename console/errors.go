package console

import (
	"context"
	"errors"
	"net/http"

	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/problem"
)

// A refusal is an error that the caller may read.
type refusal struct {
	Status       int
	Code, Detail string
}

func (r *refusal) Error() string { return r.Detail }

// refusalOf keeps the database's words from the caller. Every other error is about what the caller asked for.
func (c *console) refusalOf(x *exchange, err error) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r
	}
	_, internal := errors.AsType[internalError](err)
	switch {
	case internal || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled):
		if !errors.Is(err, context.Canceled) {
			c.Logger.Error("console: a request failed", "page", x.name, "error", err)
		}
		detail := "The database failed or did not answer in time. The doctor's page or the log says why."
		if x.r.Method == http.MethodPost {
			detail += " A change may be partly done: see the audit record, and run it again."
		}
		return &refusal{http.StatusServiceUnavailable, "unavailable", detail}
	case errors.Is(err, admin.ErrNotFound):
		return &refusal{http.StatusNotFound, "not-found", err.Error()}
	case errors.Is(err, admin.ErrUndelivered):
		return &refusal{http.StatusConflict, "undelivered", err.Error()}
	}
	return &refusal{http.StatusBadRequest, "refused", err.Error()}
}

func (c *console) fail(x *exchange, err error) {
	r := c.refusalOf(x, err)
	page, data := "error", any(r)
	if r.Status == http.StatusUnauthorized {
		x.w.Header().Set("WWW-Authenticate", `Bearer realm="handoff"`)
		next := x.name + "?" + x.r.URL.RawQuery
		if x.r.Method == http.MethodPost {
			next = x.params.Get("next")
		}
		page, data = "sign-in", map[string]any{"Wrong": r == errWrongToken, "Next": pageAddress(next)}
	}
	if x.api || c.render(x, r.Status, page, data) != nil {
		(&problem.Problem{Status: r.Status, Code: r.Code, Detail: r.Detail}).ServeHTTP(x.w, x.r)
	}
}

// An internalError is for the log alone: a driver's may name hosts and accounts, or quote rows.
type internalError struct{ error }

func (e internalError) Unwrap() error { return e.error }

func mark(err error) error {
	if err == nil {
		return nil
	}
	return internalError{err}
}
