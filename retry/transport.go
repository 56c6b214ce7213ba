package retry

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
)

const (
	keyHeader      = "Idempotency-Key"
	defaultMaxBody = 16 << 20
	// readAhead is how much of an answer must arrive within its attempt.
	readAhead = 1 << 20
	// maxUnechoedRefusals is how often a 4xx that may be a proxy's is heard before the caller gets it.
	maxUnechoedRefusals = 3
)

// A Transport is an [http.RoundTripper] that resends a request with the same bytes under the same
// Idempotency-Key, until the server has confirmed or refused it. Use it for servers that honour that header.
//
// A write that has no key gets a random one. GET, HEAD, OPTIONS and TRACE get none, and need no echo.
//
// An answer below 400 reaches the caller only if it echoes the key: without that it may be a login page.
// When the policy is used up, the caller gets the last answer if its status is 400 or more, and otherwise
// an [*UnconfirmedError]. The key is in the header of the response's Request.
type Transport struct {
	// Base makes each attempt. The default is [http.DefaultTransport].
	Base http.RoundTripper
	// Policy says how often and how patiently to try.
	Policy Policy
	// Confirm reports whether an answer is the server's own, for servers that honour the key but do not
	// echo it. It must not read the body. The default looks for the echo.
	Confirm func(*http.Response) bool
	// MaxBody bounds a request's body, which is kept in memory, in bytes. The default is 16 MiB.
	MaxBody int64
}

// An UnconfirmedError says that a write may or may not have taken effect.
type UnconfirmedError struct {
	// Key is the Idempotency-Key under which it is safe to send the same request again.
	Key string
	// Err is why the attempts ended.
	Err error
}

func (e *UnconfirmedError) Error() string { return "the request is not confirmed: " + e.Err.Error() }
func (e *UnconfirmedError) Unwrap() error { return e.Err }

// Timeout lets the error of an [http.Client] say that it was a timeout.
func (e *UnconfirmedError) Timeout() bool { return errors.Is(e.Err, context.DeadlineExceeded) }

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Header.Get("Upgrade") != "" {
		return t.base().RoundTrip(request) // What follows is no HTTP exchange, and cannot be repeated.
	}
	x, err := t.newExchange(request)
	if err != nil {
		return nil, err
	}
	err = Do(request.Context(), t.Policy, x.attempt)
	if err == nil || x.last != nil && x.last.StatusCode >= http.StatusBadRequest && request.Context().Err() == nil {
		return x.last, nil
	}
	x.discard()
	if x.key != "" {
		err = &UnconfirmedError{x.key, err}
	}
	return nil, err
}

// CloseIdleConnections passes [http.Client.CloseIdleConnections] on to Base.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.base()}).CloseIdleConnections()
}

func (t *Transport) base() http.RoundTripper {
	if t.Base == nil {
		return http.DefaultTransport
	}
	return t.Base
}

// An exchange is one request through all its attempts.
type exchange struct {
	*Transport
	request *http.Request
	// key is empty for a read.
	key string
	// last is the answer to the latest attempt, if it had one.
	last     *http.Response
	refusals int
}

func (t *Transport) newExchange(original *http.Request) (*exchange, error) {
	request := original.Clone(original.Context())
	if err := freezeBody(request, cmp.Or(max(t.MaxBody, 0), defaultMaxBody)); err != nil {
		return nil, err
	}
	x := &exchange{Transport: t, request: request}
	if !slices.Contains([]string{"", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace}, request.Method) {
		if request.Header == nil {
			request.Header = http.Header{}
		}
		x.key = cmp.Or(request.Header.Get(keyHeader), rand.Text())
		request.Header.Set(keyHeader, x.key)
	}
	return x, nil
}

// freezeBody reads the body once. The caller's GetBody could give other bytes later, as from a file.
func freezeBody(request *http.Request, limit int64) error {
	var body []byte
	if original := request.Body; original != nil {
		// Closing is what ends a read from a pipe whose writer has stalled.
		stop := context.AfterFunc(request.Context(), func() { _ = original.Close() })
		var err error
		body, err = io.ReadAll(http.MaxBytesReader(nil, original, limit))
		if !stop() {
			return request.Context().Err()
		}
		_ = original.Close()
		if errors.As(err, new(*http.MaxBytesError)) {
			return fmt.Errorf("retry: the request's body is over the limit of %d bytes; raise MaxBody", limit)
		} else if err != nil {
			return fmt.Errorf("retry: cannot read the request's body: %w", err)
		}
	}
	if request.ContentLength > 0 && request.ContentLength != int64(len(body)) {
		return fmt.Errorf("retry: the request's body has %d bytes, but its ContentLength is %d", len(body), request.ContentLength)
	}
	request.ContentLength = int64(len(body))
	request.GetBody = func() (io.ReadCloser, error) {
		if len(body) == 0 {
			return http.NoBody, nil
		}
		return io.NopCloser(bytes.NewReader(body)), nil
	}
	return nil
}

func (x *exchange) discard() {
	if x.last != nil {
		_ = x.last.Body.Close()
		x.last = nil
	}
}

func (x *exchange) attempt(attempt context.Context) error {
	x.discard()
	// The caller reads the rest of the body after the attempt's context has ended.
	ctx, cancel := context.WithCancel(x.request.Context())
	stop := context.AfterFunc(attempt, cancel)
	request := x.request.Clone(ctx)
	request.Body, _ = request.GetBody()

	var start []byte
	response, err := x.base().RoundTrip(request) //nolint:bodyclose // By discard, or by the caller.
	if err == nil {
		x.last = response
		// A write whose answer breaks off is sent again. A read may be a stream, so it is not waited for.
		if x.key != "" || response.StatusCode >= http.StatusBadRequest {
			start, err = io.ReadAll(io.LimitReader(response.Body, readAhead))
		}
	}
	if !stop() {
		err = fmt.Errorf("no answer: %w", attempt.Err())
	}
	if err != nil {
		x.discard()
		cancel()
		return err
	}
	response.Request = request
	response.Body = &resumedBody{io.MultiReader(bytes.NewReader(start), response.Body), response.Body, cancel}
	return x.judge(response, start)
}

// judge returns nil for an answer that the caller should have, and otherwise the reason to send again.
func (x *exchange) judge(response *http.Response, body []byte) error {
	code := response.StatusCode
	err := CheckResponse(response)
	outcome, _ := Classify(err)
	switch {
	case outcome == Failed && (code != http.StatusConflict || response.Header.Get("Idempotent-Replayed") != "true"):
		return err
	case x.key == "", code == http.StatusUnauthorized, x.isServersOwn(response), isKeyProblem(code, body):
		return nil
	case code < http.StatusBadRequest:
		return fmt.Errorf("%w without echoing %s, so it may be a proxy or a login page; set Confirm for a server that never echoes",
			&StatusError{code}, keyHeader)
	}
	if x.refusals++; x.refusals >= maxUnechoedRefusals {
		return nil
	}
	return &StatusError{code}
}

func (x *exchange) isServersOwn(response *http.Response) bool {
	if x.Confirm != nil {
		return x.Confirm(response)
	}
	echo := response.Header.Get(keyHeader)
	return echo != "" && strings.Trim(echo, `"`) == strings.Trim(x.key, `"`)
}

// isKeyProblem recognises the problems that blame the key itself, which no resend can mend.
func isKeyProblem(status int, body []byte) bool {
	var problem struct {
		Code string `json:"code"`
	}
	return status >= http.StatusBadRequest && json.Unmarshal(body, &problem) == nil &&
		slices.Contains([]string{"key-missing", "key-invalid", "key-reused"}, problem.Code)
}

// A resumedBody is what was read ahead, and then the rest.
type resumedBody struct {
	io.Reader
	rest   io.Closer
	cancel context.CancelFunc
}

func (b *resumedBody) Close() error {
	defer b.cancel()
	return b.rest.Close()
}
