//go:build linux

package chaos

import (
	"context"
	"os"
	"os/exec"
	"regexp"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/handoff/handoff/internal/testenv"
)

// restartDelay is how long a process that has ended stays away.
const restartDelay = 200 * time.Millisecond

// A service is a program that is started again whenever it ends, as a supervisor would do.
type service struct {
	addr string
	// database and broker are its own ways to those, where it has one.
	database, broker *testenv.Proxy

	pid       atomic.Int64
	finishing atomic.Bool
	ended     chan struct{}
}

var crashed = regexp.MustCompile(`(?m)^(panic|fatal error): .*`)

// start runs the program, with its output in the file at logPath, until the test ends. A panic there fails the test.
func (s *service) start(t *testing.T, logPath string, env []string, program string, args ...string) {
	log, err := os.Create(logPath)
	testenv.Require(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	s.ended = make(chan struct{})
	go func() {
		defer close(s.ended)
		for ; ctx.Err() == nil && !s.finishing.Load(); time.Sleep(restartDelay) {
			cmd := exec.CommandContext(ctx, program, args...)
			cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), env...), log, log
			// A browser is a group of processes.
			cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
			cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
			if err := cmd.Start(); err != nil {
				if ctx.Err() == nil {
					t.Error(err)
				}
				return
			}
			s.pid.Store(int64(cmd.Process.Pid))
			_ = cmd.Wait()
			s.pid.Store(0)
		}
	}()
	t.Cleanup(func() {
		cancel()
		<-s.ended
		_ = log.Close()
		if text, _ := os.ReadFile(logPath); crashed.Match(text) {
			t.Errorf("%s: %s", logPath, crashed.Find(text))
		}
	})
}

// signal waits for a process if there is none just now.
func (s *service) signal(signal syscall.Signal) {
	await(patience, func() bool {
		pid := int(s.pid.Load())
		return pid != 0 && syscall.Kill(-pid, signal) == nil
	})
}

// finish asks the process to end for good, and reports whether it did.
func (s *service) finish() bool {
	s.finishing.Store(true)
	s.signal(syscall.SIGTERM)
	select {
	case <-s.ended:
		return true
	case <-time.After(patience):
		return false
	}
}

// patience is how long the chain may take to recover.
const patience = 3 * time.Minute

// await does not end the test when time is up, since the checker should still say what is missing.
func await(limit time.Duration, condition func() bool) bool {
	for start := time.Now(); !condition(); time.Sleep(min(5*time.Millisecond+time.Since(start)/20, 100*time.Millisecond)) {
		if time.Since(start) > limit {
			return false
		}
	}
	return true
}
