package doctest

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testenv"
)

var (
	comment     = regexp.MustCompile(`--.*`)
	placeholder = regexp.MustCompile(`\?|%s|\$\d`)
	quotedSQL   = regexp.MustCompile("[\"`]((?:INSERT INTO|UPDATE) [^\"`]+)[\"`]")
)

// A block under a heading that names MySQL runs on MariaDB, and any other on PostgreSQL. An INSERT runs on all three.
// The servers are this test's own, since the blocks change settings and accounts.
func TestSQLRuns(t *testing.T) {
	postgres := migrated(t, testenv.OwnPostgres(t).URL, "CREATE ROLE relay", "CREATE ROLE app",
		"CREATE TABLE orders (id text, paid boolean)", "CREATE TABLE shipments (order_id text)")
	mysql := migrated(t, grantingMariaDB(t), "CREATE USER relay")
	sqlite := migrated(t, testenv.SQLite(t))
	for _, block := range Code(t, "sql") {
		databases := []testenv.Database{postgres}
		if strings.Contains(block.Heading, "MySQL") {
			databases = []testenv.Database{mysql}
		} else if strings.HasPrefix(block.Text, "INSERT") {
			databases = append(databases, mysql, sqlite)
		}
		for _, d := range databases {
			for statement := range strings.SplitSeq(comment.ReplaceAllString(block.Text, ""), ";") {
				if strings.TrimSpace(statement) != "" {
					execute(t, d, block, statement)
				}
			}
		}
	}
	for _, block := range Code(t, "go", "java", "python", "js", "sh") {
		// A shell's string may hold escaped quotes.
		for _, match := range quotedSQL.FindAllStringSubmatch(strings.ReplaceAll(block.Text, `\"`, ""), -1) {
			execute(t, postgres, block, match[1])
		}
	}
}

// grantingMariaDB returns the URL of a new server, whose account may grant privileges as an administrator can.
func grantingMariaDB(t *testing.T) string {
	// The server's own user cannot enter t.TempDir.
	accounts := filepath.Join(os.TempDir(), testenv.Name()+".sql")
	script := "CREATE DATABASE handoff;\nCREATE USER app;\nGRANT ALL ON *.* TO app WITH GRANT OPTION;\n"
	testenv.Require(t, os.WriteFile(accounts, []byte(script), 0o644)) //nolint:gosec // That user has to read it.
	t.Cleanup(func() { _ = os.Remove(accounts) })
	return testenv.OwnMariaDB(t, "--init-file="+accounts).URL
}

func migrated(t *testing.T, url string, setup ...string) testenv.Database {
	d := testenv.Open(t, url)
	_, err := store.New(d.Pool).Migrate(t.Context())
	testenv.Require(t, err)
	for _, statement := range setup {
		testenv.Require(t, d.Pool.Run(t.Context(), db.Statement{SQL: statement}))
	}
	return d
}

// execute binds a string to each placeholder, however the example's driver spells it.
func execute(t *testing.T, d testenv.Database, block Snippet, text string) {
	var statement db.Statement
	statement.SQL = placeholder.ReplaceAllStringFunc(text, func(string) string {
		statement.Args = append(statement.Args, "example")
		if d.Dialect == db.Postgres {
			return "$" + strconv.Itoa(len(statement.Args))
		}
		return "?"
	})
	if err := d.Pool.Run(t.Context(), statement); err != nil {
		t.Errorf("%s: on %v: %v", block, d.Dialect, err)
	}
}
