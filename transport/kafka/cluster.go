package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/transport"
)

var syntax = broker.Syntax{
	Scheme: "kafka", SecureScheme: "kafkas", Port: "9092", SecurePort: "9093",
	Parameters: []string{"sasl"}, Tail: "[?sasl=MECHANISM]",
}

// A cluster is the brokers of a URL and the ways to log in to them, best first.
type cluster struct {
	*broker.Servers
	mechanisms []sasl.Mechanism
}

func parseCluster(url string, access transport.Access) (c cluster, err error) {
	if c.Servers, err = syntax.Parse(url, access); err != nil {
		return c, err
	}
	user, password, err := c.Login()
	chosen := strings.ToUpper(c.Query.Get("sasl"))
	if err != nil || user+password+chosen == "" {
		return c, err
	}
	if user == "" || password == "" {
		return c, errors.New("SASL needs both a user and a password")
	}
	challenged := func(context.Context) (auth scram.Auth, err error) {
		auth.User, auth.Pass, err = c.Login()
		return auth, err
	}
	inClear := func(context.Context) (auth plain.Auth, err error) {
		auth.User, auth.Pass, err = c.Login()
		return auth, err
	}
	for _, m := range []sasl.Mechanism{scram.Sha512(challenged), scram.Sha256(challenged), plain.Plain(inClear)} {
		// Unasked, the password itself is sent only under TLS.
		if m.Name() == chosen || chosen == "" && (m.Name() != "PLAIN" || c.TLS != nil) {
			c.mechanisms = append(c.mechanisms, m)
		}
	}
	if c.mechanisms == nil {
		return c, errors.New("sasl must be plain, scram-sha-256 or scram-sha-512")
	}
	return c, nil
}

// client makes a client that closes with the link. It connects to each broker when it needs to.
func (c cluster) client(link *broker.Link, options ...kgo.Opt) (*kgo.Client, error) {
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.WithContext(link), kgo.SeedBrokers(c.Addrs...), kgo.Dialer(link.Dial), kgo.SASL(c.mechanisms...),
		kgo.ClientID("handoff"), kgo.DisableClientMetrics(),
	}, options...)...)
	if err != nil {
		return nil, err
	}
	link.Defer(client.Close)
	return client, nil
}

// unreachable explains a request that no broker answered.
func (c cluster) unreachable(err error) error {
	if c.mechanisms != nil && c.Query.Get("sasl") == "" {
		err = fmt.Errorf("%w (if the user has another SASL mechanism than the best that is offered, name it with ?sasl=)", err)
	}
	return broker.CannotConnect(c.Servers, err)
}
