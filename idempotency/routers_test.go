package idempotency_test

import (
	"database/sql"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/jackc/pgx/v5"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/idempotency"
	"github.com/handoff/handoff/internal/testapp"
	"github.com/handoff/handoff/retry"
)

func TestMiddlewareInEachRouter(t *testing.T) {
	gin.SetMode(gin.TestMode)
	testapp.OnEachDriver(t, func(a *testapp.App) {
		if a.Pgx != nil {
			testRouters(a, handoff.New(a.Pgx), func(r *http.Request, tx pgx.Tx, item string) error {
				_, err := tx.Exec(r.Context(), `INSERT INTO effects (name) VALUES ($1)`, item)
				return err
			})
			return
		}
		testRouters(a, handoff.New(a.SQL), func(r *http.Request, tx *sql.Tx, item string) error {
			return testapp.Effect(r.Context(), a.SQL.Conn(tx), item)
		})
	})
}

func testRouters[Tx any](a *testapp.App, box *handoff.Outbox[Tx], insert func(*http.Request, Tx, string) error) {
	protected := idempotency.Middleware(box, byUser)
	order := func(r *http.Request, item string) int {
		tx, ok := idempotency.Tx(r.Context(), box)
		if !ok {
			return http.StatusOK
		}
		a.Must(insert(r, tx, item))
		return http.StatusCreated
	}
	mux := http.NewServeMux()
	mux.Handle("/mux/{item}", protected(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(order(r, r.PathValue("item")))
	})))
	router := chi.NewRouter()
	router.Use(protected)
	router.HandleFunc("/chi/{item}", func(w http.ResponseWriter, r *http.Request) { w.WriteHeader(order(r, chi.URLParam(r, "item"))) })
	router.Handle("/nested/{item}", idempotency.Handle(box, byUser, func(w http.ResponseWriter, r *http.Request, _ Tx) error {
		w.WriteHeader(order(r, chi.URLParam(r, "item")))
		return nil
	}))
	engine := gin.New()
	engine.Any("/gin/:item", func(c *gin.Context) {
		c.JSON(order(c.Request, c.Param("item")), gin.H{})
		c.Writer.Flush()
	})
	engine.POST("/wrapped/:item", gin.WrapH(idempotency.Handle(box, byUser, func(w http.ResponseWriter, r *http.Request, _ Tx) error {
		w.WriteHeader(order(r, "wrapped"))
		return nil
	})))
	for name, h := range map[string]http.Handler{"mux": mux, "chi": router, "nested": router, "gin": protected(engine), "wrapped": engine} {
		target := fmt.Sprintf("/%s/%s", name, name)
		for _, wanted := range []string{"201 stored", "201 replayed"} {
			r := httptest.NewRequest(http.MethodPost, target, nil)
			r.Header = request(name, "").Header
			want(a, h, r, wanted)
		}
		if name != "nested" && name != "wrapped" {
			want(a, h, httptest.NewRequest(http.MethodGet, target, nil), "200")
		}
	}
	a.WantEffects("chi gin mux nested wrapped")
}

func TestRetryingClientMakesOneEffect(t *testing.T) {
	testapp.OnEachDialect(t, func(a *testapp.App) {
		h, lost := idempotency.Handle[db.Tx](a.Box, func(*http.Request) string { return "ann" }, ordering(a)), make(chan bool, 1)
		lost <- true
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			select {
			case <-lost:
				serve(h, r)
				panic(http.ErrAbortHandler)
			default:
				h.ServeHTTP(w, r)
			}
		}))
		defer server.Close()
		client := http.Client{Transport: &retry.Transport{Base: server.Client().Transport, Policy: retry.Policy{Backoff: retry.Backoff{Initial: 1}}}}
		response, err := client.Post(server.URL, "text/plain", strings.NewReader("tea"))
		a.Must(err)
		defer response.Body.Close()
		if got := outcome(response.StatusCode, response.Header, nil); got != "201 replayed" {
			a.Errorf("got %s", got)
		}
		a.WantEffects("tea")
	})
}
