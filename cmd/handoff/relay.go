package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/retry"
)

type relayCommand struct {
	databaseFlag
	Config string `placeholder:"FILE" help:"Take the routes and settings from a YAML file."`

	To     []string `sep:"none" placeholder:"URL" group:"Routes" help:"The destination: http(s)://, nats://, kafka(s)://, amqp(s)://, redis(s):// or discard:. Repeat it for more routes."`
	Route  []string `sep:"none" placeholder:"NAME" group:"Routes" help:"The route's name, once for each --to. A single route is named default."`
	Topics []string `sep:"none" placeholder:"GLOB" group:"Routes" help:"The route's topics, such as 'orders,billing.*', once for each --to. The default is all."`
	From   string   `placeholder:"WHEN" group:"Routes" help:"Where a new route starts: beginning, now, or a time such as 2030-01-31T18:00:00Z."`
	Preset string   `placeholder:"NAME" group:"Routes" help:"debezium gives the topic outbox.event.TOPIC and the header id."`
	Secret []string `placeholder:"whsec_…" group:"Routes" help:"Sign webhooks with this Standard Webhooks secret. Prefer the variable, which other users cannot see."`

	Adopt       []string  `sep:"none" placeholder:"TABLE" group:"Settings" help:"Keep moving the pending rows of your own outbox table to the log. Other columns than the usual need --config."`
	Source      string    `placeholder:"poll" group:"Settings" help:"How the relay learns of new events: poll, or cdc for the database's change log."`
	CDCDB       string    `name:"cdc-db" placeholder:"URL" group:"Settings" help:"With --source cdc: the URL for the replication connection, if --db leads through a pooler."`
	MaxAttempts int       `placeholder:"25" group:"Settings" help:"Failures after which an event is dead."`
	Timeout     duration  `placeholder:"30s" group:"Settings" help:"The longest that one send may take."`
	Retention   retention `placeholder:"7d" group:"Settings" help:"How long delivered events stay in the log, or forever."`
	MaxPayload  size      `placeholder:"1MiB" group:"Settings" help:"The largest payload that is sent."`
	Lease       duration  `placeholder:"6s" group:"Settings" help:"How long a route stays with a relay that has gone silent."`
	StopTimeout duration  `placeholder:"10s" group:"Settings" help:"How long a stop waits for the sends in flight."`
	Listen      string    `placeholder:"ADDR" group:"Settings" help:"Serve the console, /metrics, /healthz and /readyz here, such as 127.0.0.1:8421."`
	consoleFlags

	JSON     bool       `group:"Logs" help:"Log in JSON."`
	LogLevel slog.Level `default:"info" group:"Logs" help:"debug, info, warn or error."`
}

func (*relayCommand) Help() string {
	return `Run as many relays as you like: one holds each route, and the others stand by.
SIGTERM or Ctrl-C stops cleanly, so that the next relay repeats nothing.

Examples:

  handoff relay --db postgres://localhost/shop --to nats://localhost:4222
  handoff relay --route mail --topics users --to https://mail.example/hook --route rest --topics 'audit.*' --to discard:
  handoff relay --config handoff.yaml`
}

func (c *relayCommand) Validate() error {
	switch n := len(c.To); {
	case c.Config != "" && n+len(c.Route)+len(c.Topics)+len(c.Secret) > 0:
		return errors.New("with --config the routes come from the file; drop --to, --route, --topics and --secret, and their variables")
	case c.Config == "" && n == 0:
		return errors.New("give a destination with --to, or routes with --config")
	case len(c.Route) != n && (n > 1 || len(c.Route) > 0):
		return errors.New("give --route once for each --to")
	case len(c.Topics) != n && n > 1 && len(c.Topics) > 0:
		return errors.New("give --topics once for each --to, or not at all")
	}
	return nil
}

// settings returns the file's configuration, or that of the flags. A flag overrides the file's general settings,
// and fills in what its routes leave out.
func (c *relayCommand) settings() (cfg config, err error) {
	if c.Config != "" {
		if cfg, err = readConfig(c.Config); err != nil {
			return cfg, err
		}
	}
	for i, to := range c.To {
		route := routeConfig{To: literally(to)}
		if len(c.Route) > 0 {
			route.Name = expanded(c.Route[i])
		}
		if route.Topics = listOf(c.Topics); len(c.To) > 1 && len(c.Topics) > 0 {
			route.Topics = route.Topics[i : i+1]
		}
		if isWebhook(route) {
			for _, text := range c.Secret {
				route.Secret = append(route.Secret, literally(text))
			}
		}
		cfg.Routes = append(cfg.Routes, route)
	}
	for i := range cfg.Routes {
		r := &cfg.Routes[i]
		r.Name = cmp.Or(r.Name, "default")
		if isBroker(*r) || !slices.ContainsFunc(cfg.Routes, isBroker) { // With no broker at all, the flag is a mistake.
			r.Preset = cmp.Or(r.Preset, expanded(c.Preset))
		}
		if *r, err = r.withPreset(); err != nil {
			return cfg, fmt.Errorf("route %q: %w", r.Name, err)
		}
		r.From, r.MaxAttempts, r.Timeout = cmp.Or(r.From, expanded(c.From)), cmp.Or(r.MaxAttempts, c.MaxAttempts), cmp.Or(r.Timeout, c.Timeout)
	}
	for _, name := range c.Adopt {
		cfg.Adopt = append(cfg.Adopt, tableConfig{Table: expanded(name)})
	}
	if c.DB != "" {
		cfg.dbAsWritten = ""
	}
	cfg.DB, cfg.Retention, cfg.MaxPayload = cmp.Or(expanded(c.DB), cfg.DB), cmp.Or(c.Retention, cfg.Retention), cmp.Or(c.MaxPayload, cfg.MaxPayload)
	cfg.Source, cfg.CDCDB = cmp.Or(expanded(c.Source), cfg.Source), cmp.Or(literally(c.CDCDB), cfg.CDCDB)
	cfg.Lease, cfg.StopTimeout = cmp.Or(c.Lease, cfg.Lease), cmp.Or(c.StopTimeout, cfg.StopTimeout)
	cfg.Listen = cmp.Or(expanded(c.Listen), cfg.Listen)
	return c.over(cfg), nil
}

func (c *relayCommand) Run(in invocation) error {
	cfg, err := c.settings()
	if err != nil {
		return err
	}
	options := &slog.HandlerOptions{Level: c.LogLevel}
	config := relay.Config{
		Retention: time.Duration(cfg.Retention), MaxPayload: int(cfg.MaxPayload), Lease: time.Duration(cfg.Lease),
		StopTimeout: time.Duration(cfg.StopTimeout), Logger: slog.New(slog.NewTextHandler(in.log, options)),
	}
	if c.JSON {
		config.Logger = slog.New(slog.NewJSONHandler(in.log, options))
	}
	if config.Source, err = openSource(cfg); err != nil {
		return err
	}
	for _, t := range cfg.Adopt {
		config.Adopt = append(config.Adopt, t.table())
	}
	for _, r := range cfg.Routes {
		sink, err := openSink(r)
		if err != nil {
			return fmt.Errorf("route %q: %w", r.Name, err)
		}
		defer closeSink(sink)
		config.Routes = append(config.Routes, relay.Route{
			Name: string(r.Name), Topics: r.Topics.strings(), Sink: sink, From: relay.Start(r.From),
			MaxAttempts: r.MaxAttempts, Timeout: time.Duration(r.Timeout),
			Backoff: retry.Backoff{Initial: time.Duration(r.Backoff.Initial), Max: time.Duration(r.Backoff.Max)},
		})
	}
	// A route reads, saves and renews at once; the supervisor, retention and an adopted table need one more each.
	pool, closePool, err := openDatabase(in, string(cfg.DB), access{connections: min(3*len(cfg.Routes)+2+len(cfg.Adopt), 32), asWritten: cfg.dbAsWritten})
	if err != nil {
		return err
	}
	defer closePool()
	if cfg.Listen != "" {
		stop, err := serve(in, cfg, &config)
		if err != nil {
			return err
		}
		defer stop()
	}
	return relay.Run(in, pool, config)
}
