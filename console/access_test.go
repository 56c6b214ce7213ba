package console_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/handoff/handoff/console"
	"github.com/handoff/handoff/db"
)

var changes = []string{"retry?all=true", "skip?route=billing&all=true", "pause?route=billing", "resume?route=billing",
	"replay?all=true", "cancel-replay?route=billing", "erase?key=k"}

// refusedAll tries pages and changes, with and without api/.
func (c caller) refusedAll(status int) {
	c.Helper()
	for _, prefix := range []string{"/", "/api/"} {
		for _, page := range []string{"", "dead", "event?id=e", "audit", "nothing"} {
			c.want("GET "+prefix+page, status)
		}
	}
	c.refusedChanges("POST", status)
}

func (c caller) refusedChanges(method string, status int) {
	c.Helper()
	before := c.Count("handoff_audit")
	for _, change := range changes {
		c.want(method+" /"+change, status)
		c.want(method+" /api/"+change, status)
	}
	if c.Count("handoff_audit") != before {
		c.Fatal("a refused change was made")
	}
}

func TestZeroOptionsServeNobody(t *testing.T) {
	c := open(newApp(t), console.Options{})
	c.refusedAll(http.StatusForbidden)
	c.want("GET /", http.StatusForbidden, "Token, Authenticate or Loopback")
}

func TestLoopbackServesOnlyDirectRequestsFromThisMachine(t *testing.T) {
	c := open(newApp(t), console.Options{Loopback: true})
	for _, header := range []string{"Host: localhost:9000", "Host: LOCALHOST", "Host: [::1]:8421", "Peer: [::1]:1"} {
		c.with(header).want("GET /", http.StatusOK, "billing")
	}
	for _, header := range []string{
		"Host: rebound.example:8421", "Host: 127.0.0.1.example", "Host: localhost.example", "Host: 0.0.0.0:8421", "Host: ",
		"Peer: 192.0.2.1:1", "Peer: @", "Proto: HTTP/1.0",
		"X-Forwarded-For: 127.0.0.1", "X-Forwarded-Proto: https", "Forwarded: for=192.0.2.1", "X-Real-IP: 192.0.2.1", "Via: 1.1 proxy",
	} {
		c.with(header).refusedAll(http.StatusForbidden)
	}
}

func TestTokenIsNeededEverywhereOnceItIsSet(t *testing.T) {
	a := newApp(t)
	c := open(a, console.Options{Token: token, Loopback: true})
	c.refusedAll(http.StatusUnauthorized)
	for _, wrong := range []string{"Bearer ", "Bearer " + token[1:], "Bearer " + token + "0", "Basic " + token} {
		c.with("Authorization: " + wrong).refusedAll(http.StatusUnauthorized)
	}
	c.want("GET /api/status?token="+token, http.StatusUnauthorized)
	c.want("POST /sign-in?token="+token, http.StatusUnauthorized)
	remote := c.with("Authorization: bearer "+token, "Peer: 192.0.2.1:1", "Host: ops.example", "X-Forwarded-For: made up, 192.0.2.2")
	remote.want("POST /api/pause route=billing", http.StatusOK)
	remote.want("GET /api/audit", http.StatusOK, `"actor":"token (console, 192.0.2.1 for 192.0.2.2)"`)

	open(a, console.Options{Token: "short", Loopback: true}).with("Authorization: Bearer short").refusedAll(http.StatusServiceUnavailable)
}

func TestSessionEndsWithItsTimeOrItsToken(t *testing.T) {
	a, current := newApp(t), token
	c := open(a, console.Options{TokenSource: func() (string, error) { return current, nil }})
	synctest.Test(t, func(t *testing.T) {
		c := caller{a, c.handler, nil}
		w := c.with("Origin: https://127.0.0.1:8421").want("POST /sign-in name=ops&token="+token, http.StatusSeeOther)
		cookie, err := http.ParseSetCookie(w.Header().Get("Set-Cookie"))
		if err != nil || !cookie.HttpOnly || !cookie.Secure || cookie.SameSite != http.SameSiteLaxMode || strings.Contains(cookie.Value, token) {
			t.Fatalf("the cookie is %v, %v", cookie, err)
		}
		// An address that is not found tells whether one is let in, without the database.
		try := func(value string, status int) {
			t.Helper()
			if got := c.with("Cookie: " + cookie.Name + "=" + value).do("GET /nothing").Code; got != status {
				t.Errorf("%q: got %d, want %d", value, got, status)
			}
		}
		try(cookie.Value, http.StatusNotFound)
		for _, forged := range []string{token, "9" + cookie.Value, strings.Replace(cookie.Value, ".b3Bz.", ".cm9v.", 1), ".."} {
			try(forged, http.StatusUnauthorized)
		}
		current = token + "2"
		try(cookie.Value, http.StatusUnauthorized)
		current = token
		time.Sleep(12 * time.Hour)
		try(cookie.Value, http.StatusUnauthorized)
	})
}

func TestSignInLeadsOnlyToPagesOfTheConsole(t *testing.T) {
	c := open(newApp(t), console.Options{Token: token})
	for next, want := range map[string]string{
		"dead%3Froute=a%26token=b": "dead?route=a", "//elsewhere.example": "./", "https://elsewhere.example/dead": "./", "../dead": "./", "": "./",
	} {
		if got := c.want("POST /sign-in token="+token+"&next="+next, http.StatusSeeOther).Header().Get("Location"); got != want {
			t.Errorf("%q leads to %q, want %q", next, got, want)
		}
	}
}

func TestApplicationNamesTheActor(t *testing.T) {
	c := open(newApp(t), console.Options{Token: token, Loopback: true, Authenticate: func(r *http.Request) string { return r.Header.Get("User") }})
	c.with("Authorization: Bearer " + token).refusedAll(http.StatusForbidden)
	const user = "someone.with.a.rather.long.name@operations.example"
	c = c.with("User: " + user)
	c.want("POST /pause route=billing", http.StatusSeeOther)
	c.want("GET /audit", http.StatusOK, user+" (console, 127.0.0.1)")
}

func TestChangesNeedAPostFromTheSameOrigin(t *testing.T) {
	c := open(newApp(t), console.Options{Loopback: true})
	for _, header := range []string{"Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site", "Origin: http://127.0.0.1:3000", "Origin: null"} {
		c.with(header).refusedChanges("POST", http.StatusForbidden)
	}
	c.refusedChanges("PUT", http.StatusMethodNotAllowed)
	for _, change := range changes {
		c.do("GET /" + change)
		c.do("GET /api/" + change)
	}
	c.want("GET /api/audit", http.StatusOK, `"changes":[]`)
}

func TestReadOnlyRefusesChangesAndHidesThem(t *testing.T) {
	c := open(newApp(t), console.Options{Loopback: true, ReadOnly: true})
	c.refusedChanges("POST", http.StatusForbidden)
	c.want("GET /erase", http.StatusForbidden, "read-only")
	c.want("POST /api/plan-erase key=k", http.StatusOK, `"done":false`)
}

func TestEveryAnswerHasTheProtectiveHeaders(t *testing.T) {
	c := open(newApp(t), console.Options{Token: token})
	for line, status := range map[string]int{"GET /": 401, "GET /api/status": 401, "GET /console.js": 200, "POST /sign-out": 303} {
		h := c.want(line, status).Header()
		if policy := h.Get("Content-Security-Policy"); !strings.Contains(policy, "default-src 'none'") || !strings.Contains(policy, "frame-ancestors 'none'") ||
			h.Get("Cache-Control") != "no-store" || h.Get("X-Content-Type-Options") != "nosniff" || h.Get("Referrer-Policy") != "same-origin" {
			t.Errorf("%s has the headers %v", line, h)
		}
	}
}

// A watchedPool counts its runs, and fails with err if that is set.
type watchedPool struct {
	db.Pool
	reads atomic.Int64
	err   error
}

func (p *watchedPool) Run(ctx context.Context, statements ...db.Statement) error {
	if _, bounded := ctx.Deadline(); !bounded {
		return errors.New("no deadline")
	}
	if p.reads.Add(1); p.err != nil {
		return p.err
	}
	return p.Pool.Run(ctx, statements...)
}

func TestDatabaseErrorsGoToTheLogAlone(t *testing.T) {
	a := newApp(t)
	var log bytes.Buffer
	c := caller{App: a, handler: console.New(&watchedPool{Pool: a.Pool, err: errors.New("private words")},
		console.Options{Loopback: true, Logger: slog.New(slog.NewTextHandler(&log, nil))})}
	for _, line := range []string{"GET /", "GET /api/status", "GET /dead", "GET /search?q=a", "GET /audit", "POST /api/retry all=true", "POST /erase key=k"} {
		log.Reset()
		if body := c.want(line, http.StatusServiceUnavailable).Body.String(); strings.Contains(body, "private") || !strings.Contains(log.String(), "private") {
			t.Errorf("%s answers %s and logs %s", line, body, &log)
		}
	}
}
