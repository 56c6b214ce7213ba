package shop

import (
	"net/http"
	"net/http/httptest"
	"sync"
)

// flaky is a bad network in front of the webhook, and not for copying. Of each event's deliveries
// it refuses the first, and lets the second through but loses its answer.
func (s *shop) flaky(webhook http.Handler) http.Handler {
	const mostRemembered = 100_000
	var (
		mu   sync.Mutex
		seen = map[string]int{}
	)
	count := func(id string) int {
		mu.Lock()
		defer mu.Unlock()
		n := seen[id] + 1
		if seen[id] = n; n >= 3 {
			delete(seen, id)
		} else if len(seen) > mostRemembered {
			clear(seen)
		}
		return n
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("Ce-Subject")
		delivery := count(r.Header.Get("Webhook-Id"))
		if delivery == 1 {
			s.say("relay", "order %s, delivery 1: the webhook fails on purpose (503); the event is kept and retried", key)
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		answer := httptest.NewRecorder()
		switch webhook.ServeHTTP(answer, r); {
		case answer.Code != http.StatusNoContent:
			s.say("relay", "order %s, delivery %d: the warehouse answers %d", key, delivery, answer.Code)
		case delivery == 2:
			s.say("relay", "order %s, delivery 2: the warehouse takes it, but its answer is lost on purpose (504)", key)
			answer.Code = http.StatusGatewayTimeout
		default:
			s.say("relay", "order %s, delivery 3: confirmed; the inbox knows the event and ships nothing twice", key)
		}
		w.WriteHeader(answer.Code)
	})
}
