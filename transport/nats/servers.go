package nats

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	client "github.com/nats-io/nats.go"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/transport"
)

// pingInterval finds a connection that went silent within three intervals.
const pingInterval = 5 * time.Second

var syntax = broker.Syntax{Scheme: "nats", SecureScheme: "tls", Port: "4222", SecurePort: "4222"}

// servers are the members of one cluster, and the options that every connection to them has.
type servers struct {
	*broker.Servers
	options []client.Option
}

func parseServers(url string, access transport.Access, credentialsFile string) (s servers, err error) {
	if s.Servers, err = syntax.Parse(url, access); err != nil || credentialsFile == "" {
		return s, err
	}
	credentials := client.UserCredentials(credentialsFile)
	var probe client.Options
	if err = credentials(&probe); err == nil {
		_, err = probe.SignatureCB([]byte("probe"))
	}
	if err != nil {
		return s, fmt.Errorf("the credentials file cannot be used: %w", err)
	}
	s.options = append(s.options, credentials)
	return s, nil
}

// dial connects to any of the servers, and loses the link with the connection. complain takes what the server
// says outside any reply.
func (s servers) dial(link *broker.Link, writeTimeout time.Duration, complain func(error)) (*client.Conn, error) {
	user, password, err := s.Login()
	if err != nil {
		return nil, err
	}
	login := client.UserInfo(user, password)
	if user == "" || password == "" {
		login = client.Token(user + password)
	}
	d := &dialer{link: link}
	options := append([]client.Option{
		login, client.Name("handoff"), client.NoReconnect(), client.ReconnectOnFlusherError(), client.FlusherTimeout(writeTimeout),
		client.SetCustomDialer(d), client.SkipHostLookup(), client.Timeout(broker.ConnectTimeout),
		client.PingInterval(pingInterval), client.SkipSubjectValidation(),
		client.ErrorHandler(func(_ *client.Conn, _ *client.Subscription, err error) { complain(err) }),
		client.ClosedHandler(func(conn *client.Conn) { _ = link.Lose(cmp.Or(conn.LastError(), client.ErrConnectionClosed)) }),
	}, s.options...)
	if s.TLS != nil {
		options = append(options, client.Secure(s.TLS.Clone()))
	}
	conn, err := client.Connect(strings.Join(s.Addrs, ","), options...)
	if errors.Is(err, client.ErrNoServers) {
		err = cmp.Or(d.err, err)
	}
	if err == nil {
		link.Defer(conn.Close)
	}
	return conn, err
}

// A dialer keeps its last error, which the client turns into "no servers available".
type dialer struct {
	link *broker.Link
	err  error
}

func (d *dialer) Dial(_, addr string) (net.Conn, error) {
	conn, err := d.link.DialTCP(d.link, addr)
	d.err = cmp.Or(err, d.err)
	return conn, err
}
