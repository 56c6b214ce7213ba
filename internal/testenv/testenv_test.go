//go:build unix

package testenv_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func run(ctx context.Context, d testenv.Database, sql string) error {
	return d.Pool.Run(ctx, db.Statement{SQL: sql})
}

func TestEachDatabaseIsEmpty(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, d testenv.Database) {
		testenv.Require(t, run(t.Context(), d, "CREATE TABLE only_once (n int)"))
	})
}

func TestPostgresKeepsDataThroughStopAndKill(t *testing.T) {
	s := testenv.OwnPostgres(t)
	d := testenv.Open(t, s.URL)
	testenv.Require(t, run(t.Context(), d, "CREATE TABLE kept (n int)"))
	for i, end := range []func() error{s.Stop, s.Kill} {
		testenv.Require(t, end())
		if run(t.Context(), d, "SELECT 1") == nil {
			t.Fatal("the server still answers")
		}
		testenv.Require(t, s.Start())
		testenv.Require(t, run(t.Context(), testenv.Open(t, s.URL), "SELECT n FROM kept"))
		if crashed := strings.Contains(s.Log(), "automatic recovery"); crashed != (i == 1) {
			t.Errorf("crash recovery = %v:\n%s", crashed, s.Log())
		}
	}
}

func TestPgBouncerReachesTheDatabase(t *testing.T) {
	url := testenv.Postgres(t)
	testenv.Require(t, run(t.Context(), testenv.Open(t, url), "CREATE TABLE seen (n int)"))
	bounced := testenv.Open(t, testenv.PgBouncer(t, url)+"&default_query_exec_mode=exec")
	testenv.Require(t, run(t.Context(), bounced, "SELECT n FROM seen"))
}

func TestProxyBreaksAndMendsTheNetwork(t *testing.T) {
	proxy := testenv.NewProxy(t, testenv.Postgres(t))
	d := testenv.Open(t, proxy.URL)
	for name, fault := range map[string]func(){"stall": proxy.Stall, "stall replies": proxy.StallReplies, "refuse": proxy.Refuse} {
		testenv.Eventually(t, "the database to answer", func() bool { return run(t.Context(), d, "SELECT 1") == nil })
		fault()
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		if run(ctx, d, "SELECT 1") == nil {
			t.Errorf("%s: a query passed", name)
		}
		cancel()
		proxy.Resume()
	}
}

func TestKilledTestProcessLeavesNothing(t *testing.T) {
	const child = "TESTENV_CHILD"
	if os.Getenv(child) != "" {
		postgres, nats := testenv.OwnPostgres(t), testenv.OwnNATS(t)
		testenv.Require(t, nats.Pause())
		fmt.Println(postgres.Addr, postgres.Dir, nats.Addr, nats.Dir)
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	testenv.OwnPostgres(t) // Skips here if the child would.
	testenv.OwnNATS(t)
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), child+"=1")
	_, err := cmd.StdinPipe()
	testenv.Require(t, err)
	output, err := cmd.StdoutPipe()
	testenv.Require(t, err)
	testenv.Require(t, cmd.Start())
	line, _ := bufio.NewReader(output).ReadString('\n')
	testenv.Require(t, cmd.Process.Kill())
	_ = cmd.Wait()
	fields := strings.Fields(line)
	if len(fields) != 4 {
		t.Fatalf("the child said %q", line)
	}
	for i := 0; i < len(fields); i += 2 {
		testenv.Eventually(t, fields[i+1]+" and its server to go", func() bool {
			listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", fields[i])
			if err != nil {
				return false
			}
			_ = listener.Close()
			_, err = os.Stat(fields[i+1])
			return errors.Is(err, os.ErrNotExist)
		})
	}
}
