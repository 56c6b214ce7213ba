package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/pause"
	"github.com/handoff/handoff/internal/store"
)

const (
	// watchEvery is about how often a relay saves.
	watchEvery = 250 * time.Millisecond
	// lineEvery spaces the lines that stand in for the bar in a log.
	lineEvery = 5 * time.Second
)

// watchReplay shows a replay's progress until it has ended or needs a person, and returns the last that it read.
func watchReplay(in invocation, s *store.Store, name string) (last admin.ReplayProgress, err error) {
	m := meter{out: in.log}
	defer m.close()
	for {
		ctx, cancel := context.WithTimeout(in, time.Minute)
		progress, err := admin.ReadReplay(ctx, s, name)
		if cancel(); err != nil {
			return last, err
		}
		if last = progress; last.State != admin.ReplayRunning || last.OnlyDead {
			return last, nil
		}
		m.show(last)
		if err := pause.For(in, watchEvery); err != nil {
			return last, err
		}
	}
}

// A meter is a bar on a terminal, and plain lines elsewhere.
type meter struct {
	out     io.Writer
	bar     *progressbar.ProgressBar
	shown   admin.ReplayProgress
	shownAt time.Time
}

func (m *meter) show(p admin.ReplayProgress) {
	if file, ok := m.out.(*os.File); ok && m.bar == nil && term.IsTerminal(int(file.Fd())) {
		m.bar = progressbar.NewOptions64(p.Total, progressbar.OptionSetWriter(file), progressbar.OptionFullWidth(),
			progressbar.OptionShowCount(), progressbar.OptionShowIts(), progressbar.OptionSetItsString("events"))
	}
	if p.Waits != m.shown.Waits && p.Waits != "" {
		m.close()
		printLines(m.out, "Waiting: "+p.Waits+".")
	}
	m.shown.Waits = p.Waits
	switch {
	case m.bar != nil:
		_ = m.bar.Set64(min(p.Sent, p.Total)) // Nobody is left to tell.
	case p.Sent != m.shown.Sent && time.Since(m.shownAt) >= lineEvery:
		fmt.Fprintf(m.out, "%d of %d sent\n", p.Sent, p.Total)
		m.shown, m.shownAt = p, time.Now()
	}
}

// close frees the terminal's line. The bar comes back with the next progress.
func (m *meter) close() {
	if m.bar != nil {
		_ = m.bar.Clear()
	}
}
