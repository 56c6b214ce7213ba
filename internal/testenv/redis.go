package testenv

import (
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
)

// StartRedis starts redis-server with an append-only file, so that its data survives [Server.Kill].
// Each of config is a further line of its configuration, in which $PORT stands for its port.
func StartRedis(config ...string) (*Server, error) {
	program, err := find("redis-server")
	if err != nil {
		return nil, err
	}
	// Debian's redis-server is a link to a program that goes by the name under which it is run.
	program = strings.Replace(program, "redis-check-rdb", "redis-server", 1)
	return launch(kind{
		program: program, account: "nobody", ready: "Ready to accept connections", stop: syscall.SIGTERM, kill: syscall.SIGKILL,
		configure: func(s *Server) ([]string, error) {
			s.URL = "redis://" + s.Addr
			host, port, _ := net.SplitHostPort(s.Addr)
			path, err := s.write("redis.conf", fmt.Sprintf("bind %s\nport %s\nsave \"\"\nappendonly yes\n%s\n",
				host, port, strings.ReplaceAll(strings.Join(config, "\n"), "$PORT", port)))
			return []string{path}, err
		},
	}, nil)
}

var sharedRedis = share("HANDOFF_TEST_REDIS", func() (*Server, error) { return StartRedis() })

// Redis returns the URL of the server that the test process shares, or HANDOFF_TEST_REDIS. Take streams from [Name].
func Redis(t testing.TB) string {
	t.Helper()
	return sharedRedis(t)
}

// OwnRedis starts a server for this test alone, configured as for [StartRedis].
func OwnRedis(t testing.TB, config ...string) *Server {
	t.Helper()
	s, err := StartRedis(config...)
	return own(t, s, err)
}
