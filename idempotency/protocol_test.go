package idempotency_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/handofftest"
	"github.com/handoff/handoff/idempotency"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testapp"
	"github.com/handoff/handoff/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func byUser(r *http.Request) string { return r.Header.Get("X-User") }

// request is a POST by the user "ann", with further headers as names and values.
func request(key, body string, headers ...string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/orders", strings.NewReader(body))
	r.Header = http.Header{"X-User": {"ann"}, "Idempotency-Key": {key}}
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	return r
}

func serve(handler http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, r)
	return w
}

// outcome sums up an answer as a client reads it: the status, then "stored", "replayed" or the code of Handoff's problem.
func outcome(status int, header http.Header, body []byte) string {
	var problem struct{ Type, Code string }
	switch {
	case header.Get("Idempotent-Replayed") == "true" && header.Get("Idempotency-Key") != "":
		return fmt.Sprint(status, " replayed")
	case header.Get("Idempotency-Key") != "":
		return fmt.Sprint(status, " stored")
	case header.Get("Content-Type") == "application/problem+json" && json.Unmarshal(body, &problem) == nil && problem.Type == "urn:handoff:"+problem.Code:
		return fmt.Sprint(status, " ", problem.Code)
	}
	return fmt.Sprint(status)
}

func want(t testing.TB, handler http.Handler, r *http.Request, wanted string) *httptest.ResponseRecorder {
	t.Helper()
	w := serve(handler, r)
	if got := outcome(w.Code, w.Header(), w.Body.Bytes()); got != wanted {
		t.Fatalf("key %.20q: got %s (%.200s), want %s", r.Header.Get("Idempotency-Key"), got, w.Body, wanted)
	}
	return w
}

// ordering makes the body an effect and an event, and then does what the header X-Do says: by default, 201.
func ordering(a *testapp.App) idempotency.Handler[db.Tx] {
	return func(w http.ResponseWriter, r *http.Request, tx db.Tx) error {
		body, _ := io.ReadAll(r.Body)
		err := cmp.Or(testapp.Effect(r.Context(), tx, string(body)), a.Box.Enqueue(r.Context(), tx, handoff.Event{Topic: "orders", Payload: body}))
		do := cmp.Or(r.Header.Get("X-Do"), "201")
		switch do {
		case "error":
			w.WriteHeader(http.StatusCreated)
			return errors.New("hunter2")
		case "panic":
			panic("hunter2")
		case "refuse":
			w.WriteHeader(http.StatusCreated)
			return fmt.Errorf("wrapped: %w", idempotency.Refuse(http.StatusForbidden, "Not for you."))
		case "hang":
			<-r.Context().Done()
			return r.Context().Err()
		case "fail quietly":
			_ = tx.Run(r.Context(), db.Statement{SQL: "SELECT * FROM missing"})
			return nil
		case "taken":
			_ = tx.Run(r.Context(), db.Statement{SQL: "SELECT * FROM missing"})
			do = "409"
		case "large":
			_, _ = w.Write(make([]byte, 2<<20))
			return nil
		}
		status, _ := strconv.Atoi(do)
		w.Header()["Link"] = []string{"</a>", "</b>"}
		http.SetCookie(w, &http.Cookie{Name: "session", Value: "hunter2", Secure: true, HttpOnly: true, SameSite: http.SameSiteStrictMode})
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(status)
		w.Header().Set("X-Late", "ignored")
		fmt.Fprintf(w, "\x00\xff%s", testenv.Name())
		return err
	}
}

func protect(a *testapp.App, options idempotency.Options) http.Handler {
	options.Logger = a.Logger
	return idempotency.Handle(a.Box, byUser, ordering(a), options)
}

func TestDuplicateGetsTheStoredResponse(t *testing.T) {
	testapp.OnEachDriver(t, func(a *testapp.App) {
		h := protect(a, idempotency.Options{})
		first := want(a, h, request(`k"1`, "tea"), "201 stored")
		again := want(a, protect(a, idempotency.Options{}), request(`"k\"1"`, "tea"), "201 replayed")
		if first.Body.String() != again.Body.String() || first.Header().Get("Set-Cookie") == "" || first.Header().Get("Idempotency-Key") != `k"1` {
			a.Errorf("first %v %q, then %q", first.Header(), first.Body, again.Body)
		}
		for name, value := range map[string]string{
			"Link": "</a> </b>", "Set-Cookie": "", "X-Late": "", "Idempotency-Key": `"k\"1"`, "Idempotency-Retention": "2592000",
			"Access-Control-Expose-Headers": "Idempotency-Key, Idempotent-Replayed, Idempotency-Retention, Retry-After",
		} {
			if got := strings.Join(again.Header()[name], " "); got != value {
				a.Errorf("the replay has %s: %q, want %q", name, got, value)
			}
		}
		a.WantEffects("tea")
		handofftest.RequireEnqueued(a, a.Box, handoff.Event{Payload: []byte("tea"), Cause: store.RequestClaim("ann", `k"1`).Cause()})
	})
}

func TestStatusDecidesWhatIsKept(t *testing.T) {
	testapp.OnEachDriver(t, func(a *testapp.App) {
		h := idempotency.Handle(a.Box, byUser, ordering(a), idempotency.Options{Logger: slog.New(slog.DiscardHandler)})
		for _, c := range []struct {
			do, first, second string
			effects           int64
		}{
			{"200", "200 stored", "200 replayed", 1}, {"204", "204 stored", "204 replayed", 1}, {"303", "303 stored", "303 replayed", 1},
			{"400", "400 stored", "400 replayed", 0}, {"409", "409 stored", "409 replayed", 0}, {"412", "412 stored", "412 replayed", 0},
			{"refuse", "403 stored", "403 replayed", 0}, {"taken", "409 stored", "409 replayed", 0},
			{"401", "401", "201 stored", 1}, {"408", "408", "201 stored", 1}, {"425", "425", "201 stored", 1},
			{"429", "429", "201 stored", 1}, {"503", "503", "201 stored", 1},
			{"error", "500 internal", "201 stored", 1}, {"panic", "500 internal", "201 stored", 1},
			{"large", "500 internal", "201 stored", 1}, {"0", "500 internal", "201 stored", 1},
		} {
			before := a.Count("effects")
			w := want(a, h, request(c.do, "x", "X-Do", c.do), c.first)
			want(a, h, request(c.do, "x"), c.second)
			if effects := a.Count("effects"); effects-before != c.effects || a.Count("handoff_events") != effects {
				a.Errorf("%s: %d effects, want %d and as many events", c.do, effects-before, c.effects)
			}
			if strings.Contains(w.Body.String(), "hunter2") || w.Header().Get("Idempotency-Retention") == "" {
				a.Errorf("%s: %v %s", c.do, w.Header(), w.Body)
			}
		}
		want(a, protect(a, idempotency.Options{Timeout: 20 * time.Millisecond}), request("hang", "x", "X-Do", "hang"), "500 internal")
		if a.Dialect == db.Postgres {
			want(a, h, request("quiet", "x", "X-Do", "fail quietly"), "500 internal")
		}
	})
}

func TestKeyReusedForAnotherRequest(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		h := protect(a, idempotency.Options{})
		want(a, h, request("k", "tea"), "201 stored")
		others := []*http.Request{request("k", "tea "), request("k", "tea", "If-Match", `"1"`), request("k", "tea", "If-None-Match", "*")}
		for _, target := range []string{"PUT /orders", "POST /orders/", "POST /orders?gift=1", "POST /v2/orders"} {
			r := request("k", "tea")
			r.Method, r.RequestURI, _ = strings.Cut(target, " ")
			others = append(others, r)
		}
		for _, r := range others {
			want(a, h, r, "422 key-reused")
		}
		want(a, h, request("k", "tea", "User-Agent", "another"), "201 replayed")
		a.WantEffects("tea")
	})
}

func TestNoUserGetsAnothersResponse(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		h, lookup := protect(a, idempotency.Options{}), idempotency.Lookup(a.Box, byUser)
		for _, pair := range [][2]string{{"ann", "k"}, {"bob", "k"}, {"Ann", "k"}, {"ann ", "k"}, {"änn", "k"}, {"an", "nk"}, {"ann", "K"}} {
			want(a, lookup, request(pair[1], "", "X-User", pair[0]), "404 key-unknown")
			want(a, h, request(pair[1], "tea", "X-User", pair[0]), "201 stored")
		}
		want(a, lookup, request("k", "", "X-User", ""), "401 unauthenticated")
		var found struct {
			Status    int
			CreatedAt time.Time
		}
		a.Must(json.Unmarshal(want(a, lookup, request(`"k"`, ""), "200").Body.Bytes(), &found))
		if found.Status != 201 || time.Since(found.CreatedAt).Abs() > time.Hour {
			a.Errorf("the look-up says %+v", found)
		}
	})
}

func TestBadRequestsChangeNothing(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		h := protect(a, idempotency.Options{MaxBody: 10})
		for _, key := range []string{"", `""`, `"open`, `"a"b"`, `"a\x"`, `"a\`, "a b", "é", "a\x00", strings.Repeat("k", 256), `"` + strings.Repeat("k", 256) + `"`} {
			want(a, h, request(key, "tea"), "400 key-invalid")
		}
		for wanted, spoil := range map[string]func(*http.Request){
			"400 key-missing":     func(r *http.Request) { r.Header.Del("Idempotency-Key") },
			"400 key-invalid":     func(r *http.Request) { r.Header.Add("Idempotency-Key", "second") },
			"401 unauthenticated": func(r *http.Request) { r.Header.Del("X-User") },
			"413 body-too-large":  func(r *http.Request) { r.ContentLength, r.Body = -1, request("", "eleven bytes").Body },
			"408 body-incomplete": func(r *http.Request) { r.Body = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF)) },
			"500 internal":        func(r *http.Request) { _, _ = io.ReadAll(r.Body) },
		} {
			r := request("k", "tea")
			spoil(r)
			want(a, h, r, wanted)
		}
		want(a, h, request("k", "eleven bytes"), "413 body-too-large")
		if a.WantEffects(""); a.Count("handoff_claims") > 0 {
			a.Error("a claim is stored")
		}
		want(a, h, request(`"`+strings.Repeat("k", 255)+`"`, "ten bytes."), "201 stored")
	})
}

func TestDamagedStoredResponseIsNotReplayed(t *testing.T) {
	a := testapp.OnPostgres(t)
	h := protect(a, idempotency.Options{})
	want(a, h, request("k", "tea"), "201 stored")
	for _, result := range []string{`substr(result, 1, 9)`, `'\x02c90100'`, `'\x01c901ffffffff0f'`, `NULL`} {
		a.Exec(`UPDATE handoff_claims SET result = ` + result)
		want(a, h, request("k", "tea"), "500 internal")
	}
	a.Exec(`UPDATE handoff_claims SET result = '\x01c90101014101426f6b'`) // Format 1 must stay readable.
	if w := want(a, h, request("k", "tea"), "201 replayed"); w.Header().Get("A") != "B" || w.Body.String() != "ok" {
		t.Errorf("got %v %q", w.Header(), w.Body)
	}
}

func TestRequestsDeleteExpiredClaimsInSmallSteps(t *testing.T) {
	testapp.OnEachDriver(t, func(a *testapp.App) {
		want(a, protect(a, idempotency.Options{}), request("kept", "tea"), "201 stored")
		a.Exec(`INSERT INTO handoff_claims (high, low, fingerprint, created_at, expires_at)
			WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 50) SELECT a.i, b.i, 0, 1, 2 FROM n a, n b WHERE b.i <= 30`)
		for i, left := range []int64{1 + 500 + 1, 1 + 2} {
			want(a, protect(a, idempotency.Options{}), request(fmt.Sprint(i), "tea"), "201 stored")
			if got := a.Count("handoff_claims"); got != left {
				a.Fatalf("%d claims are left, want %d", got, left)
			}
		}
		want(a, protect(a, idempotency.Options{}), request("kept", "tea"), "201 replayed")
	})
}

func TestHandlerThatHidesTheEndOfItsTransactionStoresNoAnswer(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		careless := idempotency.Handle(a.Box, byUser, func(w http.ResponseWriter, r *http.Request, tx db.Tx) error {
			err := ordering(a)(w, r, tx)
			a.LoseTransaction(r.Context(), tx)
			return err
		}, idempotency.Options{Logger: slog.New(slog.DiscardHandler)})
		want(a, careless, request("k", "tea"), "500 internal")
		want(a, protect(a, idempotency.Options{}), request("k", "tea"), "201 stored")
		if a.Count("effects") != 1 || a.Count("handoff_events") != 1 {
			a.Errorf("%d effects and %d events, want one of each", a.Count("effects"), a.Count("handoff_events"))
		}
	})
}
