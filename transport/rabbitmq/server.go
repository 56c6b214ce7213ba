package rabbitmq

import (
	"cmp"
	"errors"
	"net"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/transport"
)

const (
	// maxName is the longest exchange, queue or routing key that the protocol can carry.
	maxName   = 255
	heartbeat = 10 * time.Second
)

var syntax = broker.Syntax{
	Scheme: "amqp", SecureScheme: "amqps", Port: "5672", SecurePort: "5671",
	Path: true, Parameters: []string{"exchange"}, Tail: "[/VHOST][?exchange=NAME]",
}

func parseServers(url string, access transport.Access) (*broker.Servers, error) {
	servers, err := syntax.Parse(url, access)
	if err != nil {
		return nil, err
	}
	if len(servers.Path) > maxName || len(servers.Query.Get("exchange")) > maxName {
		return nil, errors.New("the name of a virtual host or an exchange has at most 255 bytes")
	}
	if servers.Path == "/" {
		servers.Path = ""
	}
	return servers, nil
}

// A session is a connection and its socket.
type session struct {
	*amqp.Connection
	socket *corkable
}

// dial connects to any of the link's servers, and loses the link with the connection.
func dial(link *broker.Link) (session, error) {
	conn, err := broker.Any(link, func(socket net.Conn, _, user, password string) (session, error) {
		logins := []amqp.Authentication{&amqp.PlainAuth{Username: user, Password: password}}
		if user+password == "" {
			logins = []amqp.Authentication{&amqp.ExternalAuth{}, &amqp.PlainAuth{Username: "guest", Password: "guest"}}
		}
		properties := amqp.NewConnectionProperties()
		properties.SetClientConnectionName("handoff")
		corked := newCorkable(socket)
		conn, err := amqp.Open(corked, amqp.Config{
			SASL: logins, Vhost: cmp.Or(link.Servers.Path, "/"), Heartbeat: heartbeat, Locale: "en_US", Properties: properties,
		})
		return session{conn, corked}, err
	})
	if err != nil {
		return conn, err
	}
	closed := conn.NotifyClose(make(chan *amqp.Error, 1))
	link.Go(func() { _ = link.Lose(cmp.Or(<-closed, amqp.ErrClosed)) })
	return conn, nil
}
