package testenv

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// The login of a throw-away RabbitMQ, and the largest payload that it takes.
const (
	RabbitMQPassword   = "hunter2rabbit"
	RabbitMQMaxMessage = 2 << 20
)

const rabbitMQConfig = `listeners.tcp.1 = %s
default_user = handoff
default_pass = %s
max_message_size = %d
handshake_timeout = 120000
log.console = true
log.file = false
%s
`

// StartRabbitMQ starts a node, which takes several seconds. Each of config is a further line of rabbitmq.conf.
func StartRabbitMQ(config ...string) (*Server, error) {
	// The command on Debian's PATH would switch to the system's own account and data.
	program, err := find("rabbitmq-server", "/usr/lib/rabbitmq/bin")
	if err != nil {
		return nil, err
	}
	names, err := startEPMD()
	if err != nil {
		return nil, err
	}
	s, err := launch(kind{
		program: program, account: "nobody", ready: "Server startup complete", stop: syscall.SIGTERM, kill: syscall.SIGKILL,
		configure: func(s *Server) ([]string, error) {
			s.URL = "amqp://handoff:" + RabbitMQPassword + "@" + s.Addr
			distribution, portErr := FreeAddr()
			conf, confErr := s.write("rabbitmq.conf",
				fmt.Sprintf(rabbitMQConfig, s.Addr, RabbitMQPassword, RabbitMQMaxMessage, strings.Join(config, "\n")))
			plugins, pluginsErr := s.write("plugins", "[].\n")
			s.env = []string{
				"HOME=" + s.Dir, "RABBITMQ_MNESIA_BASE=" + s.Dir, "RABBITMQ_LOG_BASE=" + s.Dir, "RABBITMQ_CONF_ENV_FILE=" + s.Dir + "/none",
				"RABBITMQ_CONFIG_FILE=" + conf, "RABBITMQ_ENABLED_PLUGINS_FILE=" + plugins, "RABBITMQ_NODENAME=rabbit@localhost",
				"RABBITMQ_DIST_PORT=" + portOf(distribution), "ERL_EPMD_PORT=" + portOf(names.Addr), "ERL_EPMD_ADDRESS=127.0.0.1",
				// Erlang stays on loopback, and does not spin while it waits.
				"ERL_FLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none",
				// The script then becomes the server, which signals reach.
				"RUNNING_UNDER_SYSTEMD=true",
			}
			return nil, errors.Join(portErr, confErr, pluginsErr)
		},
	}, nil)
	if err != nil {
		return nil, errors.Join(err, names.Close())
	}
	s.companion = names
	return s, nil
}

// startEPMD starts a name server for one Erlang node. The node would leave its own behind, open on every interface.
func startEPMD() (*Server, error) {
	program, err := find("epmd")
	if err != nil {
		return nil, err
	}
	return launch(kind{
		program: program, account: "nobody", ready: "entering the main select() loop", stop: syscall.SIGKILL, kill: syscall.SIGKILL,
		configure: func(s *Server) ([]string, error) {
			return []string{"-d", "-d", "-address", "127.0.0.1", "-port", portOf(s.Addr)}, nil
		},
	}, nil)
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

var sharedRabbitMQ = share("HANDOFF_TEST_RABBITMQ", func() (*Server, error) { return StartRabbitMQ() })

// RabbitMQ returns the URL of the node that the test process shares, or HANDOFF_TEST_RABBITMQ.
// Take queues and exchanges from [Name], and break the network with a [Proxy].
func RabbitMQ(t testing.TB) string {
	t.Helper()
	return sharedRabbitMQ(t)
}

// OwnRabbitMQ starts a node for this test alone, configured as for [StartRabbitMQ].
func OwnRabbitMQ(t testing.TB, config ...string) *Server {
	t.Helper()
	s, err := StartRabbitMQ(config...)
	return own(t, s, err)
}

// ConfigureRabbitMQ adds a line to a node's configuration, for its next start.
func ConfigureRabbitMQ(s *Server, line string) error {
	file, err := os.OpenFile(filepath.Join(s.Dir, "rabbitmq.conf"), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, line)
	return errors.Join(err, file.Close())
}
