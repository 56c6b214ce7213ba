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

// Open returns a pool for mysql://user:password@host:port/database?options, with the options of the driver's DSN.
// It makes no connection.
func Open(u *url.URL) (*sql.DB, error) {
	// Without interpolation, each statement costs three round trips. The URL's own options come later and win.
	config, err := mysql.ParseDSN("/?interpolateParams=true&" + strings.ReplaceAll(u.RawQuery, "/", "%2F"))
	if err != nil {
		return nil, err
	}
	if config.DBName = strings.Trim(u.Path, "/"); config.DBName == "" {
		return nil, errors.New("the URL names no database after the host")
	}
	config.User = u.User.Username()
	config.Passwd, _ = u.User.Password()
	config.Net, config.Addr = "tcp", net.JoinHostPort(cmp.Or(u.Hostname(), "localhost"), cmp.Or(u.Port(), "3306"))
	config.Timeout = cmp.Or(config.Timeout, 10*time.Second)
	config.TLS = nil                   // Made anew from the tls option, for this host.
	config.Logger = &mysql.NopLogger{} // It only repeats the errors that it returns.
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}
