package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/adrg/xdg"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/send"
	"github.com/handoff/handoff/transport"
)

// The exit codes of send.
//
//nolint:errname // They are named like the other exit codes.
const (
	exitQueued exitError = iota + 3
	exitRejected
	exitConflict
	exitFailed
	exitUnverified
)

// The variables are send's own, so that those of a relay on the same machine cannot steer it.
type sendCommand struct {
	Settings sendSettings `embed:""`

	Header  []string `short:"H" sep:"none" env:"HANDOFF_SEND_HEADER" placeholder:"'NAME: VALUE'" help:"A header. Credentials are never stored."`
	Job     string   `env:"HANDOFF_SEND_JOB" placeholder:"FILE" help:"Read the settings from a YAML file. Flags win over it."`
	At      string   `env:"HANDOFF_SEND_AT" placeholder:"TIME" help:"Find the slot as if it were this time, such as 2030-01-31T18:00:00+09:00."`
	Replace bool     `env:"HANDOFF_SEND_REPLACE" xor:"mode" help:"Take the place of a request that was definitely rejected."`
	Flush   bool     `env:"HANDOFF_SEND_FLUSH" xor:"mode" help:"Resume what is queued or unverified."`
	History bool     `env:"HANDOFF_SEND_HISTORY" xor:"mode" help:"Show the latest requests, or the one of --key. Sends nothing."`
	GiveUp  bool     `env:"HANDOFF_SEND_GIVE_UP" xor:"mode" help:"Stop trying the queued request of --key."`
	Limit   int      `env:"HANDOFF_SEND_LIMIT" default:"20" help:"How many requests --history shows."`
	JSON    bool     `env:"HANDOFF_SEND_JSON" help:"Print JSON."`
}

func (c *sendCommand) Validate() error {
	switch {
	case c.Job != "" || c.Flush || c.History:
	case c.Settings.URL == "" && !c.GiveUp:
		return errors.New("give a URL, --job, --flush or --history")
	case c.Settings.Key == "":
		return errors.New("--key is missing")
	}
	return nil
}

func (c *sendCommand) Run(in invocation) error {
	job, err := c.job()
	if err != nil {
		return err
	}
	sender, closePool, err := c.Settings.open(in)
	if err != nil {
		return err
	}
	defer closePool()
	var result send.Result
	switch key := send.Expand(job.Key, job.Slot); {
	case c.Flush:
		return c.flush(in, sender, job)
	case c.History && key == "":
		return c.history(in, sender)
	case c.History:
		result, err = sender.Lookup(in, key)
	case c.GiveUp:
		if result, err = sender.GiveUp(in, key); err != nil {
			return err
		}
		return c.show(in.out, result)
	default:
		result, err = sender.Send(in, job)
	}
	if conflict, ok := errors.AsType[*send.ConflictError](err); ok {
		return cmp.Or[error](c.showConflict(in.out, conflict), exitConflict)
	}
	if err != nil && (!errors.Is(err, context.Canceled) || result.State == "") {
		return err
	}
	return cmp.Or(c.show(in.out, result), exitOf(result))
}

func (s *sendSettings) open(ctx context.Context) (_ *send.Sender, closePool func(), err error) {
	options := send.Options{Policy: retry.Policy{Attempts: s.Attempts, Timeout: time.Duration(s.Timeout)}, Lease: time.Duration(s.Lease)}
	options.Policy.Backoff.Initial = time.Duration(s.Backoff)
	if options.TLS, err = (transport.TLSFiles{CA: string(s.CACert)}).Config(); err != nil {
		return nil, nil, err
	}
	address := string(s.DB)
	if address == "" {
		path := filepath.Join(xdg.StateHome, "handoff", "send.db")
		if err := createPrivately(path); err != nil {
			return nil, nil, fmt.Errorf("db: %w; name another with --db", err)
		}
		address = "sqlite:" + path
	}
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	pool, closePool, err := openDatabase(ctx, address, access{connections: 2, create: true})
	if err != nil {
		return nil, nil, err
	}
	if pool.Dialect() == db.SQLite {
		// Others may write to a server's tables, and must not choose which of this user's secrets go where.
		options.Resolve = readReferences
		_, err = store.New(pool).Migrate(ctx)
	} else {
		err = store.New(pool).CheckSchema(ctx)
	}
	if err != nil {
		closePool()
		return nil, nil, err
	}
	return send.New(pool, options), closePool, nil
}

// createPrivately makes sure of a file that only its owner can read. SQLite gives its other files the same mode.
func createPrivately(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600) //nolint:gosec // It is in the user's own folder.
	if err != nil {
		return err
	}
	return file.Close()
}

func exitOf(r send.Result) error {
	switch {
	case r.State == send.Queued:
		return exitQueued
	case r.State == send.Rejected:
		return exitRejected
	case r.Verdict == send.Fail:
		return exitFailed
	case r.Verdict == send.Unverified:
		return exitUnverified
	}
	return nil
}

func (c *sendCommand) flush(in invocation, sender *send.Sender, like send.Job) error {
	var exit error
	results := []send.Result{}
	err := sender.Flush(in, like, func(r send.Result) {
		if results, exit = append(results, r), cmp.Or(exit, exitOf(r)); !c.JSON {
			describeSend(in.out, r)
		}
	})
	if err != nil {
		return err
	}
	return cmp.Or(jsonFlag{c.JSON}.print(in.out, results, func() {}), exit)
}

func (c *sendCommand) history(in invocation, sender *send.Sender) error {
	results, err := sender.History(in, c.Limit)
	if err != nil {
		return err
	}
	return jsonFlag{c.JSON}.print(in.out, results, func() {
		rows := [][]any{{"KEY", "STATE", "VERDICT", "STORED", "DELIVERED", "ATTEMPTS", "TO", "DETAIL"}}
		for _, r := range results {
			rows = append(rows, []any{r.Key, r.State, r.Verdict, localTime(r.StoredAt), localTime(r.DeliveredAt), r.Attempts, r.Destination, r.Detail})
		}
		table(in.out, rows)
	})
}

func localTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format("2006-01-02 15:04 MST")
}

func (c *sendCommand) show(out io.Writer, r send.Result) error {
	return jsonFlag{c.JSON}.print(out, r, func() { describeSend(out, r) })
}

func describeSend(out io.Writer, r send.Result) {
	line := strings.TrimSpace(fmt.Sprintf("%s: %s %s", r.Key, r.State, localTime(r.DeliveredAt)))
	if r.Verdict != "" {
		line += ", " + string(r.Verdict)
	}
	if r.InDoubt {
		line += ", and may have arrived"
	}
	if r.Detail != "" {
		line += ": " + r.Detail
	}
	fmt.Fprintln(out, printable(fmt.Sprintf("%s (attempts: %d, by this run: %d)", line, r.Attempts, r.Sent)))
	if len(r.Mismatches) > 0 {
		rows := [][]any{{"FIELD", "EXPECTED", "ACTUAL"}}
		for _, m := range r.Mismatches {
			rows = append(rows, []any{m.Field, m.Expected, m.Actual})
		}
		table(out, rows)
	}
}

func (c *sendCommand) showConflict(out io.Writer, conflict *send.ConflictError) error {
	value := map[string]any{"key": conflict.Stored.Key, "state": "conflict", "stored": conflict.Stored, "difference": conflict.Difference}
	return jsonFlag{c.JSON}.print(out, value, func() {
		for line := range strings.SplitSeq("conflict: "+conflict.Error()+"\n"+conflict.Difference, "\n") {
			fmt.Fprintln(out, printable(line))
		}
	})
}
