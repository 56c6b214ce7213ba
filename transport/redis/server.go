package redis

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	client "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/transport"
)

var syntax = broker.Syntax{Scheme: "redis", SecureScheme: "rediss", Port: "6379", SecurePort: "6379", Path: true, Tail: "[/DATABASE]"}

const defaultPayloadField = "payload"

// servers are a primary and its replicas, in any order.
type servers struct {
	*broker.Servers
	database int
}

func parseServers(url string, access transport.Access) (s servers, err error) {
	if s.Servers, err = syntax.Parse(url, access); err != nil {
		return s, err
	}
	database, err := strconv.ParseUint("0"+s.Path, 10, 16)
	if err != nil {
		return s, errors.New("the URL's path must be a database's number; streams are named in the options")
	}
	if s.database = int(database); database == 0 {
		s.Path = ""
	}
	return s, nil
}

// connect returns a client for whichever server is the primary. The client repeats no command.
func (s servers) connect(link *broker.Link) (*client.Client, error) {
	return broker.Any(link, func(conn net.Conn, addr, _, _ string) (*client.Client, error) {
		// The client logs to standard error when it cannot dial, so its first connection is made for it.
		first := make(chan net.Conn, 1)
		first <- conn
		c := client.NewClient(&client.Options{
			Addr: addr, DB: s.database, Protocol: 2, MaxRetries: -1, DialerRetries: 1, PoolSize: 8,
			ReadTimeout: -1, WriteTimeout: -1, ContextTimeoutEnabled: true, PoolTimeout: time.Hour, WriteBufferSize: 128 << 10,
			DisableIdentity: true, MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
			CredentialsProviderContext: func(context.Context) (string, string, error) { return s.Login() },
			Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
				select {
				case conn := <-first:
					return conn, nil
				default:
					return link.Dial(ctx, network, addr)
				}
			},
		})
		if err := checkPrimary(link, c); err != nil {
			return nil, errors.Join(err, c.Close())
		}
		link.Defer(func() { _ = c.Close() })
		return c, nil
	})
}

func checkPrimary(ctx context.Context, c *client.Client) error {
	ctx, cancel := context.WithTimeout(ctx, broker.ConnectTimeout)
	defer cancel()
	hello := client.NewMapStringInterfaceCmd(ctx, "hello", 2)
	if err := c.Process(ctx, hello); err != nil {
		return err
	}
	if hello.Val()["role"] != "master" {
		return fmt.Errorf("%s is not a primary", c.Options().Addr)
	}
	return nil
}
