package testenv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// patience bounds every wait. It is long because tests must pass on a loaded machine.
const patience = 2 * time.Minute

// ErrMissing is wrapped by the error for a server that is not installed.
var ErrMissing = errors.New("not installed")

// watchdog outlives the test process. Each line of its input is the running server's pid, or empty.
// The input ends when the test process does, however that comes about.
const watchdog = `
while read -r line; do pid=$line; done
if [ -n "$pid" ]; then
	kill -s "$2" "$pid"; kill -s CONT "$pid"
	n=0; while [ $n -lt 50 ] && kill -0 "$pid"; do sleep 0.1; n=$((n+1)); done
fi
rm -rf "$1"`

// announce tells the watchdog of a process before the process exists, so that no moment is unguarded.
const announce = `echo $$ >&3; exec "$@" 3>&-`

// A kind says how to run one server program. A new kind of server needs only this and a constructor.
type kind struct {
	program string
	// account runs the server when the tests run as root.
	account string
	// ready is what the server logs once it listens.
	ready      string
	stop, kill syscall.Signal
	// configure writes what the server needs to listen on s.Addr, and returns its arguments.
	configure func(s *Server) ([]string, error)
}

// A Server is a throw-away server process with a loopback port and a temporary folder of its own.
//
// Stop, Kill, Start, Pause and Resume return their errors. On a server that belongs to a test they
// also fail that test.
type Server struct {
	// URL reaches the server.
	URL string
	// Addr is its host and port.
	Addr string
	// Dir holds its data, configuration and log.
	Dir string

	kind     kind
	args     []string
	owner    owner
	watchdog *exec.Cmd
	leash    *os.File
	report   func(error)
	// env adds to the server's environment, and companion is a server that is closed with it.
	env       []string
	companion *Server

	mu      sync.Mutex
	process *os.Process
	exited  chan struct{}
}

// launch makes a folder, runs setup in it if there is one, and starts the server on a free port.
func launch(k kind, setup func(*Server) error) (_ *Server, err error) {
	s := &Server{kind: k, report: func(error) {}}
	if s.owner, err = findOwner(k.account); err != nil {
		return nil, err
	}
	if s.Dir, err = os.MkdirTemp("", "handoff-"+filepath.Base(k.program)+"-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Close())
		}
	}()
	if err := errors.Join(s.owner.take(s.Dir), s.guard()); err != nil {
		return nil, err
	}
	if setup != nil {
		if err := setup(s); err != nil {
			return nil, err
		}
	}
	// Another process may take the port between the choice and the start.
	for range 3 {
		if s.Addr, err = FreeAddr(); err != nil {
			return nil, err
		}
		if s.args, err = k.configure(s); err != nil {
			return nil, err
		}
		if err = s.Start(); err == nil {
			return s, nil
		}
	}
	return nil, err
}

func (s *Server) guard() error {
	input, leash, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = input.Close() }()
	s.leash = leash
	signal := map[syscall.Signal]string{syscall.SIGQUIT: "QUIT", syscall.SIGKILL: "KILL"}[s.kind.kill]
	s.watchdog = s.shell(watchdog, s.Dir, signal)
	s.watchdog.Stdin = input
	s.watchdog.SysProcAttr = owner{}.attributes()
	return s.watchdog.Start()
}

func (s *Server) shell(script string, args ...string) *exec.Cmd {
	//nolint:gosec // The scripts are constants.
	cmd := exec.CommandContext(context.Background(), "/bin/sh", append([]string{"-c", script, "sh"}, args...)...)
	cmd.Dir = s.Dir
	return cmd
}

// command returns a command that runs as the server's account, under the watchdog.
func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := s.shell(announce, append([]string{program}, args...)...)
	cmd.ExtraFiles = []*os.File{s.leash}
	cmd.Env = append(cmd.Environ(), s.env...)
	cmd.SysProcAttr = s.owner.attributes()
	return cmd
}

// forget tells the watchdog that the last process has ended, so that it cannot hit a reused pid.
func (s *Server) forget() { _, _ = s.leash.WriteString("\n") }

// write puts a file into the server's folder and returns its path.
func (s *Server) write(name, content string) (string, error) {
	path := filepath.Join(s.Dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		return "", err
	}
	return path, s.owner.take(path)
}

// Start starts a stopped server on the same port and data, and waits until it is ready.
func (s *Server) Start() error { return s.do(s.start) }

// Stop shuts the server down cleanly, without waiting for its clients.
func (s *Server) Stop() error { return s.do(func() error { return s.end(s.kind.stop) }) }

// Kill ends the server as a crash would.
func (s *Server) Kill() error { return s.do(func() error { return s.end(s.kind.kill) }) }

// Pause freezes the server's main process, whose connections stay open. PostgreSQL serves its
// connections from other processes, so stall a [Proxy] there.
func (s *Server) Pause() error {
	return s.do(func() error {
		err := s.signal(sigStop)
		// On a busy machine, a thread can answer a request before the signal reaches it.
		for deadline := time.Now().Add(patience); err == nil && s.stillRuns() && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
		return err
	})
}

// stillRuns reports whether Linux shows a thread of the server that is not stopped.
func (s *Server) stillRuns() bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", s.process.Pid))
	return slices.ContainsFunc(threads, func(path string) bool {
		stat, err := os.ReadFile(path) //nolint:gosec // It is the kernel's.
		return err == nil && !bytes.Contains(stat, []byte(") T "))
	})
}

// Resume undoes Pause.
func (s *Server) Resume() error { return s.do(func() error { return s.signal(sigCont) }) }

// Tool returns the path of a program that is installed beside the server, such as pg_dump, psql or pg_basebackup.
func (s *Server) Tool(name string) string { return filepath.Join(filepath.Dir(s.kind.program), name) }

// Log returns what the server has logged since it last started.
func (s *Server) Log() string {
	text, _ := os.ReadFile(s.logPath())
	return string(bytes.TrimSpace(text))
}

// Close kills the server and removes its folder.
func (s *Server) Close() error {
	err := s.Kill()
	_ = s.leash.Close()
	if s.watchdog != nil {
		_ = s.watchdog.Wait()
	}
	if s.companion != nil {
		err = errors.Join(err, s.companion.Close())
	}
	return errors.Join(err, os.RemoveAll(s.Dir))
}

func (s *Server) logPath() string { return filepath.Join(s.Dir, "server.log") }

func (s *Server) do(action func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := action()
	if err != nil {
		err = fmt.Errorf("testenv: %s: %w", filepath.Base(s.kind.program), err)
		s.report(err)
	}
	return err
}

func (s *Server) start() error {
	if s.process != nil {
		return errors.New("it is running already")
	}
	log, err := os.Create(s.logPath())
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := s.command(s.kind.program, s.args...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait()
		s.forget()
		close(exited)
	}()
	// The log proves that this server listens; a dial could reach whoever else took the port.
	for deadline := time.After(patience); !strings.Contains(s.Log(), s.kind.ready); {
		select {
		case <-exited:
			s.process = nil
			return fmt.Errorf("it ended while starting:\n%s", s.Log())
		case <-deadline:
			return errors.Join(fmt.Errorf("it was not ready in %v:\n%s", patience, s.Log()), s.end(s.kind.kill))
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
}

func (s *Server) signal(signal syscall.Signal) error {
	if s.process == nil {
		return errors.New("it is not running")
	}
	return s.process.Signal(signal)
}

func (s *Server) end(signal syscall.Signal) error {
	if s.process == nil {
		return nil
	}
	_, _ = s.signal(signal), s.signal(sigCont) // They fail only if it has ended already.
	select {
	case <-s.exited:
		s.process = nil
		return nil
	case <-time.After(patience):
		return fmt.Errorf("it did not end in %v:\n%s", patience, s.Log())
	}
}

// FreeAddr returns a loopback address on which nothing listens. Its port lies below those that the
// system gives to outgoing connections, so it stays free while a server restarts.
func FreeAddr() (addr string, err error) {
	for range 100 {
		addr = "127.0.0.1:" + strconv.Itoa(12000+rand.N(20000)) //nolint:gosec // A port needs no secrecy.
		var listener net.Listener
		if listener, err = listen(addr); err == nil {
			return addr, listener.Close()
		}
	}
	return "", fmt.Errorf("testenv: no free port: %w", err)
}

func listen(addr string) (net.Listener, error) {
	return new(net.ListenConfig).Listen(context.Background(), "tcp", addr)
}

// find returns the real path of a program in one of the folders, on PATH, or in /usr/sbin.
func find(program string, folders ...string) (string, error) {
	if !supported {
		return "", fmt.Errorf("%s is %w: throw-away servers need a Unix system", program, ErrMissing)
	}
	for _, folder := range append(folders, "", "/usr/sbin") {
		if path, err := exec.LookPath(filepath.Join(folder, program)); err == nil {
			return filepath.EvalSymlinks(path)
		}
	}
	return "", fmt.Errorf("%s is %w", program, ErrMissing)
}
