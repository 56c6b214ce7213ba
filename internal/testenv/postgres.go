package testenv

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
)

// PostgresOptions configure [StartPostgres].
type PostgresOptions struct {
	// Fsync makes commits durable, as benchmarks need. Without it they still survive [Server.Kill].
	Fsync bool
	// Settings, each "name=value", override the defaults.
	Settings []string
}

// StartPostgres starts a new cluster. Its URL names the database "postgres", as the superuser.
func StartPostgres(options PostgresOptions) (*Server, error) {
	folders, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	slices.Reverse(folders)
	program, err := find("postgres", folders...)
	if err != nil {
		return nil, err
	}
	return launch(kind{
		program: program, account: "postgres", ready: "ready to accept connections",
		stop: syscall.SIGINT, kill: syscall.SIGQUIT,
		configure: func(s *Server) ([]string, error) {
			s.URL = "postgres://postgres@" + s.Addr + "/postgres?sslmode=disable"
			host, port, err := net.SplitHostPort(s.Addr)
			args := []string{"-D", "data", "-h", host, "-p", port}
			for _, setting := range append([]string{
				"unix_socket_directories=", "max_connections=500", "max_prepared_transactions=100",
				"wal_level=logical", "timezone=Asia/Seoul", "fsync=" + strconv.FormatBool(options.Fsync),
			}, options.Settings...) {
				args = append(args, "-c", setting)
			}
			return args, err
		},
	}, func(s *Server) error {
		defer s.forget()
		initdb := s.command(s.Tool("initdb"), "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
		if output, err := initdb.CombinedOutput(); err != nil {
			return fmt.Errorf("testenv: initdb: %w\n%s", err, output)
		}
		return nil
	})
}

// CreateDatabase makes an empty database on the PostgreSQL server at serverURL, and returns its URL
// and the function that drops it.
func CreateDatabase(ctx context.Context, serverURL string) (databaseURL string, drop func() error, err error) {
	u, err := url.Parse(serverURL)
	if err != nil || u.Scheme == "" {
		return "", nil, fmt.Errorf("testenv: %s is no postgres:// URL", postgresVariable)
	}
	name := "handoff_" + strings.ToLower(rand.Text())
	u.Path = "/" + name
	run := func(ctx context.Context, statement string) error {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		conn, err := pgx.Connect(ctx, serverURL)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close(ctx) }()
		_, err = conn.Exec(ctx, statement)
		return err
	}
	drop = func() error { return run(context.WithoutCancel(ctx), "DROP DATABASE "+name+" WITH (FORCE)") }
	return u.String(), drop, run(ctx, "CREATE DATABASE "+name+" TEMPLATE template0")
}

// StartPgBouncer starts PgBouncer in transaction mode before the database at databaseURL.
func StartPgBouncer(databaseURL string) (*Server, error) {
	program, err := find("pgbouncer")
	if err != nil {
		return nil, err
	}
	target, err := pgx.ParseConfig(databaseURL)
	if err != nil {
		return nil, err
	}
	return launch(kind{
		program: program, account: "postgres", ready: "process up", stop: syscall.SIGKILL, kill: syscall.SIGKILL,
		configure: func(s *Server) ([]string, error) {
			s.URL = "postgres://" + url.User(target.User).String() + "@" + s.Addr + "/" + target.Database + "?sslmode=disable"
			host, port, _ := net.SplitHostPort(s.Addr)
			path, err := s.write("pgbouncer.ini", fmt.Sprintf(pgbouncerConfig,
				target.Host, target.Port, target.User, strings.ReplaceAll(cmp.Or(target.Password, "none"), "'", "''"), host, port))
			return []string{path}, err
		},
	}, nil)
}

// Round robin moves a client between server connections, which exposes any use of session state.
const pgbouncerConfig = `[databases]
* = host=%s port=%d user=%s password='%s'
[pgbouncer]
listen_addr = %s
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_round_robin = 1
max_client_conn = 500
ignore_startup_parameters = extra_float_digits
`

const postgresVariable = "HANDOFF_TEST_POSTGRES"

var sharedPostgres = share(postgresVariable, func() (*Server, error) { return StartPostgres(PostgresOptions{}) })

// Postgres returns the URL of a fresh, empty database on the server that the test process shares,
// or on the one that HANDOFF_TEST_POSTGRES names.
func Postgres(t testing.TB) string {
	t.Helper()
	return freshDatabase(t, sharedPostgres(t), CreateDatabase)
}

func freshDatabase(t testing.TB, serverURL string, create func(context.Context, string) (string, func() error, error)) string {
	t.Helper()
	databaseURL, drop, err := create(t.Context(), serverURL)
	Require(t, err)
	t.Cleanup(func() {
		if err := drop(); err != nil {
			t.Logf("testenv: the database stays behind: %v", err)
		}
	})
	return databaseURL
}

// OwnPostgres starts a cluster for this test alone, with further settings as "name=value".
func OwnPostgres(t testing.TB, settings ...string) *Server {
	t.Helper()
	s, err := StartPostgres(PostgresOptions{Settings: settings})
	return own(t, s, err)
}

// PgBouncer returns a URL that reaches the database at databaseURL through PgBouncer in transaction mode.
func PgBouncer(t testing.TB, databaseURL string) string {
	t.Helper()
	s, err := StartPgBouncer(databaseURL)
	return own(t, s, err).URL
}
