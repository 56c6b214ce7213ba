package testenv

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/handoff/handoff/internal/mysqlurl"
)

// StartMariaDB starts a new server. Its URL names the database "handoff", as an account with ordinary table privileges.
// Without fsync, commits still survive [Server.Kill].
func StartMariaDB(fsync bool, options ...string) (*Server, error) {
	program, err := find("mariadbd")
	if err != nil {
		return nil, err
	}
	install, err := find("mariadb-install-db")
	if err != nil {
		return nil, err
	}
	common := func(s *Server) []string {
		return []string{"--no-defaults", "--datadir=" + filepath.Join(s.Dir, "data"), "--tmpdir=" + s.Dir}
	}
	return launch(kind{
		program: program, account: "mysql", ready: "ready for connections", stop: syscall.SIGTERM, kill: syscall.SIGKILL,
		configure: func(s *Server) ([]string, error) {
			s.URL = "mysql://app@" + s.Addr + "/handoff"
			host, port, _ := net.SplitHostPort(s.Addr)
			accounts, err := s.write("accounts.sql", "CREATE DATABASE IF NOT EXISTS handoff;\nCREATE USER IF NOT EXISTS app@'%';\n"+
				"GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, DROP ON `handoff%`.* TO app@'%';\n"+
				"CREATE USER IF NOT EXISTS owner@'%';\nGRANT ALL ON `handoff%`.* TO owner@'%';\n"+
				"CREATE USER IF NOT EXISTS admin@'%';\nGRANT ALL ON *.* TO admin@'%';\n")
			args := append(common(s), "--bind-address="+host, "--port="+port, "--socket=socket", "--init-file="+accounts,
				"--skip-name-resolve", "--max-connections=500", "--default-time-zone=+09:00")
			if !fsync {
				args = append(args, "--innodb-flush-log-at-trx-commit=2", "--innodb-file-per-table=0", "--sync-frm=0")
			}
			return append(args, options...), err
		},
	}, func(s *Server) error {
		defer s.forget()
		if output, err := s.command(install, append(common(s), "--skip-test-db", "--skip-name-resolve")...).CombinedOutput(); err != nil {
			return fmt.Errorf("testenv: mariadb-install-db: %w\n%s", err, output)
		}
		return nil
	})
}

const mysqlVariable = "HANDOFF_TEST_MYSQL"

var sharedMySQL = share(mysqlVariable, func() (*Server, error) { return StartMariaDB(false) })

// CreateMySQLDatabase is [CreateDatabase] for MySQL and MariaDB.
func CreateMySQLDatabase(ctx context.Context, serverURL string) (databaseURL string, drop func() error, err error) {
	u, err := url.Parse(serverURL)
	if err != nil || u.Scheme != "mysql" {
		return "", nil, fmt.Errorf("testenv: %s is no mysql:// URL", mysqlVariable)
	}
	run := func(ctx context.Context, statement string) error {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		pool, err := mysqlurl.Open(u)
		if err != nil {
			return err
		}
		defer func() { _ = pool.Close() }()
		_, err = pool.ExecContext(ctx, statement)
		return err
	}
	name, fresh := "handoff_"+Name(), *u
	fresh.Path = "/" + name
	drop = func() error { return run(context.WithoutCancel(ctx), "DROP DATABASE "+name) }
	return fresh.String(), drop, run(ctx, "CREATE DATABASE "+name)
}

// MySQL returns the URL of a fresh, empty database on the MariaDB server that the test process shares,
// or on the MySQL or MariaDB server that HANDOFF_TEST_MYSQL names.
func MySQL(t testing.TB) string {
	t.Helper()
	return freshDatabase(t, sharedMySQL(t), CreateMySQLDatabase)
}

// AsOwner is d with an account that may also create indexes and triggers.
func AsOwner(t testing.TB, d Database) Database {
	t.Helper()
	if rest, ok := strings.CutPrefix(d.URL, "mysql://app@"); ok {
		return Open(t, "mysql://owner@"+rest)
	}
	return d
}

// OwnMariaDB starts a server for this test alone.
func OwnMariaDB(t testing.TB, options ...string) *Server {
	t.Helper()
	s, err := StartMariaDB(false, options...)
	return own(t, s, err)
}

// OwnMariaDBWithBinlog is [OwnMariaDB] with a row binlog, and a URL whose account may do anything.
func OwnMariaDBWithBinlog(t testing.TB) *Server {
	t.Helper()
	s := OwnMariaDB(t, "--log-bin=binlog", "--binlog-format=ROW")
	s.URL = strings.Replace(s.URL, "//app@", "//admin@", 1)
	return s
}

// MySQLWithBinlog returns the URL of an empty database on such a server, or on the one that HANDOFF_TEST_MYSQL_BINLOG names.
func MySQLWithBinlog(t testing.TB) string {
	t.Helper()
	if serverURL := os.Getenv(mysqlVariable + "_BINLOG"); serverURL != "" {
		return freshDatabase(t, serverURL, CreateMySQLDatabase)
	}
	return OwnMariaDBWithBinlog(t).URL
}
