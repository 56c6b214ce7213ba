// Package problem writes Handoff's own HTTP errors, as RFC 9457 problems.
package problem

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

// A Problem is an error that a client is told about. Its Detail holds nothing from the request.
type Problem struct {
	Status int
	Code   string
	Detail string
	// Later asks the client to try again in a second.
	Later bool
}

// ServeHTTP answers with the problem.
func (p *Problem) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.Header().Set("Cache-Control", "no-store")
	if p.Later {
		w.Header().Set("Retry-After", "1")
	}
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(struct {
		Type   string `json:"type"`
		Code   string `json:"code"`
		Title  string `json:"title"`
		Status int    `json:"status"`
		Detail string `json:"detail"`
	}{"urn:handoff:" + p.Code, p.Code, http.StatusText(p.Status), p.Status, p.Detail})
}

// ReadBody reads a body of at most limit bytes. It waits for timeout, unless the server has a ReadTimeout of its own.
func ReadBody(w http.ResponseWriter, r *http.Request, limit int, timeout time.Duration) ([]byte, *Problem) {
	if r.ContentLength > int64(limit) {
		return nil, tooLarge(int64(limit))
	}
	if r.Body == nil || r.Body == http.NoBody {
		return nil, nil
	}
	server, _ := r.Context().Value(http.ServerContextKey).(*http.Server)
	control, timed := http.NewResponseController(w), server != nil && server.ReadTimeout == 0
	if timed {
		_ = control.SetReadDeadline(time.Now().Add(timeout)) // A wrapped writer may not allow it.
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, int64(limit)))
	if over, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, tooLarge(over.Limit)
	}
	if err != nil {
		return nil, &Problem{Status: http.StatusRequestTimeout, Code: "body-incomplete", Detail: "The body did not arrive in full. Send the request again."}
	}
	if timed {
		_ = control.SetReadDeadline(time.Time{})
	}
	return body, nil
}

func tooLarge(limit int64) *Problem {
	return &Problem{Status: http.StatusRequestEntityTooLarge, Code: "body-too-large", Detail: fmt.Sprintf("The body is over the limit of %d bytes.", limit)}
}
