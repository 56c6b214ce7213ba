// Package webhook delivers events as HTTP POST requests, with CloudEvents headers and Standard Webhooks signatures.
package webhook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/internal/redact"
	"github.com/handoff/handoff/internal/template"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

const (
	defaultTimeout     = 15 * time.Second
	defaultConcurrency = 64
	connectTimeout     = 5 * time.Second

	// A response's body is read only so that its connection can be used again.
	maxResponse  = 64 << 10
	drainTimeout = time.Second
)

// SinkOptions configure a [Sink]. The zero value sends unsigned requests.
type SinkOptions struct {
	// Secrets are Standard Webhooks secrets: base64, usually after "whsec_". A request carries one
	// signature for each, so give the old and the new one while rotating.
	Secrets []string
	// RotatingSecrets are further secrets that are read for each request, such as a [transport.SecretFile].
	RotatingSecrets []transport.Secret
	// Headers are added to every request. Their values are templates, as in [transport.Mapping].
	Headers map[string]string
	// SecretHeaders are added as they are, such as Authorization with a token that rotates.
	SecretHeaders map[string]transport.Secret
	// Access gives basic authentication, and private certificate authorities or a client certificate.
	Access transport.Access
	// Timeout bounds one request. The default is 15 seconds.
	Timeout time.Duration
	// Concurrency is the number of requests under way at once, each for another key. The default is 64.
	Concurrency int
}

// A Sink posts each event to a URL. It implements [transport.Sink].
type Sink struct {
	address     address
	destination string
	headers     template.Headers
	credentials credentials
	timeout     time.Duration
	concurrency int
	// client is no http.Client, which would follow redirects and put the URL into its errors.
	client *http.Transport
	closed atomic.Bool
	// refused says that the receiver's last word was a TLS alert.
	refused atomic.Bool
}

// NewSink returns a sink for an http or https URL, whose user and password become basic authentication.
// Its path and query may hold the placeholders of a [transport.Mapping]. It makes no request.
func NewSink(rawURL string, options SinkOptions) (*Sink, error) {
	rawURL = strings.TrimSpace(rawURL)
	u, err := url.Parse(rawURL)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || !broker.Dialable(u) {
		// The parser's error quotes the URL.
		return nil, errors.New("webhook: the URL is not of the form http(s)://[user:password@]host[:port]/path; " +
			"percent-encode special characters, and keep placeholders to the path and query")
	}
	if options.Timeout < 0 || options.Concurrency < 0 {
		return nil, errors.New("webhook: the timeout and the concurrency cannot be negative")
	}
	s := &Sink{
		destination: redact.URL(u),
		timeout:     cmp.Or(options.Timeout, defaultTimeout),
		concurrency: cmp.Or(options.Concurrency, defaultConcurrency),
	}
	if options.Access.TLS != nil && u.Scheme != "https" {
		return nil, errors.New("webhook: TLS settings need an https URL")
	}
	s.credentials = credentials{u.User, options.Access, maps.Clone(options.SecretHeaders), allSecrets(options.Secrets, options.RotatingSecrets)}
	if s.address, err = parseAddress(rawURL, u); err == nil {
		s.headers, err = routeHeaders(options.Headers, s.credentials)
	}
	if err == nil {
		_, err = s.credentials.apply(http.Header{})
	}
	if err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	s.client = &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		DialContext:            (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSClientConfig:        options.Access.TLS.Clone(),
		TLSHandshakeTimeout:    connectTimeout,
		ForceAttemptHTTP2:      true,
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: s.timeout, PingTimeout: connectTimeout},
		MaxIdleConnsPerHost:    s.concurrency,
		IdleConnTimeout:        time.Minute,
		MaxResponseHeaderBytes: maxResponse,
		DisableCompression:     true,
	}
	return s, nil
}

// Limits implements [transport.Sink]. A batch is one event, so that a slow answer holds up no other key.
func (s *Sink) Limits() transport.Limits { return transport.Limits{Sends: s.concurrency} }

// Destination implements [transport.Sink].
func (s *Sink) Destination() string { return s.destination }

// Close closes the sink's connections. Call it once the relay has stopped.
func (s *Sink) Close() error {
	s.closed.Store(true)
	s.client.CloseIdleConnections()
	return nil
}

// Send implements [transport.Sink].
func (s *Sink) Send(ctx context.Context, batch transport.Batch) {
	for i, e := range batch.Events {
		err := s.post(ctx, e)
		if err != nil {
			err = fmt.Errorf("webhook %s: %w", s.destination, err)
		}
		batch.Report(i, err)
	}
}

func (s *Sink) post(ctx context.Context, e *transport.Event) error {
	if s.closed.Load() {
		return retry.Unreachable(errors.New("the sink is closed"))
	}
	attempt, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	var connected atomic.Bool
	request, err := s.request(httptrace.WithClientTrace(attempt, &httptrace.ClientTrace{
		GetConn: func(string) { connected.Store(false) }, // It runs again when a kept connection proves dead.
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	}), e)
	if err != nil {
		return err
	}
	response, err := s.client.RoundTrip(request)
	switch {
	case err == nil:
		s.refused.Store(false)
	case !connected.Load() && !errors.Is(ctx.Err(), context.Canceled):
		return retry.Unreachable(fmt.Errorf("cannot connect: %w", err))
	case ctx.Err() != nil:
		return ctx.Err()
	case attempt.Err() != nil:
		return fmt.Errorf("no answer in %v: %w", s.timeout, attempt.Err())
	default:
		return s.brokenExchange(err)
	}
	if response.ContentLength != 0 {
		defer time.AfterFunc(drainTimeout, cancel).Stop()
		_, _ = io.CopyN(io.Discard, response.Body, maxResponse)
	}
	_ = response.Body.Close()
	err = retry.CheckResponse(response)
	if outcome, _ := retry.Classify(err); outcome == retry.Outage {
		return fmt.Errorf("%w; %s", err, remedy(response.StatusCode))
	}
	return err
}

// brokenExchange explains an error on an open connection. It spends an attempt, since the event itself
// may be what crashes the receiver.
func (s *Sink) brokenExchange(err error) error {
	network, ok := errors.AsType[*net.OpError](err)
	switch {
	case ok && network.Op == "remote error":
		// TLS 1.3 refuses a client certificate only after the handshake.
		s.refused.Store(true)
		return retry.Unreachable(fmt.Errorf("cannot connect: %w", network))
	case s.refused.Load():
		// The alert races with the request, and can be lost.
		return retry.Unreachable(errors.New("cannot connect: the receiver still hangs up; check the client certificate"))
	case ok:
		return fmt.Errorf("the connection broke before an answer: %w", network)
	default:
		// net/http quotes what it could not parse, and that may repeat the request.
		return errors.New("the receiver hung up, or its answer was not valid HTTP")
	}
}

func remedy(code int) string {
	switch code {
	case http.StatusUnauthorized, http.StatusForbidden:
		return "check the credentials and the signing secret"
	case http.StatusNotFound:
		return "check the URL"
	case http.StatusGone:
		return "the receiver has disabled this endpoint, so enable it again or move the route"
	default:
		return "redirects are not followed, so give the final URL"
	}
}
