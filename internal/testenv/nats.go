package testenv

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
)

// StartNATS starts nats-server with JetStream on file. Each of config is a further line of its configuration.
func StartNATS(config ...string) (*Server, error) {
	program, err := find("nats-server")
	if err != nil {
		return nil, err
	}
	return launch(kind{
		program: program, account: "nobody", ready: "Server is ready", stop: syscall.SIGINT, kill: syscall.SIGKILL,
		configure: func(s *Server) ([]string, error) {
			s.URL = "nats://" + s.Addr
			path, err := s.write("nats.conf",
				fmt.Sprintf("listen: %q\njetstream { store_dir: %q }\n%s\n", s.Addr, s.Dir, strings.Join(config, "\n")))
			return []string{"-c", path}, err
		},
	}, nil)
}

var sharedNATS = share("HANDOFF_TEST_NATS", func() (*Server, error) { return StartNATS() })

// NATS returns the URL of the JetStream server that the test process shares, or HANDOFF_TEST_NATS.
// Other tests use it too, so take streams and subjects from [Name].
func NATS(t testing.TB) string {
	t.Helper()
	return sharedNATS(t)
}

// OwnNATS starts a JetStream server for this test alone. Each of config is a further line of its configuration.
func OwnNATS(t testing.TB, config ...string) *Server {
	t.Helper()
	s, err := StartNATS(config...)
	return own(t, s, err)
}
