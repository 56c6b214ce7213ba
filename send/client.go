package send

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/handoff/handoff/retry"
)

const (
	keyHeader = "Idempotency-Key"
	maxAnswer = 16 << 20
)

// A client makes the requests of one attempt, with the credentials as they were at its start.
type client struct {
	request request
	secrets map[string]string
	timeout time.Duration
	reads   *http.Transport
}

type answer struct {
	status int
	header http.Header
	body   []byte
	// broken is why the body is not whole.
	broken error
	// refusal is what retry.CheckResponse makes of it.
	refusal error
	// connected says that the request may have reached the server.
	connected bool
}

func (a answer) isAbsence() bool {
	return a.status == http.StatusNotFound || a.status == http.StatusGone
}

var pageType = regexp.MustCompile(`(?i)^(text/html|application/xhtml)`)

// isPage takes the content type's word only for markup, since many APIs leave theirs at text/html.
func (a answer) isPage() bool {
	return isHTML(a.body) || pageType.MatchString(a.header.Get("Content-Type")) && bytes.HasPrefix(bytes.TrimSpace(withoutBOM(a.body)), []byte("<"))
}

func (o Options) transport() *http.Transport {
	return &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		TLSClientConfig:        o.TLS.Clone(),
		TLSHandshakeTimeout:    o.Policy.Timeout,
		DialContext:            (&net.Dialer{Timeout: o.Policy.Timeout}).DialContext,
		ForceAttemptHTTP2:      true,
		MaxResponseHeaderBytes: 1 << 20,
	}
}

func (c *client) readCredentials(ctx context.Context, credentials map[string]Credential) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	c.secrets = map[string]string{}
	for name, credential := range credentials {
		value, err := credential.Value(ctx)
		if err == nil && !httpguts.ValidHeaderFieldValue(value) {
			err = errors.New("it holds a line break or another control character")
		}
		if err != nil {
			return fmt.Errorf("cannot read the credential %s: %w", name, err)
		}
		c.secrets[name] = value
	}
	return nil
}

// scrub takes the credentials out of a server's words. Very short values are no secrets, and would mangle the rest.
func (c *client) scrub(text string) string {
	for _, value := range c.secrets {
		if token := value[strings.LastIndexByte(value, ' ')+1:]; len(token) > 3 {
			text = strings.NewReplacer(token, "***", escape(token), "***", strings.ReplaceAll(token, "/", `\/`), "***").Replace(text)
		}
	}
	return text
}

// exchange makes one request. It follows no redirect, and gives headers with credentials only to the job's own server.
func (c *client) exchange(ctx context.Context, via *http.Transport, method, address string, header http.Header, body []byte) (a answer, err error) {
	limited, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	var connected atomic.Bool
	limited = httptrace.WithClientTrace(limited, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	for name, value := range c.secrets {
		if placeholder.MatchString(name) {
			address = strings.ReplaceAll(address, name, escape(value))
		} else if origin(address) == origin(c.request.URL) {
			header.Set(name, value)
		}
	}
	request, err := http.NewRequestWithContext(limited, method, address, bytes.NewReader(body))
	if err != nil {
		return a, errors.New("the URL is not valid") // The parser's error quotes it.
	}
	header.Set("User-Agent", cmp.Or(header.Get("User-Agent"), "handoff"))
	request.Header, request.Host = header, cmp.Or(header.Get("Host"), request.Host)
	response, err := via.RoundTrip(request)
	a.connected = connected.Load()
	switch {
	case err == nil:
	case ctx.Err() != nil:
		return a, ctx.Err()
	case !a.connected:
		return a, fmt.Errorf("cannot connect: %w", err)
	case limited.Err() != nil:
		return a, fmt.Errorf("no answer in %v", c.timeout)
	default:
		return a, errors.New("the connection broke before an answer") // net/http may quote the request.
	}
	defer response.Body.Close()
	a.status, a.header, a.refusal = response.StatusCode, response.Header, retry.CheckResponse(response)
	if a.body, a.broken = io.ReadAll(io.LimitReader(response.Body, maxAnswer+1)); len(a.body) > maxAnswer {
		a.broken = errors.New("it is larger than 16 MiB")
	}
	return a, nil
}

// get reads JSON. Its errors continue a sentence.
func (c *client) get(ctx context.Context, address string) (any, answer, error) {
	header := http.Header{"Accept": {"application/json"}, "Cache-Control": {"no-cache"}}
	for name, values := range c.request.Header {
		if !strings.HasPrefix(name, "Content-") && !strings.HasPrefix(name, "If-") {
			header[name] = values
		}
	}
	a, err := c.exchange(ctx, c.reads, http.MethodGet, address, header, nil)
	if err = cmp.Or(err, a.refusal, a.broken); err != nil {
		return nil, a, fmt.Errorf("cannot be read: %w", err)
	}
	document, err := parseJSON(a.body)
	return document, a, err
}

// forOneWrite makes a transport fit for a write. Its connection is a new one, because net/http itself resends
// a request with an Idempotency-Key when a used one breaks. It is the only one, because HTTP/2 resends after some resets.
// No byte leaves while held is false.
func forOneWrite(t *http.Transport, held func() bool) *http.Transport {
	dial := t.DialContext
	t.DisableKeepAlives = true
	var dialed atomic.Bool
	t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if dialed.Swap(true) {
			return nil, net.ErrClosed
		}
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return fencedConn{conn, held}, nil
	}
	return t
}

type fencedConn struct {
	net.Conn
	held func() bool
}

func (c fencedConn) Write(data []byte) (int, error) {
	if !c.held() {
		return 0, errors.New("the lease ran out")
	}
	return c.Conn.Write(data)
}
