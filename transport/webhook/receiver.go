package webhook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/problem"
	"github.com/handoff/handoff/transport"
)

const (
	// receiveTimeout bounds the reading of a request's body, and then its wait for the commit.
	receiveTimeout = 30 * time.Second
	// startGrace is how long a request waits for a consumer that is starting.
	startGrace = 2 * time.Second
)

// ReceiverOptions configure a [Receiver]. Either secrets or Verify is required.
type ReceiverOptions struct {
	// Secrets are Standard Webhooks secrets. A request needs a signature by one of them, made within
	// five minutes of this host's clock. Give the old and the new one while rotating.
	Secrets []string
	// RotatingSecrets are further secrets that are read for each request, such as a [transport.SecretFile].
	RotatingSecrets []transport.Secret
	// Verify takes the place of Secrets for a sender that signs in another way. It checks the request,
	// whose body has been read, and returns the id that all deliveries of the event share.
	Verify func(r *http.Request, body []byte) (id string, err error)
	// Describe, if set, can change each verified event, such as to take its key and type from the payload.
	Describe func(e *transport.Event)
}

// A Receiver is the [http.Handler] of a webhook, and the [transport.Receiver] of the consumer behind it.
// It answers 204 once an event is applied or parked, and 503 while the consumer cannot do either.
type Receiver struct {
	options ReceiverOptions
	secrets []transport.Secret

	mu      sync.Mutex
	current *reception
	// started is closed when current is set.
	started chan struct{}
}

// A reception is one call of Receive.
type reception struct {
	transport.Intake
	// taken counts the messages that are being taken or are not done.
	taken sync.WaitGroup
}

// NewReceiver returns a receiver, to be mounted in a server and given to a consumer's Run.
func NewReceiver(options ReceiverOptions) (*Receiver, error) {
	secrets := allSecrets(options.Secrets, options.RotatingSecrets)
	if (len(secrets) == 0) == (options.Verify == nil) {
		return nil, errors.New("webhook: a receiver needs either Secrets or Verify; make a secret with: echo whsec_$(openssl rand -base64 32)")
	}
	if _, err := readSecrets(secrets); err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	return &Receiver{options: options, secrets: secrets, started: make(chan struct{})}, nil
}

// Exclusive implements [transport.Receiver]. Every process serves: a sender that keeps order waits for each answer.
func (*Receiver) Exclusive() bool { return false }

// Source implements [transport.Receiver].
func (*Receiver) Source() string { return "webhook:" }

// Receive implements [transport.Receiver].
func (h *Receiver) Receive(ctx context.Context, intake transport.Intake) error {
	current := &reception{Intake: intake}
	h.mu.Lock()
	if h.current != nil {
		h.mu.Unlock()
		return errors.New("the webhook receiver serves another consumer; make one for each")
	}
	h.current = current
	close(h.started)
	h.mu.Unlock()

	<-ctx.Done()
	h.mu.Lock()
	h.current, h.started = nil, make(chan struct{})
	h.mu.Unlock()
	current.taken.Wait()
	return context.Cause(ctx)
}

var (
	onlyPost    = &problem.Problem{Status: http.StatusMethodNotAllowed, Code: "method-not-allowed", Detail: "A webhook is sent with POST."}
	unavailable = &problem.Problem{Status: http.StatusServiceUnavailable, Code: "unavailable", Later: true,
		Detail: "The event cannot be stored at present. Send it again under the same id."}
	noSecret = &problem.Problem{Status: http.StatusServiceUnavailable, Code: "unavailable", Later: true,
		Detail: "The receiver cannot read its signing secrets at present. Send the event again under the same id."}
	badSignature = &problem.Problem{Status: http.StatusUnauthorized, Code: "signature-invalid",
		Detail: "The signature is missing or matches no secret. Check the secret, and that nothing on the way changes the body."}
	staleSignature = &problem.Problem{Status: http.StatusUnauthorized, Code: "signature-stale",
		Detail: "The signature's timestamp is more than five minutes off. Sign each attempt anew, and check both clocks."}
	noID = &problem.Problem{Status: http.StatusBadRequest, Code: "id-missing", Detail: "The event has no id, so a repeat could not be recognised."}
)

// ServeHTTP implements [http.Handler].
func (h *Receiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		onlyPost.ServeHTTP(w, r)
	} else if refused := h.serve(w, r); refused != nil {
		refused.ServeHTTP(w, r)
	} else {
		w.WriteHeader(http.StatusNoContent)
	}
}

func (h *Receiver) serve(w http.ResponseWriter, r *http.Request) *problem.Problem {
	current := h.await(r.Context())
	if current == nil {
		return unavailable
	}
	body, refused := problem.ReadBody(w, r, current.MaxPayload, receiveTimeout)
	if refused != nil {
		return refused
	}
	id, refused := h.verify(r, body)
	if refused != nil {
		return refused
	}
	e, _ := cloudevents.Decode(r.Header, body, belongsToRequest)
	// Only the signed id is claimed, or a captured request could be applied again under another.
	e.ID, e.Topic = id, cmp.Or(e.Topic, "webhook")
	if h.options.Describe != nil {
		h.options.Describe(&e)
	}
	if e.ID == "" {
		return noID
	}
	if !h.join(current) {
		return unavailable
	}
	ctx, cancel := context.WithTimeout(r.Context(), receiveTimeout)
	defer cancel()
	done := make(chan error, 1)
	finish := func(err error) {
		done <- err
		current.taken.Done()
	}
	if err := current.Take(ctx, transport.Message{Event: e, Done: finish}); err != nil {
		finish(err)
	}
	select {
	case err := <-done:
		if err == nil {
			return nil
		}
	case <-ctx.Done():
	}
	return unavailable
}

// await returns the present reception, or nil if none starts soon.
func (h *Receiver) await(ctx context.Context) *reception {
	h.mu.Lock()
	started := h.started
	h.mu.Unlock()
	select {
	case <-started:
	case <-time.After(startGrace):
	case <-ctx.Done():
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.current
}

// join has Receive wait for one more message, unless it is ending.
func (h *Receiver) join(current *reception) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.current == current {
		current.taken.Add(1)
	}
	return h.current == current
}

func (h *Receiver) verify(r *http.Request, body []byte) (id string, refused *problem.Problem) {
	if h.options.Verify != nil {
		id, err := h.options.Verify(r, body)
		if err != nil {
			return "", badSignature
		}
		return id, nil
	}
	verifiers, err := readSecrets(h.secrets)
	if err != nil {
		return "", noSecret
	}
	id = r.Header.Get(standardwebhooks.HeaderWebhookID)
	for _, verifier := range verifiers {
		switch err := verifier.Verify(body, r.Header); {
		case errors.Is(err, standardwebhooks.ErrMessageTooOld), errors.Is(err, standardwebhooks.ErrMessageTooNew):
			return "", staleSignature
		case err != nil:
		case strings.Contains(id, "."):
			return "", dottedID
		default:
			return cloudevents.Unescape(id), nil
		}
	}
	return "", badSignature
}

// dottedID guards the signed text "id.timestamp.body", which with a dot in the id could be split in two ways.
var dottedID = &problem.Problem{Status: http.StatusBadRequest, Code: "id-invalid", Detail: "Standard Webhooks allows no dot in webhook-id."}

var credential = regexp.MustCompile(`(^|[-_])(api[-_]?key|auth|authorization|cookie|hmac|jwt|password|secret|signature|token)($|[-_])`)

// belongsToRequest reports whether a header, in lower case, is left out of the event, which may be stored.
func belongsToRequest(name string) bool {
	return sinkOwns(name) || steers(name) || slices.Contains([]string{"accept", "accept-encoding", "user-agent"}, name) || credential.MatchString(name)
}
