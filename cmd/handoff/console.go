package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/handoff/handoff/console"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/store"
)

type consoleFlags struct {
	Token     string `group:"Console" xor:"token" help:"What the console and its API ask for. Off loopback they refuse to serve without one. Prefer the variable, which other users cannot see."`
	TokenFile string `group:"Console" xor:"token" placeholder:"FILE" help:"Take the token from a file, which may change."`
	ReadOnly  bool   `group:"Console" help:"Let the console and its API change nothing."`
}

// over returns the settings with what the flags say instead.
func (f consoleFlags) over(cfg config) config {
	if f.TokenFile != "" {
		cfg.Token = secret("${file:" + f.TokenFile + "}")
	}
	cfg.Token, cfg.ReadOnly = cmp.Or(literally(f.Token), cfg.Token), f.ReadOnly || cfg.ReadOnly
	return cfg
}

// consoleOptions trust loopback only if the listener is on nothing else: one on every address is meant to be reached
// from elsewhere, perhaps through a proxy on this machine.
func consoleOptions(cfg config, listener net.Listener, logger *slog.Logger) (console.Options, error) {
	options := console.Options{
		TokenSource: cfg.Token.source(), Loopback: listener.Addr().(*net.TCPAddr).IP.IsLoopback(),
		ReadOnly: cfg.ReadOnly, Retention: time.Duration(cfg.Retention), Logger: logger,
	}
	switch token, err := cfg.Token.read(); {
	case err != nil:
		return options, fmt.Errorf("token: %w", err)
	case token != "" && len(token) < console.MinTokenLength:
		return options, fmt.Errorf(`token: it needs at least %d characters; "openssl rand -hex 16" makes one`, console.MinTokenLength)
	case token == "" && !options.Loopback:
		logger.Warn("the console refuses to serve off loopback without a token; set HANDOFF_TOKEN")
	}
	return options, nil
}

// mountConsole gives the console the paths that it has at the root, so that any other is not found.
func mountConsole(mux *http.ServeMux, pool db.Pool, options console.Options) {
	handler := console.New(pool, options)
	for _, pattern := range []string{"/{$}", "/{page}", "/api/{call}"} {
		mux.Handle(pattern, handler)
	}
}

type consoleCommand struct {
	databaseFlag
	Listen    string    `default:"127.0.0.1:8421" placeholder:"ADDR" help:"Where to serve (default ${default})."`
	Retention retention `placeholder:"7d" help:"The relay's retention, for the doctor's page."`
	consoleFlags
}

func (c *consoleCommand) Run(in invocation) error {
	pool, closePool, err := openDatabase(in, c.DB, access{connections: listenConnections})
	if err != nil {
		return err
	}
	defer closePool()
	if err := store.New(pool).CheckSchema(in); err != nil {
		return err
	}
	listener, err := listen(in, c.Listen)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	logger := slog.New(slog.NewTextHandler(in.log, nil))
	options, err := consoleOptions(c.over(config{Retention: c.Retention}), listener, logger)
	if err != nil {
		return err
	}
	if options.TokenSource == nil && !options.Loopback {
		return fmt.Errorf("nobody could use a console on %s; give it a token, or listen on 127.0.0.1", c.Listen)
	}
	mux := http.NewServeMux()
	mountConsole(mux, pool, options)
	defer startServer(listener, mux, logger)()
	<-in.Done()
	return nil
}
