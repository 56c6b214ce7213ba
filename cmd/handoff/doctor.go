package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/store"
)

type doctorCommand struct {
	databaseFlag
	jsonFlag
	Config string `placeholder:"FILE" help:"The relay's YAML file, for the routes' logins and settings."`

	To     []string `sep:"none" placeholder:"URL" group:"Routes" help:"A destination, as the relay takes it. Repeat it for more routes."`
	Route  []string `sep:"none" placeholder:"NAME" group:"Routes" help:"The route's name, once for each --to. A single route is named default."`
	Topics []string `sep:"none" placeholder:"GLOB" group:"Routes" help:"The route's topics, once for each --to. The default is all."`
	Preset string   `placeholder:"NAME" group:"Routes" help:"The relay's preset."`

	Retention retention `placeholder:"7d" group:"Settings" help:"The relay's retention."`
	Patience  duration  `placeholder:"5m" group:"Settings" help:"How long a transaction may stay open, and events may wait without a relay."`
	Writer    bool      `group:"Settings" help:"Check only what an application that enqueues needs. Give its account with --db."`
}

func (*doctorCommand) Help() string {
	return `It sends no event and changes no row. The exit code is 1 if it finds an error or a warning.

Examples:

  handoff doctor --config handoff.yaml
  handoff doctor --db postgres://localhost/shop --to nats://localhost:4222
  handoff doctor --db postgres://app@localhost/shop --writer`
}

// relay returns the relay that these flags describe.
func (c *doctorCommand) relay() *relayCommand {
	return &relayCommand{databaseFlag: c.databaseFlag, Config: c.Config, To: c.To, Route: c.Route, Topics: c.Topics, Preset: c.Preset, Retention: c.Retention}
}

func (c *doctorCommand) Validate() error {
	if c.Config == "" && len(c.To)+len(c.Route)+len(c.Topics) == 0 {
		return nil
	}
	return c.relay().Validate()
}

func (c *doctorCommand) Run(in invocation) error {
	cfg, err := c.relay().settings()
	if err != nil {
		return err
	}
	options := admin.DoctorOptions{Retention: time.Duration(cfg.Retention), Patience: time.Duration(c.Patience), Writer: c.Writer}
	defer func() {
		for _, d := range options.Destinations {
			closeSink(d.Sink)
		}
	}()
	for _, r := range cfg.Routes {
		d := admin.Destination{Route: string(r.Name)}
		if d.Topics, err = store.Filter(r.Topics.strings()); err == nil {
			d.Sink, err = openSink(r)
		}
		if err != nil {
			return fmt.Errorf("route %q: %w", d.Route, err)
		}
		options.Destinations = append(options.Destinations, d)
	}
	pool, closePool, err := openDatabase(in, string(cfg.DB), access{connections: 1})
	if err != nil {
		return err
	}
	defer closePool()
	s := store.New(pool)
	if !c.Writer {
		options.Destinations = withStoredRoutes(in, s, options.Destinations)
	}
	report := admin.Doctor(in, s, options)
	if err := cmp.Or(in.Err(), c.print(in.out, report, func() { printReport(in.out, report) })); err != nil || report.Healthy {
		return err
	}
	return exitError(exitFailure)
}

// withStoredRoutes adds the routes that were not given, each with a sink for its stored address.
func withStoredRoutes(ctx context.Context, s *store.Store, destinations []admin.Destination) []admin.Destination {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	routes, _ := s.Routes(ctx) // The checks say why they cannot be read.
	for _, r := range routes {
		if r.Kind != store.LogRoute || slices.ContainsFunc(destinations, func(d admin.Destination) bool { return d.Route == r.Name }) {
			continue
		}
		d := admin.Destination{Route: r.Name, Topics: r.Topics, Stored: true}
		if sink, err := openSink(routeConfig{To: literally(r.Destination)}); err == nil {
			d.Sink = sink
		}
		destinations = append(destinations, d)
	}
	return destinations
}

func printReport(out io.Writer, report admin.Report) {
	for _, f := range report.Findings {
		subject := f.Check
		if f.Route != "" {
			subject += ", route " + f.Route
		}
		fmt.Fprintf(out, "%s (%s): %s\n    Remedy: %s\n", strings.ToUpper(string(f.Severity)), printable(subject), printable(f.Problem), printable(f.Remedy))
	}
	if len(report.Findings) > 0 {
		fmt.Fprintln(out)
	}
	if report.Storage != nil {
		printStorage(out, *report.Storage)
		fmt.Fprintln(out)
	}
	if report.Healthy {
		fmt.Fprintln(out, "Found nothing wrong.")
	} else {
		fmt.Fprintln(out, "The errors and warnings above need a person.")
	}
}

func printStorage(out io.Writer, storage admin.Storage) {
	rows := [][]any{{"TABLE", "ABOUT ROWS", "SIZE"}}
	for _, t := range storage.Tables {
		rows = append(rows, []any{t.Name, t.Rows, admin.Bytes(t.Bytes)})
	}
	table(out, rows)
	if storage.Sampled {
		fmt.Fprintf(out, "The sizes come from a sample of rows and leave out the indexes. The file has %s, of which %s are free, and its write-ahead log %s.\n",
			admin.Bytes(storage.FileBytes), admin.Bytes(storage.FreeBytes), admin.Bytes(storage.WALBytes))
	}
	if storage.OldestSeconds > 0 {
		fmt.Fprintf(out, "The oldest event is %s old.\n", admin.Age(admin.Seconds(storage.OldestSeconds)))
	}
	for _, h := range storage.Holds {
		if h.Route != "" {
			h.Problem = h.Route + ": " + h.Problem
		}
		fmt.Fprintln(out, printable("Holding space: "+h.Problem))
	}
}
