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
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/handoff/handoff/internal/cloudevents"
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

var token = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")

func staticHeaders(headers map[string]string, user *url.Userinfo) (http.Header, error) {
	static := http.Header{}
	if user != nil {
		password, _ := user.Password()
		static.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	for name, value := range headers {
		value = strings.TrimSpace(value) // A value from a file ends in a newline.
		switch lower := strings.ToLower(name); {
		case !token.MatchString(name):
			// It may be a whole "Name: secret" line.
			return nil, errors.New("a header's name is empty, or holds a space, a colon or another character that HTTP forbids")
		case sinkOwns(lower) || strings.HasPrefix(lower, "ce-"):
			return nil, fmt.Errorf("the header %q is set by the sink; remove it from the options", name)
		case strings.ContainsFunc(value, unicode.IsControl):
			return nil, fmt.Errorf("the value of the header %q holds a line break or another control character", name)
		case static.Values(name) != nil:
			return nil, fmt.Errorf("the header %q is given twice (a user in the URL sets Authorization); keep one", name)
		}
		static.Set(name, value)
	}
	return static, nil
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

func (s *Sink) request(ctx context.Context, e *transport.Event) (*http.Request, error) {
	for name := range e.Headers {
		if lower := strings.ToLower(name); sinkOwns(lower) || steers(lower) || s.static.Values(name) != nil {
			return nil, fmt.Errorf("an event cannot set the header %q, which steers the request or belongs to the sink; rename it", name)
		}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, bytes.NewReader(e.Payload))
	if err != nil {
		return nil, errors.New("the URL cannot be requested")
	}
	header := request.Header
	header.Set("User-Agent", "Handoff")
	maps.Copy(header, s.static)
	if host := header.Get("Host"); host != "" {
		request.Host = host
	}
	for _, h := range cloudevents.HTTP.Append(make([]cloudevents.Header, 0, 16), e) {
		header.Set(h.Name, h.Value)
	}
	// A dot separates the signed parts, so the id may hold none.
	id := strings.ReplaceAll(cloudevents.Escape(e.ID), ".", "%2E")
	header.Set("Idempotency-Key", idempotencyKey(id))
	return request, s.sign(header, id, time.Now(), e.Payload)
}

func idempotencyKey(id string) string {
	if len(id) <= maxIdempotencyKey {
		return id
	}
	sum := sha256.Sum256([]byte(id))
	return hex.EncodeToString(sum[:])
}

func (s *Sink) sign(header http.Header, id string, now time.Time, payload []byte) error {
	header.Set(standardwebhooks.HeaderWebhookID, id)
	header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	if len(s.signers) == 0 {
		return nil
	}
	signatures := make([]string, len(s.signers))
	for i, signer := range s.signers {
		var err error
		if signatures[i], err = signer.Sign(id, now, payload); err != nil {
			return fmt.Errorf("cannot sign: %w", err)
		}
	}
	header.Set(standardwebhooks.HeaderWebhookSignature, strings.Join(signatures, " "))
	return nil
}
