package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
)

// A process is the handoff binary, running until its trial ends.
type process struct {
	procfs.Proc
	// stop sends SIGTERM, and fails unless the process then ends cleanly.
	stop func() error
}

// handoffBinary builds the binary on first use.
func (l *lab) handoffBinary(ctx context.Context) (string, error) {
	if l.binary == "" {
		path := filepath.Join(l.dir, "handoff")
		build := exec.CommandContext(ctx, "go", "build", "-o", path, "./cmd/handoff") //nolint:gosec // The path is the lab's own.
		build.Dir = ".."
		if output, err := build.CombinedOutput(); err != nil {
			return "", fmt.Errorf("building the binary, which needs bench as the current folder: %w\n%s", err, output)
		}
		l.binary = path
	}
	return l.binary, nil
}

// startBinary runs handoff with the arguments and with none of the user's settings. If it ends early, the trial fails.
func startBinary(t *trial, args ...string) (*process, error) {
	path, err := t.lab.handoffBinary(t.ctx)
	if err != nil {
		return nil, err
	}
	log, err := os.CreateTemp(t.lab.dir, "log")
	if err != nil {
		return nil, err
	}
	t.onClose(log.Close)
	ctx, terminate := context.WithCancel(t.ctx)
	cmd := exec.CommandContext(ctx, path, args...) //nolint:gosec // The lab built it.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "HANDOFF_") })
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = log, log, patience
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Start(); err != nil {
		terminate()
		return nil, err
	}
	var failure error
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if _ = cmd.Wait(); ctx.Err() == nil || !cmd.ProcessState.Success() {
			text, _ := os.ReadFile(log.Name())
			failure = fmt.Errorf("handoff %s ended with %v:\n%s", args[0], cmd.ProcessState, text[max(len(text)-2000, 0):])
			t.fail(failure)
		}
	}()
	p := &process{stop: func() error {
		terminate()
		<-ended
		return failure
	}}
	t.onClose(p.stop)
	if p.Proc, err = procfs.NewProc(cmd.Process.Pid); err != nil {
		return nil, errors.Join(errors.New("measuring a process needs Linux's /proc"), err)
	}
	return p, nil
}

// stopAtPeak stops the process and returns the most memory that it ever had resident, in MB.
// What wait4 reports would include the memory of this process at the fork.
func (p *process) stopAtPeak() (float64, error) {
	status, err := p.NewStatus()
	return float64(status.VmHWM) / 1e6, errors.Join(err, p.stop())
}

func (p *process) cpuSeconds() (float64, error) {
	stat, err := p.Stat()
	return stat.CPUTime(), err
}
