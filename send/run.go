package send

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/handoff/handoff/internal/pause"
	"github.com/handoff/handoff/retry"
)

// A run takes one request as far as it can, under its lease.
type run struct {
	*record
	options     Options
	lease       *lease
	credentials map[string]Credential
	reader      *reader
	client      *client
	// doubtSince is when this run last saw an attempt end unconfirmed, or found one that had. An earlier run's
	// time would not do: its bytes may have left only now, as a laptop woke.
	doubtSince time.Time
	// storeErr ends the run. Nothing is sent that could not be recorded first.
	storeErr error
}

// A hopelessError would only come again if this run tried again.
type hopelessError struct{ error }

func (e hopelessError) Unwrap() error { return e.error }

func (r *run) do(ctx context.Context) error {
	sent, err := parseBody(r.Request.Header.Get("Content-Type"), r.lease.row.Body)
	if err == nil {
		r.reader, err = r.Proof.compile(sent)
	}
	if err != nil {
		return err
	}
	r.client = &client{request: r.Request, timeout: r.options.Policy.Timeout, reads: r.options.transport()}
	defer r.client.reads.CloseIdleConnections()
	if r.State == Queued {
		r.deliver(ctx)
	}
	if r.storeErr == nil && r.State == Delivered && len(r.reader.verify) > 0 {
		r.Verdict, r.Mismatches = Unverified, nil
		if r.save(ctx) == nil {
			r.verify(ctx)
		}
	}
	if r.storeErr != nil {
		return r.storeErr
	}
	return r.lease.save(ctx, *r.record, true)
}

func (r *run) save(ctx context.Context) error {
	r.storeErr = r.lease.save(ctx, *r.record, false)
	return r.storeErr
}

func (r *run) deliver(ctx context.Context) {
	r.doubtSince = time.Now()
	policy := r.options.Policy
	if wait := time.Until(r.NotBefore); wait > policy.MaxRetryAfter || pause.For(ctx, wait) != nil {
		return
	}
	// Each request has the timeout, and an attempt may also wait out the lag.
	policy.Timeout = math.MaxInt64
	policy.Retryable = func(err error) bool {
		return r.storeErr == nil && !errors.As(err, new(hopelessError)) && (r.options.Policy.Retryable == nil || r.options.Policy.Retryable(err))
	}
	var (
		last  error
		wrote bool
	)
	_ = retry.Do(ctx, policy, func(ctx context.Context) error { // last has the same, without the count.
		before := r.Sent
		last = r.attempt(ctx)
		wrote = r.Sent > before
		return last
	})
	if last != nil && wrote && r.InDoubt && r.storeErr == nil {
		_ = r.check(ctx) // The last attempt may have arrived after all. If that cannot be read, its own error stands.
	}
	if last == nil || r.State != Queued {
		return
	}
	r.Detail = r.client.scrub(last.Error())
	if outcome, _ := retry.Classify(last); outcome == retry.Rejected {
		if r.InDoubt {
			r.Detail += "; an earlier attempt may have arrived, so this is no definite rejection"
		} else {
			r.State = Rejected
		}
	}
}

func (r *run) attempt(ctx context.Context) error {
	if err := r.client.readCredentials(ctx, r.credentials); err != nil {
		return err
	}
	if err := r.check(ctx); err != nil || r.State == Delivered {
		return err
	}
	// The doubt is on disk before a byte leaves, so a run that is killed leaves it behind.
	doubted := r.InDoubt
	r.InDoubt, r.Detail, r.NotBefore = true, "an attempt is under way, or its run was ended", time.Time{}
	r.Attempts++
	if err := r.save(ctx); err != nil {
		return err
	}
	r.Sent++
	header := r.Request.Header.Clone()
	header.Set(keyHeader, r.idempotencyKey())
	a, err := r.client.exchange(ctx, forOneWrite(r.options.transport(), r.lease.held), r.Request.Method, r.Request.URL, header, r.lease.row.Body)
	if err == nil {
		err = r.judge(a)
	}
	if err == nil {
		r.delivered(r.reader.idIn(a.body), (&retry.StatusError{Code: a.status}).Error())
		return nil
	}
	if a.leavesDoubt() {
		r.doubtSince = time.Now()
	} else {
		r.InDoubt = doubted
	}
	if _, delay := retry.Classify(err); delay > 0 {
		r.NotBefore = time.Now().Add(delay)
	}
	r.Detail = r.client.scrub(err.Error())
	return cmp.Or(r.save(ctx), err)
}

// judge returns nil for an answer that confirms the write.
func (r *run) judge(a answer) error {
	wantsJSON := jsonType.MatchString(r.Request.Header.Get("Content-Type")) && !strings.Contains(r.Request.Header.Get("Accept"), "html")
	switch {
	case a.refusal == nil && wantsJSON && a.isPage():
		return hopelessError{errors.New("the answer is an HTML page where JSON was expected, perhaps a login page")}
	case a.status/100 == 3:
		return hopelessError{fmt.Errorf("%w; redirects are not followed", a.refusal)}
	case a.refusal == nil || len(a.body) == 0 || a.isPage():
		return a.refusal
	}
	return fmt.Errorf("%w: %s", a.refusal, clip(strings.Join(strings.Fields(r.client.scrub(string(a.body))), " ")))
}

// leavesDoubt reports whether a write that was not confirmed may have taken effect all the same.
func (a answer) leavesDoubt() bool {
	switch a.status {
	case http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		return false
	case http.StatusConflict:
		outcome, _ := retry.Classify(a.refusal)
		return outcome != retry.Rejected
	}
	return a.connected && a.status/100 != 4
}

func (r *run) delivered(id, detail string) {
	r.State, r.InDoubt, r.ID, r.Detail, r.DeliveredAt = Delivered, false, clip(id), detail, time.Now().UTC()
}

// check looks for the item, if there is a way to. It returns nil if the item is there, or if it may be sent.
func (r *run) check(ctx context.Context) error {
	if len(r.reader.match) == 0 {
		return nil
	}
	var settled time.Time
	if r.InDoubt {
		settled = r.doubtSince.Add(r.reader.Lag)
	}
	var item any
	err := poll(ctx, settled, func() (done bool, err error) {
		item, err = r.reader.find(ctx, r.client)
		return item != nil, err
	})
	switch {
	case err != nil:
		_, delay := retry.Classify(err) // A read's 4xx does not reject the write.
		return retry.After(fmt.Errorf("held back, because %w", err), delay)
	case item != nil:
		r.delivered(textOf(pick(r.reader.id, item)), "found on the server")
	default:
		r.InDoubt = false
	}
	return nil
}

func (r *run) verify(ctx context.Context) {
	var wrong []Mismatch
	err := r.client.readCredentials(ctx, r.credentials)
	if err == nil {
		err = poll(ctx, time.Now().Add(r.reader.Lag), func() (done bool, err error) {
			wrong, err = r.reader.compare(ctx, r.client, &r.ID)
			return err == nil && len(wrong) == 0, err
		})
	}
	switch {
	case err != nil:
		r.Detail = r.client.scrub(err.Error())
	case len(wrong) > 0:
		r.Verdict, r.Mismatches, r.Detail = Fail, wrong, "the server shows something else"
	default:
		r.Verdict, r.Detail = Pass, "read back as sent"
	}
}

// poll reads until a read is done, or until one that began after the deadline has ended, and returns the last error.
func poll(ctx context.Context, deadline time.Time, read func() (done bool, err error)) error {
	backoff := retry.Backoff{Initial: 100 * time.Millisecond, Max: 4 * time.Second}
	for n := 1; ; n++ {
		final := !time.Now().Before(deadline)
		done, err := read()
		_, asked := retry.Classify(err)
		if done || final || asked > max(time.Until(deadline), 0) {
			return err
		}
		if pause.For(ctx, min(max(backoff.Delay(n), asked), time.Until(deadline))) != nil {
			return ctx.Err()
		}
	}
}
