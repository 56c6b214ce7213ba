package testapp

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/handoff/handoff/internal/testenv"
)

const childVariable = "HANDOFF_TEST_CHILD"

// A Child is the test binary as another process of the application.
type Child struct {
	// Greeting is what the process passed to [Ready].
	Greeting string
	// Kill ends the process as a crash would, and waits for that.
	Kill func()
}

// Spawn runs the named test in a new process, where [AsChild] gives it the arguments, and waits until that is [Ready].
func (a *App) Spawn(test string, arguments ...string) Child {
	a.Helper()
	command := exec.Command(os.Args[0], "-test.run=^"+test+"$") //nolint:gosec // This very program.
	command.Env = append(os.Environ(), childVariable+"="+strings.Join(append([]string{a.URL}, arguments...), "\n"))
	_, err := command.StdinPipe() // It closes when this process ends, and the child with it.
	a.Must(err)
	out, err := command.StdoutPipe()
	a.Must(err)
	command.Stderr = a.Output()
	a.Must(command.Start())
	child := Child{Kill: sync.OnceFunc(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})}
	a.Cleanup(child.Kill)
	line, err := bufio.NewReader(out).ReadString('\n')
	greeting, ok := strings.CutPrefix(line, "ready ")
	if child.Greeting = strings.TrimSpace(greeting); !ok {
		a.Fatalf("the child said %q: %v", line, err)
	}
	return child
}

// AsChild returns the application and the arguments of [App.Spawn], or skips the test in any other process.
func AsChild(t *testing.T) (*App, []string) {
	arguments := strings.Split(os.Getenv(childVariable), "\n")
	if arguments[0] == "" {
		t.Skip("runs only as another test's child")
	}
	return Attach(t, testenv.Open(t, arguments[0])), arguments[1:]
}

// Ready greets the parent, and exits when that has gone.
func Ready(greeting string) {
	fmt.Println("ready", greeting)
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(1)
}

// Crash kills this process.
func Crash() {
	self, _ := os.FindProcess(os.Getpid())
	_ = self.Kill()
	select {}
}
