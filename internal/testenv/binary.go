package testenv

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

var binary = sync.OnceValues(func() (string, error) {
	dir, err := os.MkdirTemp("", "handoff-binary-")
	if err != nil {
		return "", err
	}
	process.Lock()
	process.folders = append(process.folders, dir)
	process.Unlock()
	path := filepath.Join(dir, "handoff")
	//nolint:gosec // The path is a fresh temporary folder.
	build := exec.CommandContext(context.Background(), "go", append(append([]string{"build"}, buildFlags...), "-o", path, "github.com/handoff/handoff/cmd/handoff")...)
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("testenv: building the binary: %w\n%s", err, output)
	}
	return path, nil
})

// Binary returns the path of the handoff binary, built once for each test process.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := binary()
	Require(t, err)
	return path
}

// A Process is a run of the handoff binary.
type Process struct {
	*os.Process
	exited chan struct{}
	code   int

	mu     sync.Mutex
	output bytes.Buffer
}

// Handoff starts the handoff binary, and kills it at the end of the test.
func Handoff(t testing.TB, args ...string) *Process {
	t.Helper()
	p := &Process{exited: make(chan struct{})}
	cmd := exec.CommandContext(t.Context(), Binary(t), args...) //nolint:gosec // Built above.
	cmd.Stdout, cmd.Stderr = p, p
	Require(t, cmd.Start())
	p.Process = cmd.Process
	go func() {
		_ = cmd.Wait()
		p.code = cmd.ProcessState.ExitCode()
		close(p.exited)
	}()
	t.Cleanup(func() {
		if p.Wait(); bytes.Contains([]byte(p.Output()), []byte("DATA RACE")) {
			t.Error("the binary has a data race")
		}
		if t.Failed() {
			t.Logf("handoff %q:\n%s", args, p.Output())
		}
	})
	return p
}

// Wait returns the exit code once the process has ended.
func (p *Process) Wait() int {
	<-p.exited
	return p.code
}

func (p *Process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

// Output returns what the process has printed so far.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}
