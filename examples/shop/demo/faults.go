package demo

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/handoff/handoff/examples/shop"
	"github.com/handoff/handoff/internal/store"
)

// Each switch on the page is a cookie, so it holds for all of a browser's tabs and its worker, and for nobody else.
const switchPrefix = "handoff-demo-"

func isOn(r *http.Request, name string) bool {
	_, err := r.Cookie(switchPrefix + name)
	return err == nil
}

func turnOff(w http.ResponseWriter, name string) {
	w.Header().Add("Set-Cookie", switchPrefix+name+"=; Path=/; Max-Age=0")
}

// cut breaks the connection. An answer is begun first, or the browser would resend the request by itself.
func cut(w http.ResponseWriter) {
	w.Header().Set("Content-Length", "1")
	_ = http.NewResponseController(w).Flush()
	panic(http.ErrAbortHandler)
}

// faulty is the network between the browser and the API.
func (d *demo) faulty(api http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		optional := r.URL.Path == "/api/bestsellers" || r.URL.Path == "/api/activity"
		switch {
		case isOn(r, "offline"):
			cut(w)
		case r.URL.Path == "/api/login":
			turnOff(w, "expired")
		case r.Method != http.MethodGet && r.Method != http.MethodHead:
			d.write(w, r, api)
			return
		case optional && isOn(r, "errors"):
			http.Error(w, "This fails on purpose.", http.StatusInternalServerError)
			return
		case optional && isOn(r, "slow"):
			select {
			case <-time.After(5 * time.Second):
			case <-r.Context().Done():
				return
			}
		}
		api.ServeHTTP(w, r)
	})
}

// write passes a write to the API, unless a switch is in the way, and tells what came of it.
func (d *demo) write(w http.ResponseWriter, r *http.Request, api http.Handler) {
	user, key := shop.UserOf(r), strings.Trim(r.Header.Get("Idempotency-Key"), `"`)
	it := d.find(&write{
		Key: fmt.Sprintf("%.255s", key), Request: fmt.Sprintf("%.10s %.80s", r.Method, r.URL.EscapedPath()),
		user: fmt.Sprintf("%.255s", user), cause: store.RequestClaim(user, key).Cause(),
	})
	it.answering.RLock()
	defer it.answering.RUnlock()
	tell := func(done bool, status int, text string) {
		subject := fmt.Sprintf("%.10s %.80s, key %.16q", r.Method, r.URL.EscapedPath(), key)
		d.tell(it, "api", done, subject, fmt.Sprintf("%d, %s", status, text))
	}
	refuse := func(status int, text string) {
		tell(false, status, text)
		http.Error(w, text, status)
	}
	switch {
	case isOn(r, "expired"):
		refuse(http.StatusUnauthorized, "the login has expired")
		return
	case isOn(r, "errors"):
		refuse(http.StatusInternalServerError, "failed on purpose; nothing is stored")
		return
	case isOn(r, "conflict") && strings.HasSuffix(r.URL.Path, "/note"):
		turnOff(w, "conflict")
		d.editFirst(r)
	}

	answer := httptest.NewRecorder()
	api.ServeHTTP(answer, r)
	stored, replayed := answer.Header().Get("Idempotency-Key") != "", answer.Header().Get("Idempotent-Replayed") != ""
	accepted, text := stored && answer.Code < http.StatusBadRequest, "committed"
	switch {
	case replayed:
		text = "a duplicate: the stored answer is replayed"
	case !stored:
		text = "nothing is stored"
	case !accepted:
		text = "refused; only the refusal is stored"
	}
	if isOn(r, "lose") {
		text += ", but the answer is lost"
	}
	tell(accepted, answer.Code, text)
	if accepted && !replayed {
		it.poison.Store(isOn(r, "bug"))
		if e, err := d.event(context.WithoutCancel(r.Context()), `cause = ?`, it.cause); err == nil {
			d.tell(it, "outbox", true, e.name, fmt.Sprintf("event %d, in the same transaction", e.seq))
		}
	}
	if isOn(r, "lose") {
		cut(w)
	}
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = answer.Body.WriteTo(w)
}

// editFirst changes the note that a request is about to change, as another device would.
func (d *demo) editFirst(r *http.Request) {
	const first, second = "Leave it with the neighbour", "Leave it at the back door"
	id := strings.TrimSuffix(strings.TrimPrefix(r.URL.Path, "/api/orders/"), "/note")
	if _, err := d.db.ExecContext(r.Context(), `UPDATE orders SET note = iif(note = ?, ?, ?) WHERE id = ? AND customer = ?`,
		first, second, first, id, shop.UserOf(r)); err != nil {
		d.say("ERROR", "the conflicting edit failed: "+err.Error())
	}
}

// fixWarehouse makes the warehouse take the events that it has rejected, once a person retries them.
func (d *demo) fixWarehouse(w http.ResponseWriter, _ *http.Request) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, it := range d.writes {
		it.poison.Store(false)
	}
	w.WriteHeader(http.StatusNoContent)
}

type loggedEvent struct {
	seq         int64
	name, cause string
}

// event reads the latest event that matches from the log.
func (d *demo) event(ctx context.Context, condition, value string) (e loggedEvent, err error) {
	query := `SELECT seq, topic || '/' || ifnull(event_key, '') || ' ' || ifnull(event_type, ''), ifnull(cause, event_id)
		FROM handoff_events WHERE ` + condition + ` ORDER BY seq DESC LIMIT 1`
	err = d.db.QueryRowContext(ctx, query, value).Scan(&e.seq, &e.name, &e.cause)
	return e, err
}

// flaky is the network between the relay and the warehouse. Of each event's deliveries it refuses the first,
// and lets the second through but loses its answer.
func (d *demo) flaky(webhook http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id := r.Header.Get("Webhook-Id")
		e, err := d.event(r.Context(), `event_id = ?`, id)
		if err != nil {
			webhook.ServeHTTP(w, r)
			return
		}
		it := d.find(&write{cause: e.cause})
		it.answering.Lock()
		delivery := d.tries(it, "relay") + 1
		it.answering.Unlock()
		tell := func(done bool, text string) {
			d.tell(it, "relay", done, e.name, fmt.Sprintf("delivery %d %s", delivery, text))
		}
		if it.poison.Load() {
			tell(false, "is rejected (422), so the event is dead: turn the bug off, and retry it in the console")
			w.WriteHeader(http.StatusUnprocessableEntity)
			return
		}
		if delivery == 1 {
			tell(false, "fails on purpose (503)")
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		answer := httptest.NewRecorder()
		webhook.ServeHTTP(answer, r)
		var rows int
		if d.db.QueryRowContext(r.Context(), `SELECT count(*) FROM activity WHERE event_id = ?`, id).Scan(&rows) == nil && rows > 0 {
			text := "applied"
			if d.tries(it, "consumer") > 0 {
				text = "the duplicate is ignored"
			}
			d.tell(it, "consumer", true, e.name, fmt.Sprintf("%s; rows written: %d", text, rows))
		}
		switch {
		case answer.Code != http.StatusNoContent:
			tell(false, fmt.Sprintf("is answered with %d", answer.Code))
		case delivery == 2:
			tell(false, "arrives, but its answer is lost on purpose")
			answer.Code = http.StatusGatewayTimeout
		default:
			tell(true, "is confirmed")
		}
		w.WriteHeader(answer.Code)
	})
}
