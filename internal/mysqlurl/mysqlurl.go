// Package mysqlurl opens a mysql:// URL, which the driver does not take.
package mysqlurl

import (
	"cmp"
	"database/sql"
	"errors"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
)

// Open returns a pool for the URL. It makes no connection.
func Open(u *url.URL) (*sql.DB, error) {
	config, err := Config(u)
	if err != nil {
		return nil, err
	}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

// Config reads mysql://user:password@host:port/database?options, with the options of the driver's DSN.
func Config(u *url.URL) (*mysql.Config, error) {
	if strings.Contains("&"+u.RawQuery, "&strict=") {
		// The driver panics on it.
		return nil, errors.New("the driver no longer has the option strict; remove it from the URL")
	}
	address := net.JoinHostPort(cmp.Or(u.Hostname(), "localhost"), cmp.Or(u.Port(), "3306"))
	// Without interpolation, each statement costs three round trips. The URL's own options come later and win.
	config, err := mysql.ParseDSN("tcp(" + address + ")/?interpolateParams=true&" + strings.ReplaceAll(u.RawQuery, "/", "%2F"))
	if err != nil {
		return nil, err
	}
	if config.DBName = strings.Trim(u.Path, "/"); config.DBName == "" {
		return nil, errors.New("the URL names no database after the host")
	}
	config.User = u.User.Username()
	config.Passwd, _ = u.User.Password()
	config.Timeout = cmp.Or(config.Timeout, 10*time.Second)
	config.Logger = &mysql.NopLogger{} // It only repeats the errors that it returns.
	return config, nil
}
