package console_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/console"
	"github.com/handoff/handoff/internal/testapp"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

// runRelay runs the route billing, which rejects an event that has a payload, with that as the error, until it is fixed.
func runRelay(a *testapp.App) (fixed *atomic.Bool) {
	fixed = new(atomic.Bool)
	sink := transport.Func(func(_ context.Context, e handoff.Event) error {
		if len(e.Payload) > 0 && !fixed.Load() {
			return retry.Reject(errors.New(string(e.Payload)))
		}
		return nil
	})
	var running sync.WaitGroup
	running.Go(func() {
		config := relay.Config{Logger: a.Logger, Lease: time.Minute, Routes: []relay.Route{{Name: "billing", Sink: sink, From: relay.Beginning}}}
		if err := relay.Run(a.Context(), a.Pool, config); err != nil {
			a.Error(err)
		}
	})
	a.Cleanup(running.Wait)
	return fixed
}

func order(id, key, failure string) handoff.Event {
	return handoff.Event{ID: id, Topic: "orders", Key: key, Payload: []byte(failure)}
}

func TestAPITakesAnOperatorFromTheAlarmToTheAudit(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		c := open(a, console.Options{Loopback: true})
		c.want("GET /", http.StatusOK, "no routes yet")
		commit(a, order("a", "ka", "no price for 1"), order("b", "kb", "no price for 2"), order("c", "kc", "no address"), order("a2", "ka", ""))
		fixed := runRelay(a)
		c.until("GET /api/status", `"parked":4,"dead":3`)
		c.want("GET /api/keys?limit=1", http.StatusOK, `"key":"ka"`, `"behind":1`)
		c.want("GET /api/event?id=a2", http.StatusOK, `"waits_for":"a"`)
		c.want("GET /api/search?q=kc", http.StatusOK, `"error":"no address"`)
		c.want("GET /api/event?id=none", http.StatusNotFound, `"code":"not-found"`)
		c.want("GET /doctor", http.StatusOK, "handoff_events")

		readOnly := open(a, console.Options{Loopback: true, ReadOnly: true})
		for _, page := range []string{"", "route?route=billing", "dead", "event?id=a"} {
			body := readOnly.want("GET /"+page, http.StatusOK, "no ").Body.String()
			if found := regexp.MustCompile(`method="post"|checkbox|href="(retry|skip|replay|erase)`).FindString(body); found != "" {
				a.Errorf("the read-only page %q has %s", page, found)
			}
		}

		var (
			dead    struct{ Groups []struct{ Group string } }
			preview struct{ At string }
			replay  struct{ Name string }
		)
		c.read("GET /api/dead", &dead)
		group := "route=billing&group=" + dead.Groups[0].Group
		c.read("GET /api/retry?"+group, &preview)
		confirm := regexp.MustCompile(`action="(retry[^"]+)"`).FindStringSubmatch(c.want("GET /retry?"+group, http.StatusOK, "Retry 2 events").Body.String())[1]
		commit(a, order("late", "kl", "no price for 3"))
		c.until("GET /api/dead", `"events":3`)
		fixed.Store(true)
		to := c.want("POST /"+strings.ReplaceAll(confirm, "&amp;", "&"), http.StatusSeeOther).Header().Get("Location")
		c.want("GET /"+to, http.StatusOK, "Retried 2 events.")
		c.want("POST /api/skip "+group+"&died_by="+preview.At, http.StatusOK, `"events":0`)
		c.want(`POST /api/skip {"route": "billing", "id": ["late"]}`, http.StatusOK, `"events":1`)
		c.until("GET /api/status", `"parked":1,"dead":1`)

		plan := c.want("POST /plan-replay since=1h", http.StatusOK, "Replay 3 events").Body.String()
		confirm = regexp.MustCompile(`action="(replay[^"]+)"`).FindStringSubmatch(plan)[1]
		c.want("POST /api/pause route=billing", http.StatusOK)
		c.read("POST /api/"+strings.ReplaceAll(confirm, "&amp;", "&"), &replay)
		c.want("GET /", http.StatusOK, "of 3", "Cancel replay")
		c.want("POST /api/cancel-replay route=billing", http.StatusBadRequest, "not a replay")
		c.want("POST /api/cancel-replay route="+url.QueryEscape(replay.Name), http.StatusOK)
		c.want("GET /api/progress?route="+url.QueryEscape(replay.Name), http.StatusOK, `"state":"cancelled"`)

		c.want("POST /api/erase key=kc", http.StatusConflict, `"code":"undelivered"`)
		c.want(`POST /api/erase {"key": "kc", "force": true}`, http.StatusOK, `"done":true`)
		c.want("GET /api/event?id=c", http.StatusOK, `"erased":true`)
		var audit struct {
			Changes []struct{ Action, Actor string }
		}
		c.read("GET /api/audit", &audit)
		for _, change := range audit.Changes {
			if change.Actor != "local user (console, 127.0.0.1)" {
				a.Errorf("the audit has %v", change)
			}
		}
		if len(audit.Changes) != 6 {
			a.Errorf("the audit has %v, want 6 changes", audit.Changes)
		}
		c.want("GET /audit?limit=2", http.StatusOK, "Older changes")
	})
}

func TestBadInputChangesNothing(t *testing.T) {
	c := open(newApp(t), console.Options{Loopback: true})
	for line, words := range map[string]string{
		"POST /api/retry":                                     "no event is selected",
		"POST /retry group=":                                  "is selected",
		"POST /api/retry id=":                                 "no such event",
		"POST /api/skip all=true":                             "name the route",
		"POST /api/skip route=billing&all=true&kye=a":         "no parameter",
		"POST /api/skip route=billing&all=true&key=":          "is empty",
		"POST /api/skip route=billing&all=true&died_by=today": "give a time",
		"POST /api/skip?route=a route=b":                      "too often",
		"POST /api/retry " + strings.Repeat("id=a&", 501):     "too often",
		`POST /api/retry {"all": true, "key": null}`:          "must be a string",
		`POST /api/retry {"all": true, "id": []}`:             "must be a string",
		`POST /api/retry {"all": true} {}`:                    "one JSON object",
		"POST /api/retry?all=true&key=%zz":                    "broken query",
		"POST /api/replay":                                    "every retained event",
		"POST /api/replay all=true&rate=NaN":                  "rate",
		"POST /api/pause route=none":                          "no route",
		"GET /api/search?q=%00":                               "not text",
		"GET /api/search?q=%ff":                               "not text",
		"GET /api/search?q=" + strings.Repeat("a", 5000):      "too long",
		"GET /api/dead?limit=501":                             "from 1 to 500",
		"GET /api/overview?span=9999h":                        "choose one",
	} {
		c.want(line, http.StatusBadRequest, words)
	}
	c.want("POST /api/erase key="+strings.Repeat("a", 1<<20), http.StatusRequestEntityTooLarge)
	c.want("GET /api/audit", http.StatusOK, `"changes":[]`)
}

func TestConsoleWorksUnderAnyPrefix(t *testing.T) {
	c := open(newApp(t), console.Options{Loopback: true})
	handler := c.handler
	for _, prefix := range []string{"/ops/handoff", "/api", "/dead"} {
		for _, mounted := range []http.Handler{handler, http.StripPrefix(prefix, handler), http.StripPrefix(prefix+"/", handler)} {
			mux := http.NewServeMux()
			mux.Handle(prefix+"/", mounted)
			c.handler = mux
			if body := c.want("GET "+prefix+"/", http.StatusOK, "<h1>Overview").Body.String(); strings.Contains(body, `="/`) {
				t.Errorf("a link is not relative in %s", body)
			}
			c.want("GET "+prefix+"/dead", http.StatusOK, "<h1>Dead events")
			c.want("GET "+prefix+"/api/dead", http.StatusOK, `{"groups":[]`)
			c.want("GET "+prefix+"/console.css", http.StatusOK, "color-scheme")
		}
	}
	c.handler = http.StripPrefix("/ops", handler)
	if to := c.want("GET /ops", http.StatusSeeOther).Header().Get("Location"); to != "./ops/" {
		t.Errorf("the address without a slash leads to %q", to)
	}
}

func TestViewersShareTheStatusButSeeAChangeAtOnce(t *testing.T) {
	a := newApp(t)
	pool := &watchedPool{Pool: a.Pool}
	c := caller{App: a, handler: console.New(pool, console.Options{Loopback: true})}
	began := time.Now()
	c.want("GET /api/overview", http.StatusOK, `"paused":false`)
	once := pool.reads.Load()
	for range 50 {
		c.want("GET /api/overview", http.StatusOK)
	}
	if most := once * int64(1+time.Since(began).Seconds()); pool.reads.Load() > most {
		t.Errorf("the database was asked %d times, want at most %d", pool.reads.Load(), most)
	}
	c.want("POST /api/pause route=billing", http.StatusOK)
	c.want("GET /api/overview", http.StatusOK, `"paused":true`)
}

func TestPayloadsOfAnyKindAreShown(t *testing.T) {
	a := newApp(t)
	c := open(a, console.Options{Loopback: true})
	for i, test := range [][2]string{
		{"<b>\r\n\u2066", `&lt;b&gt;<span class="code">U+000D</span>` + "\n" + `<span class="code">U+2066</span>`},
		{"\xff<b>", "ff 3c 62 3e"},
		{strings.Repeat("é", 100<<10), "this is the beginning"},
	} {
		commit(a, order(fmt.Sprint(i), "", test[0]))
		c.want(fmt.Sprint("GET /event?id=", i), http.StatusOK, test[1])
	}
}

func TestChartsSayWhatTheyShow(t *testing.T) {
	a := newApp(t)
	commit(a, order("a", "k", ""))
	for ago, backlog := range map[time.Duration]int{time.Hour: 7, 10 * time.Minute: 1200, 5 * time.Minute: 1} {
		a.Exec(fmt.Sprintf(`INSERT INTO handoff_samples (route, taken_at, delivered, backlog, oldest_at, done_seq) VALUES ('billing', %d, 0, %d, 0, 0)`,
			time.Now().Add(-ago).UnixMicro(), backlog))
	}
	c := open(a, console.Options{Loopback: true})
	c.want("GET /", http.StatusOK, "Backlog in the last 15m: from 7 to 1, with a peak of 1,200", `<polyline points="0.0,99.5 `, ",6.0 ")
	c.want("GET /route?route=billing&span=24h", http.StatusOK, "Backlog in the last 48m")
}
