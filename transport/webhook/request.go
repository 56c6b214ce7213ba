package webhook

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/template"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

// maxIdempotencyKey is the longest key that servers commonly take.
const maxIdempotencyKey = 255

// sinkOwns reports whether a header, in lower case, frames the request or is set by the sink.
func sinkOwns(name string) bool {
	return strings.HasPrefix(name, "webhook-") || slices.Contains([]string{
		"content-length", "content-type", "idempotency-key",
		"connection", "expect", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade",
	}, name)
}

// steers reports whether a header, in lower case, decides where a request goes or who it is from.
// The sink's options may set these; an event may not.
func steers(name string) bool {
	return strings.HasPrefix(name, "proxy-") || strings.HasPrefix(name, "x-forwarded-") || slices.Contains([]string{
		"host", "authorization", "cookie", "forwarded", "x-real-ip", "x-original-url", "x-rewrite-url",
		"x-http-method", "x-http-method-override", "x-method-override",
	}, name)
}

// credentials are the parts of a request that can rotate.
type credentials struct {
	inURL   *url.Userinfo
	access  transport.Access
	headers map[string]transport.Secret
	secrets []transport.Secret
}

func (c credentials) logsIn() bool {
	return c.inURL != nil || c.access.User != nil || c.access.Password != nil
}

// apply sets the present values in header, and returns the present signers.
func (c credentials) apply(header http.Header) ([]*standardwebhooks.Webhook, error) {
	if c.logsIn() {
		user, password, err := broker.Login(c.inURL, c.access)
		if err != nil {
			return nil, err
		}
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":"+password)))
	}
	for name, secret := range c.headers {
		value, err := secret()
		if err != nil {
			return nil, fmt.Errorf("cannot read the header %q: %w", name, err)
		}
		if strings.ContainsFunc(value, unicode.IsControl) {
			return nil, fmt.Errorf("the value of the header %q holds a line break or another control character", name)
		}
		header.Set(name, value)
	}
	return readSecrets(c.secrets)
}

// routeHeaders returns the templates of the route's headers. Those that credentials set are among them, empty.
func routeHeaders(templates map[string]string, c credentials) (template.Headers, error) {
	all := map[string]string{}
	maps.Copy(all, templates)
	names := slices.Collect(maps.Keys(c.headers))
	if c.logsIn() {
		names = append(names, "Authorization")
	}
	for _, name := range names {
		if _, twice := all[name]; twice {
			return nil, fmt.Errorf("the header %q is given twice (a user sets Authorization); keep one", name)
		}
		all[name] = ""
	}
	headers, err := template.ParseHeaders(all, func(name string) bool { return sinkOwns(strings.ToLower(name)) })
	if err != nil {
		return nil, err
	}
	for name, text := range templates {
		if t, _ := template.Parse(text); steers(strings.ToLower(name)) && !t.IsLiteral() {
			return nil, fmt.Errorf("the header %q steers the request, so it can have no placeholder", name)
		}
	}
	return headers, nil
}

func allSecrets(fixed []string, rotating []transport.Secret) (all []transport.Secret) {
	for _, secret := range fixed {
		all = append(all, transport.SecretText(secret))
	}
	return append(all, rotating...)
}

func readSecrets(secrets []transport.Secret) ([]*standardwebhooks.Webhook, error) {
	texts := make([]string, len(secrets))
	for i, secret := range secrets {
		var err error
		if texts[i], err = secret(); err != nil {
			return nil, fmt.Errorf("cannot read secret %d: %w", i+1, err)
		}
	}
	return parseSecrets(texts)
}

func parseSecrets(secrets []string) ([]*standardwebhooks.Webhook, error) {
	signers := make([]*standardwebhooks.Webhook, len(secrets))
	for i, secret := range secrets {
		var err error
		if signers[i], err = standardwebhooks.NewWebhook(strings.TrimSpace(strings.TrimPrefix(secret, "\ufeff"))); err != nil {
			return nil, fmt.Errorf("secret %d is empty or not base64; make one with: echo whsec_$(openssl rand -base64 32)", i+1)
		}
	}
	return signers, nil
}

// request returns the request for e, or its outcome.
func (s *Sink) request(ctx context.Context, e *transport.Event) (*http.Request, error) {
	to, err := s.address.of(e)
	if err == nil {
		err = s.headers.Check(e, func(name string) bool { name = strings.ToLower(name); return sinkOwns(name) || steers(name) })
	}
	if err != nil {
		return nil, retry.Reject(err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to, bytes.NewReader(e.Payload))
	if err != nil {
		return nil, retry.Reject(errors.New("the URL cannot be requested"))
	}
	header := request.Header
	header.Set("User-Agent", "Handoff")
	for _, h := range s.headers.Append(cloudevents.HTTP.Append(make([]cloudevents.Header, 0, 16), e), e, template.TextLine) {
		header.Set(h.Name, h.Value)
	}
	signers, err := s.credentials.apply(header)
	if err != nil {
		return nil, retry.Unreachable(err)
	}
	if host := header.Get("Host"); host != "" {
		request.Host = host
	}
	// A dot separates the signed parts, so the id may hold none.
	id := strings.ReplaceAll(cloudevents.Escape(e.ID), ".", "%2E")
	header.Set("Idempotency-Key", idempotencyKey(id))
	return request, sign(header, signers, id, time.Now(), e.Payload)
}

func idempotencyKey(id string) string {
	if len(id) <= maxIdempotencyKey {
		return id
	}
	sum := sha256.Sum256([]byte(id))
	return hex.EncodeToString(sum[:])
}

func sign(header http.Header, signers []*standardwebhooks.Webhook, id string, now time.Time, payload []byte) error {
	header.Set(standardwebhooks.HeaderWebhookID, id)
	header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	if len(signers) == 0 {
		return nil
	}
	signatures := make([]string, len(signers))
	for i, signer := range signers {
		var err error
		if signatures[i], err = signer.Sign(id, now, payload); err != nil {
			return fmt.Errorf("cannot sign: %w", err)
		}
	}
	header.Set(standardwebhooks.HeaderWebhookSignature, strings.Join(signatures, " "))
	return nil
}
