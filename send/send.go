// Package send makes an HTTP request take effect once, however often and however many at a time ask for it.
//
// The request is stored under its key before it is sent, and is resent with the same bytes and the same
// Idempotency-Key. For a server that ignores that header, a [Proof] looks for the result before each attempt.
package send

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/pause"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/retry"
)

// ErrUnknownKey says that no request is stored under a key.
var ErrUnknownKey = errors.New("no request is stored under this key")

// maxWait bounds the wait for another run that is at work on the same key.
const maxWait = 10 * time.Minute

// Options configure a [Sender]. The zero value is the default.
type Options struct {
	// Policy governs the attempts of one call. Here Attempts defaults to 3, and Timeout bounds each HTTP request.
	Policy retry.Policy
	// Lease is how long a request stays with a run that has gone silent. The default is 6 seconds.
	Lease time.Duration
	// TLS sets private certificate authorities or a client certificate.
	TLS *tls.Config
	// Resolve returns the value for a stored [Credential.Source] during a flush.
	// Whoever can write to the database chooses its argument, and where the value goes.
	Resolve func(ctx context.Context, source string) (string, error)
}

// A Sender sends the requests of one database. It is safe for concurrent use.
type Sender struct {
	store   *store.Store
	options Options
}

// New returns a sender on a database that has Handoff's tables.
func New(pool db.Pool, options Options) *Sender {
	policy := &options.Policy
	policy.Attempts = cmp.Or(max(policy.Attempts, 0), 3)
	policy.Timeout = cmp.Or(max(policy.Timeout, 0), 30*time.Second)
	policy.MaxRetryAfter = cmp.Or(max(policy.MaxRetryAfter, 0), 5*time.Minute)
	options.Lease = cmp.Or(max(options.Lease, 0), 6*time.Second)
	return &Sender{store.New(pool), options}
}

// Send stores the job unless its key is known, and takes the request as far as it can. If another run is at work
// on the key, Send waits for that run's result.
//
// A nil error does not mean delivery: the result's State and Verdict tell. The error is a [*ConflictError], or
// is about the job, the database or ctx. When ctx ends, what is known by then is returned as well.
func (s *Sender) Send(ctx context.Context, job Job) (Result, error) {
	d, err := job.draft()
	if err != nil {
		return Result{}, err
	}
	if _, _, err = s.load(ctx, d.Key); errors.Is(err, ErrUnknownKey) {
		adding, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		err = s.store.AddSend(adding, d.row())
	}
	if err != nil {
		return Result{}, err
	}
	return s.pursue(ctx, d.Key, d, d.credentials)
}

func (s *Sender) load(ctx context.Context, key string) (*store.Send, record, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	row, err := s.store.FindSend(ctx, store.SendClaim(key))
	if err != nil {
		return nil, record{}, err
	} else if row == nil {
		return nil, record{}, fmt.Errorf("%q: %w", key, ErrUnknownKey)
	}
	r, err := decodeRecord(row)
	return row, r, err
}

// pursue brings a stored request to a result, by its own work or another run's. d is nil for a flush.
func (s *Sender) pursue(ctx context.Context, key string, d *draft, credentials map[string]Credential) (Result, error) {
	var (
		sent    int
		waited  bool
		started = time.Now()
		backoff = retry.Backoff{Initial: 10 * time.Millisecond, Max: 250 * time.Millisecond}
	)
	for turn := 1; ; turn++ {
		row, r, err := s.load(ctx, key)
		if err != nil {
			return Result{}, err
		}
		r.Sent = sent
		stored := r.Result
		replace, reproved, err := d.applyTo(&r, row.Body, waited)
		if err != nil {
			return stored, err
		}
		finished := r.State == Rejected || r.State == Delivered && (len(r.Proof.Verify) == 0 || r.Verdict == Pass)
		// A run that gave its lease back has just done all that this one would do.
		if finished || waited && row.Owner == "" && !reproved && !replace || time.Since(started) > maxWait && row.Leased {
			return r.Result, nil
		}
		if !row.Leased {
			err = s.withLease(ctx, row, func(ctx context.Context, l *lease) error {
				if replace {
					if err := l.replace(ctx, r, d); err != nil {
						return err
					}
				}
				return (&run{record: &r, options: s.options, lease: l, credentials: s.complete(credentials, r)}).do(ctx)
			})
			if sent = r.Sent; !errors.Is(err, store.ErrLeaseLost) {
				return r.Result, cmp.Or(err, ctx.Err())
			}
		}
		if waited = true; pause.For(ctx, backoff.Delay(turn)) != nil {
			return stored, ctx.Err()
		}
	}
}

// applyTo compares the job with the stored request, and brings the record up to date with it.
func (d *draft) applyTo(r *record, body []byte, waited bool) (replace, reproved bool, err error) {
	if d == nil {
		return false, false, nil
	}
	same := r.Request.head() == d.Request.head() && bytes.Equal(body, d.body)
	if d.replace && r.replaceable() && (!same || !waited) {
		old := *r
		*r = d.record
		r.Replaced, r.Attempts, r.Sent, r.StoredAt, r.Destination = old.Replaced+1, old.Attempts, old.Sent, old.StoredAt, d.Request.destination()
		return true, false, nil
	}
	if !same {
		return false, false, &ConflictError{r.Result, difference(r.Request, body, d.Request, d.body)}
	}
	if d.Proof.Item == "" && d.Proof.List == "" {
		// The stored proof stays, and with it the credentials that only its URLs have.
		maps.DeleteFunc(r.Sources, func(name, _ string) bool { return !strings.Contains(r.Proof.Item+r.Proof.List, name) || name[0] != '{' })
		maps.Copy(r.Sources, d.Sources)
		return false, false, nil
	}
	if reproved = !r.Proof.same(d.Proof); reproved {
		r.Verdict, r.Mismatches = "", nil
		if r.State == Delivered && len(d.Proof.Verify) > 0 {
			r.Verdict = Unverified
		}
	}
	r.Proof, r.Sources = d.Proof, d.Sources
	return false, reproved, nil
}

// complete returns the credentials that a request needs: those given, or else from their stored sources.
func (s *Sender) complete(given map[string]Credential, r record) map[string]Credential {
	all := map[string]Credential{}
	for name, source := range r.Sources {
		credential, ok := given[name]
		if !ok {
			credential.Value = func(ctx context.Context) (string, error) {
				if source == "" || s.options.Resolve == nil {
					return "", hopelessError{errors.New("it is not stored; run the job again, or give it to the flush")}
				}
				return s.options.Resolve(ctx, source)
			}
		}
		all[name] = credential
	}
	return all
}

// Flush resumes the requests that are queued or unverified, oldest first, and passes each result to report.
//
// With a zero job it takes them all. A job with a Key narrows it to that key, in any slot. One with a URL narrows
// it to that server, and lends its credentials to requests that need some of the same name.
func (s *Sender) Flush(ctx context.Context, like Job, report func(Result)) error {
	lent := &draft{credentials: map[string]Credential{}}
	if err := lent.takeHeaders(like); err != nil {
		return err
	}
	if like.URL != "" {
		if err := lent.takeAddresses(like, func(string) (string, error) { return "", nil }); err != nil {
			return err
		}
	} else if len(lent.credentials) > 0 {
		return errors.New("a flush with credentials needs the URL of the server that they are for")
	}
	for after := (*store.Send)(nil); ; {
		listing, cancel := context.WithTimeout(ctx, storeTimeout)
		rows, err := s.store.PendingSends(listing, after, 100)
		cancel()
		if err != nil || len(rows) == 0 {
			return err
		}
		for _, after = range rows {
			r, err := decodeRecord(after)
			if err != nil {
				return err
			}
			if like.URL != "" && origin(lent.Request.URL) != origin(r.Request.URL) || like.Key != "" && like.Key != r.Pattern && like.Key != r.Key {
				continue
			}
			result, err := s.pursue(ctx, r.Key, nil, lent.credentials)
			if err != nil {
				return err
			}
			report(result)
		}
	}
}

// Lookup returns what is known of a key, or [ErrUnknownKey].
func (s *Sender) Lookup(ctx context.Context, key string) (Result, error) {
	_, r, err := s.load(ctx, key)
	return r.Result, err
}

// History returns up to limit requests, the newest first.
func (s *Sender) History(ctx context.Context, limit int) ([]Result, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	rows, err := s.store.LatestSends(ctx, int64(max(limit, 0)))
	if err != nil {
		return nil, err
	}
	results := make([]Result, len(rows))
	for i, row := range rows {
		r, err := decodeRecord(row)
		if err != nil {
			return nil, err
		}
		results[i] = r.Result
	}
	return results, nil
}

// GiveUp rejects a queued request by a person's decision. It can then be replaced, unless it is in doubt.
func (s *Sender) GiveUp(ctx context.Context, key string) (Result, error) {
	row, r, err := s.load(ctx, key)
	if err != nil {
		return Result{}, err
	} else if r.State != Queued {
		return r.Result, fmt.Errorf("%q is %s, and only a queued request can be given up", key, r.State)
	}
	r.State, r.Detail = Rejected, "given up"
	err = s.withLease(ctx, row, func(ctx context.Context, l *lease) error { return l.save(ctx, r, true) })
	if errors.Is(err, store.ErrLeaseLost) {
		err = fmt.Errorf("another run is at work on %q; try again when it has ended", key)
	}
	return r.Result, err
}
