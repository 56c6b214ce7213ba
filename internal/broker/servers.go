// Package broker is what the sinks and receivers of all brokers have in common: addresses, credentials,
// the life of a connection, and keeping count of what is acknowledged.
package broker

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/handoff/handoff/transport"
)

// A Syntax is the form of one broker's URL.
type Syntax struct {
	// Scheme is without TLS, and SecureScheme with it.
	Scheme, SecureScheme string
	// Port and SecurePort are the defaults.
	Port, SecurePort string
	// Path says whether the URL may have one.
	Path bool
	// Parameters are those that the query may have.
	Parameters []string
	// Tail shows the path and the query in an error.
	Tail string
}

// Servers are the members of one cluster, and the way into them.
type Servers struct {
	// Addrs are hosts with ports, in the order given.
	Addrs []string
	// Path has no leading slash.
	Path  string
	Query url.Values
	// TLS is nil for plain TCP.
	TLS *tls.Config

	scheme string
	user   *url.Userinfo
	access transport.Access
}

// nextURL finds where a list repeats the scheme. A comma elsewhere may be part of the password.
var nextURL = regexp.MustCompile(`,\s*[A-Za-z]+://`)

// Parse reads SCHEME://[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]…][/PATH][?QUERY], or several such URLs
// between commas that differ only in their hosts.
func (x Syntax) Parse(list string, access transport.Access) (*Servers, error) {
	s := &Servers{access: access, TLS: access.TLS.Clone()}
	for list = strings.TrimSpace(list); list != ""; {
		one := list
		if list = ""; nextURL.MatchString(one) {
			comma := nextURL.FindStringIndex(one)[0]
			one, list = one[:comma], strings.TrimSpace(one[comma+1:])
		}
		if !s.add(x, one) {
			s.Addrs = nil
			break
		}
	}
	if len(s.Addrs) == 0 {
		// It quotes nothing, since a password may be anywhere in a URL that does not parse.
		return nil, fmt.Errorf("the URL is not of the form %s://[user:password@]host[:port][,host[:port]…]%s, or %s://… for TLS; "+
			"percent-encode special characters in a password", x.Scheme, x.Tail, x.SecureScheme)
	}
	if s.TLS == nil && s.scheme == x.SecureScheme {
		s.TLS = &tls.Config{}
	}
	_, _, err := s.Login()
	return s, err
}

func (s *Servers) add(x Syntax, one string) bool {
	scheme, rest, _ := strings.Cut(one, "://")
	end := strings.IndexAny(rest+"/", "/?#")
	start := strings.LastIndexByte(rest[:end], '@') + 1
	u, err := url.Parse(scheme + "://" + rest[:start] + "host" + rest[end:])
	if err != nil || u.Scheme != x.Scheme && u.Scheme != x.SecureScheme || strings.ContainsAny(rest[end:], "@#") {
		return false
	}
	path := strings.TrimPrefix(u.Path, "/")
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil || path != "" && !x.Path {
		return false
	}
	for name, values := range query {
		if len(values) > 1 || !slices.Contains(x.Parameters, name) {
			return false
		}
	}
	if s.scheme == "" {
		s.scheme, s.Path, s.Query = u.Scheme, path, query
	}
	s.user = cmp.Or(s.user, u.User)
	if u.Scheme != s.scheme || path != s.Path || query.Encode() != s.Query.Encode() || u.User != nil && *u.User != *s.user {
		return false
	}
	port := x.Port
	if u.Scheme == x.SecureScheme {
		port = x.SecurePort
	}
	for host := range strings.SplitSeq(rest[start:end], ",") {
		u, err := url.Parse("//" + strings.TrimSpace(host))
		if err != nil || !Dialable(u) {
			return false
		}
		s.Addrs = append(s.Addrs, net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), port)))
	}
	return true
}

// Dialable reports whether u has a host, and no port or a possible one. A relay would wait for any other for ever.
func Dialable(u *url.URL) bool {
	port, err := strconv.ParseUint(cmp.Or(u.Port(), "1"), 10, 16)
	// Only in brackets does net/url check an IPv6 address.
	host := u.Hostname()
	isHost := host != "" && !strings.ContainsAny(host, "[]") && (u.Host[0] == '[' || !strings.Contains(host, ":"))
	return isHost && err == nil && port > 0
}

// Login returns the present user and password. Either may be empty.
func (s *Servers) Login() (user, password string, err error) { return Login(s.user, s.access) }

// Login returns the present user and password: those of access, or else those of a URL.
func Login(inURL *url.Userinfo, access transport.Access) (user, password string, err error) {
	user = inURL.Username()
	password, _ = inURL.Password()
	if access.User != nil {
		if user, err = access.User(); err != nil {
			return "", "", fmt.Errorf("cannot read the user: %w", err)
		}
	}
	if access.Password != nil {
		if password, err = access.Password(); err != nil {
			return "", "", fmt.Errorf("cannot read the password: %w", err)
		}
	}
	return user, password, nil
}

// Destination names the cluster by its first server, so that adding others does not make it another one.
func (s *Servers) Destination() string { return s.describe(s.Addrs[:1]) }

// String names every server, without secrets.
func (s *Servers) String() string { return s.describe(s.Addrs) }

func (s *Servers) describe(addrs []string) string {
	return strings.TrimSuffix(s.scheme+"://"+strings.Join(addrs, ",")+"/"+url.PathEscape(s.Path), "/")
}

// Timeout applies the default to a sink's timeout.
func Timeout(option time.Duration) (time.Duration, error) {
	if option < 0 {
		return 0, errors.New("the timeout cannot be negative")
	}
	return cmp.Or(option, 10*time.Second), nil
}
