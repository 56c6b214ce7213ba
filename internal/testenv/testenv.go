// Package testenv gives tests and benchmarks real, throw-away servers.
//
// Each listens on a free loopback port and keeps its data in a temporary folder. Both go when the test
// ends, and also when its process is killed. The Start functions need no test and return errors.
//
// A test whose server is not installed is skipped, or fails when CI or HANDOFF_TEST_STRICT is set.
package testenv

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// process is what the tests of one process have in common.
var process = struct {
	sync.Mutex
	servers []*Server
	folders []string
	skipped map[string]int
}{skipped: map[string]int{}}

// Main is the body of a TestMain. It runs the tests, stops the shared servers, says what was skipped,
// fails if a goroutine is left, and exits.
func Main(m *testing.M, options ...goleak.Option) {
	code := m.Run()
	var err error
	for _, s := range process.servers {
		err = errors.Join(err, s.Close())
	}
	for _, folder := range process.folders {
		err = errors.Join(err, os.RemoveAll(folder))
	}
	if code == 0 {
		err = errors.Join(err, goleak.Find(options...))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	reportSkips()
	os.Exit(code)
}

// reportSkips writes to the terminal where there is one, because `go test ./...` hides what a passing package prints.
func reportSkips() {
	out := os.Stderr
	if terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
		defer func() { _ = terminal.Close() }()
		out = terminal
	}
	name := strings.TrimSuffix(filepath.Base(os.Args[0]), ".test")
	for _, reason := range slices.Sorted(maps.Keys(process.skipped)) {
		_, _ = fmt.Fprintf(out, "SKIP\t%s: %d skipped because %s; `make test` runs everything\n", name, process.skipped[reason], reason)
	}
}

// Require ends the test on an error. For one that wraps [ErrMissing] it skips, unless skips are forbidden.
func Require(t testing.TB, err error) {
	t.Helper()
	switch {
	case err == nil:
	case !errors.Is(err, ErrMissing):
		t.Fatal(err)
	case os.Getenv("CI") != "" || os.Getenv("HANDOFF_TEST_STRICT") != "":
		t.Fatalf("%v, and CI or HANDOFF_TEST_STRICT forbids a skip; `make test` installs it", err)
	default:
		process.Lock()
		process.skipped[err.Error()]++
		process.Unlock()
		t.Skipf("%v; `make test` installs it", err)
	}
}

// share returns the way to the URL in the variable, or else to that of a server that starts on first use.
func share(variable string, start func() (*Server, error)) func(testing.TB) string {
	once := sync.OnceValues(func() (string, error) {
		if url := os.Getenv(variable); url != "" {
			return url, nil
		}
		s, err := start()
		if err != nil {
			return "", err
		}
		process.Lock()
		defer process.Unlock()
		process.servers = append(process.servers, s)
		return s.URL, nil
	})
	return func(t testing.TB) string {
		t.Helper()
		url, err := once()
		Require(t, err)
		return url
	}
}

func own(t testing.TB, s *Server, err error) *Server {
	t.Helper()
	Require(t, err)
	s.report = func(err error) { t.Error(err) }
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

// Name returns a lower-case name that no other test has, for a stream or topic on a shared server.
func Name() string { return "t" + strings.ToLower(rand.Text()[:15]) }

// Eventually waits until condition holds, and fails the test if it does not within two minutes.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !condition(); pause = min(2*pause, 25*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v in vain for: %s", patience, what)
		}
		time.Sleep(pause)
	}
}
