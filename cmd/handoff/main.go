// Command handoff relays the events of a transactional outbox, and lets an operator see and steer that.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"reflect"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
	"github.com/willabides/kongplete"
)

type commands struct {
	Migrate    migrateCommand    `cmd:"" help:"Create or upgrade Handoff's tables, or print the SQL that does."`
	Relay      relayCommand      `cmd:"" help:"Deliver events until stopped."`
	Console    consoleCommand    `cmd:"" help:"Serve the operations console without a relay."`
	Status     statusCommand     `cmd:"" help:"Show each route's backlog and owner, and why it is stuck."`
	Doctor     doctorCommand     `cmd:"" help:"Check the database, the routes and their destinations, and say what to do about each finding."`
	Trace      traceCommand      `cmd:"" help:"Show one timeline from a request through its events to their consumers."`
	Search     searchCommand     `cmd:"" help:"Find events by id, key or idempotency key."`
	Audit      auditCommand      `cmd:"" help:"List who changed what."`
	Dead       deadCommands      `cmd:"" help:"Look at, retry or skip the events that wait for a person."`
	Route      routeCommands     `cmd:"" help:"List, pause, resume, move or delete routes."`
	Replay     replayCommand     `cmd:"" help:"Send a route's events again."`
	Erase      eraseCommand      `cmd:"" help:"Blank the personal data that is tied to a key."`
	Adopt      adoptCommand      `cmd:"" help:"Take over an outbox table that your application already writes."`
	Send       sendCommand       `cmd:"" help:"Make an HTTP request take effect once, however often this runs, and prove it."`
	Demo       demoCommand       `cmd:"" help:"Serve a small shop that shows each write going all the way, through faults."`
	Completion completionCommand `cmd:"" help:"Print the script that completes commands and flags in a shell."`
	Version    versionCommand    `cmd:"" help:"Print the version of this binary and of the tables that it needs."`
}

// An invocation is what a command runs with.
type invocation struct {
	context.Context
	out, log io.Writer
}

// An exitError ends the program with its code, after the command has said why.
type exitError int

func (e exitError) Error() string { return fmt.Sprint("exit code ", int(e)) }

// The exit codes.
const (
	exitFailure = 1
	exitUsage   = 2
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	os.Exit(run(invocation{ctx, os.Stdout, os.Stderr}, os.Args[1:]))
}

func run(in invocation, args []string) int {
	answered := false
	parser := kong.Must(&commands{},
		kong.Name("handoff"),
		kong.Description("Handoff carries events from your database's transactions to brokers and webhooks, in order and without loss."),
		kong.DefaultEnvars("HANDOFF"),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 110}),
		kong.Writers(in.out, in.log),
		kong.Exit(func(int) { answered = true }))
	if kongplete.Complete(parser); answered {
		return 0
	}
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if answered {
		return 0
	}
	if err == nil {
		err = refuseEmpty(command)
	}
	if err == nil {
		err = command.Run(in)
	}
	if err == nil {
		return 0
	}
	if code, said := errors.AsType[exitError](err); said {
		return int(code)
	}
	line := "handoff: " + printable(strings.Join(strings.Fields(err.Error()), " "))
	if _, isUsage := errors.AsType[*kong.ParseError](err); isUsage || errors.Is(err, errEmpty) {
		fmt.Fprintln(in.log, line+" (see --help)")
		return exitUsage
	}
	fmt.Fprintln(in.log, line)
	return exitFailure
}

var errEmpty = errors.New("is empty; give it a value, or leave it out")

// refuseEmpty catches a shell variable that is not set. As a filter it would select everything.
// send has no filter, and its body can be empty.
func refuseEmpty(command *kong.Context) error {
	if command.Selected().Name == "send" {
		return nil
	}
	for _, step := range command.Path {
		if f := step.Flag; f != nil && f.Target.Kind() == reflect.String && f.Target.IsZero() {
			return fmt.Errorf("--%s %w", f.Name, errEmpty)
		}
	}
	return nil
}
