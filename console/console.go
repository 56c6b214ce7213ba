// Package console is the operations console and its JSON API, as an [http.Handler]. It works from the database
// alone, so it shows every route and consumer there, whichever process runs them.
//
// It shows payloads and can give up events, so it serves nobody until [Options] say who may use it.
package console

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/store"
)

// MinTokenLength is the length in bytes of the shortest token. With a shorter one the console serves nobody.
const MinTokenLength = 16

// Options configure a console. The first of Authenticate, TokenSource, Token and Loopback that is set decides who may use it.
type Options struct {
	// Authenticate is the application's own check. It names the person for the audit record, or returns "" to refuse.
	Authenticate func(*http.Request) (actor string)
	// TokenSource is asked for the token at each request, so that the token can change.
	TokenSource func() (string, error)
	// Token is a random secret. People sign in with it, and programs send it as a bearer token.
	Token string
	// Loopback serves this machine without a token. Set it only on a server that listens on a loopback address
	// and has no proxy before it: a handler sees neither for sure. It still refuses any request that shows a sign
	// of coming from elsewhere.
	Loopback bool
	// ReadOnly refuses every change, and hides the buttons.
	ReadOnly bool
	// Retention is that of the relays, for the doctor's page. The default is 7 days.
	Retention time.Duration
	// Logger is told of the errors that no page shows. The default is [slog.Default].
	Logger *slog.Logger
}

const (
	readTimeout = 15 * time.Second
	// postTimeout is longer, since a change or its dry run may go through the whole log.
	postTimeout = 50 * time.Second
	// mostAtOnce bounds the requests that use the database, and so the connections taken from the pool.
	mostAtOnce = 3
)

type console struct {
	Options
	store   *store.Store
	origins http.CrossOriginProtection
	turns   chan struct{}
	shared  atomic.Pointer[shared]
}

// New returns the console of a database. It does no I/O. Mount it at any path that ends with a slash, with or
// without [http.StripPrefix]: all its links are relative.
func New(pool db.Pool, options Options) http.Handler {
	c := &console{Options: options, store: store.New(markedPool{pool}), turns: make(chan struct{}, mostAtOnce)}
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.TokenSource == nil && c.Token != "" {
		c.TokenSource = func() (string, error) { return options.Token, nil }
	}
	c.forget()
	return c
}

// An exchange is one request with its answer.
type exchange struct {
	w http.ResponseWriter
	r *http.Request
	// name is the last segment of the path. All pages lie side by side, so nothing before it matters but "api".
	name     string
	api      bool
	admitted bool
	signedIn bool
	params   params
}

func (c *console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	protect(w.Header())
	dir, name := path.Split(r.URL.Path)
	asked, _, _ := strings.Cut(r.RequestURI, "?")
	askedDir, askedName := path.Split(asked)
	// The console itself may be mounted at a path that ends with /api/.
	mountedHere := strings.HasPrefix(askedDir, "/") && strings.HasSuffix(r.Pattern, askedDir)
	x := &exchange{w: w, r: r, name: cmp.Or(name, "overview"), api: path.Base(dir) == "api" && !mountedHere}
	switch {
	case name == "" && askedName != "":
		redirect(w, "./"+askedName+"/") // Relative links need the slash.
	case !x.api && isAsset(name):
		http.ServeFileFS(w, r, files, "assets/"+name) //nolint:gosec // One segment, among embedded files.
	default:
		if err := c.serve(x); err != nil {
			c.fail(x, err)
		}
	}
}

func (c *console) serve(x *exchange) error {
	method := x.r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	if c.origins.Check(x.r) != nil {
		return &refusal{http.StatusForbidden, "cross-origin", "Another site or port made this request. Nothing was changed."}
	}
	if method == http.MethodPost && !x.api && c.usesToken() && (x.name == "sign-in" || x.name == "sign-out") {
		return c.changeSession(x)
	}
	actor, err := c.admit(x)
	if err != nil {
		return err
	}
	x.admitted = true
	e, err := findEndpoint(x, method)
	if err != nil {
		return err
	}
	if c.ReadOnly && (e.then != nil || e.leadsToChange && !x.api) {
		return &refusal{http.StatusForbidden, "read-only", "This console is read-only."}
	}
	if x.params, err = readParams(x, e.params); err != nil {
		return err
	}
	result, err := c.run(store.WithActor(x.r.Context(), actor), e, x)
	switch {
	case err != nil:
		return err
	case x.api:
		return writeJSON(x.w, result)
	case e.then != nil:
		redirect(x.w, e.then(x.params, result))
		return nil
	}
	return c.render(x, http.StatusOK, e.page, result)
}

func (c *console) run(ctx context.Context, e endpoint, x *exchange) (any, error) {
	timeout := readTimeout
	if x.r.Method == http.MethodPost {
		timeout = postTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	select {
	case c.turns <- struct{}{}:
		defer func() { <-c.turns }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if e.then != nil {
		defer c.forget()
		// A closed tab must not leave a change half done.
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), timeout)
		defer cancel()
	}
	return e.run(c, ctx, x.params)
}

func protect(h http.Header) {
	h.Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "+
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'")
	h.Set("Cache-Control", "no-store")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Referrer-Policy", "same-origin") // With no-referrer, a form's Origin would be null.
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("X-Frame-Options", "DENY")
}

// redirect keeps the address relative, which [http.Redirect] does not.
func redirect(w http.ResponseWriter, to string) {
	w.Header().Set("Location", to)
	w.WriteHeader(http.StatusSeeOther)
}
