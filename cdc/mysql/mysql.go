// Package mysql follows the event log through the row binlog of MySQL or MariaDB.
package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"strings"

	driver "github.com/go-sql-driver/mysql"

	"github.com/handoff/handoff/internal/mysqlurl"
	"github.com/handoff/handoff/retry"
)

// A Source implements cdc.Source. Each stream starts at the binlog's end, so a purged binlog does no harm.
type Source struct{ config *driver.Config }

// New returns the source for mysql://user:password@host:port/database, with the options of go-sql-driver/mysql
// as the query. It makes no connection.
func New(address string) (*Source, error) {
	u, err := url.Parse(address)
	if err != nil {
		return nil, errors.New("cdc: not a MySQL URL") // url's error quotes it.
	}
	config, err := mysqlurl.Config(u)
	if err != nil {
		return nil, fmt.Errorf("cdc: %w", err)
	}
	return &Source{config}, nil
}

// Check implements cdc.Source. Only a stream shows whether the account may have one, so it opens one for a moment.
func (s *Source) Check(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	up := false
	err := s.Follow(ctx, func(int64) {
		up = true
		cancel()
	})
	if up {
		return nil
	}
	return err
}

// A binlog is where a stream starts.
type binlog struct {
	mariaDB bool
	account string
	file    string
	offset  uint32
}

// The servers' numbers for a missing privilege, and for SQL that they do not know.
const (
	accessDenied         = 1045
	specificAccessDenied = 1227
	syntaxError          = 1064
)

// locate checks the server's settings and finds the end of its binlog.
func (s *Source) locate(ctx context.Context) (b binlog, err error) {
	ctx, cancel := context.WithTimeout(ctx, 3*s.config.Timeout)
	defer cancel()
	connector, err := driver.NewConnector(s.config)
	if err != nil {
		return b, err
	}
	pool := sql.OpenDB(connector)
	defer func() { _ = pool.Close() }()
	var (
		version, format string
		logs            bool
	)
	if err := pool.QueryRowContext(ctx, `SELECT version(), current_user(), @@log_bin, @@global.binlog_format`).Scan(&version, &b.account, &logs, &format); err != nil {
		return b, err
	}
	b.mariaDB = strings.Contains(version, "MariaDB")
	switch {
	case !logs:
		return b, retry.Reject(errors.New("the binlog is off; put log_bin = binlog and binlog_format = ROW under [mysqld] in the server's configuration, and restart it"))
	case format != "ROW" && b.mariaDB:
		return b, retry.Reject(fmt.Errorf("binlog_format is %s; run: SET GLOBAL binlog_format = 'ROW'; put the same in the server's configuration, and reconnect the applications", format))
	case format != "ROW":
		return b, retry.Reject(fmt.Errorf("binlog_format is %s; run: SET PERSIST binlog_format = 'ROW'; and reconnect the applications", format))
	}
	// MySQL 8.4 knows only the first, and the others only the second.
	err = b.readEnd(ctx, pool, `SHOW BINARY LOG STATUS`, s.config.DBName)
	if number(err) == syntaxError {
		err = b.readEnd(ctx, pool, `SHOW MASTER STATUS`, s.config.DBName)
	}
	if number(err) == specificAccessDenied {
		return b, b.needsGrant()
	}
	return b, err
}

func number(err error) uint16 {
	failure, _ := errors.AsType[*driver.MySQLError](err)
	return cmp.Or(failure, &driver.MySQLError{}).Number
}

func (b *binlog) readEnd(ctx context.Context, pool *sql.DB, query, database string) error {
	var only, ignored, executed string
	columns := []any{&b.file, &b.offset, &only, &ignored, &executed}
	rows, err := pool.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer rows.Close()
	names, err := rows.Columns()
	if err != nil || !rows.Next() {
		return cmp.Or(err, rows.Err(), errors.New("the server reports no binlog"))
	}
	if err := rows.Scan(columns[:min(len(names), len(columns))]...); err != nil {
		return err
	}
	lists := func(list string) bool { return strings.Contains(","+list+",", ","+database+",") }
	if only != "" && !lists(only) || lists(ignored) {
		return retry.Reject(fmt.Errorf("the binlog leaves out the database %s; change binlog_do_db or binlog_ignore_db in the server's configuration, and restart it", database))
	}
	return nil
}

func (b *binlog) needsGrant() error {
	at := strings.LastIndexByte(b.account, '@')
	quote := strings.NewReplacer(`'`, `''`).Replace
	return retry.Reject(fmt.Errorf("the account may not read the binlog; run: GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '%s'@'%s'",
		quote(b.account[:max(at, 0)]), quote(b.account[at+1:])))
}
