package webhook

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"

	"github.com/handoff/handoff/transport"
)

// Check implements [transport.Checker]. It connects and makes no request, since any method may have an effect.
func (s *Sink) Check(ctx context.Context, _ []string) ([]transport.Finding, error) {
	origin, _ := url.Parse(s.address.origin) // It was made from a URL.
	conn, err := s.client.NewClientConn(ctx, origin.Scheme,
		net.JoinHostPort(origin.Hostname(), cmp.Or(origin.Port(), map[string]string{"http": "80", "https": "443"}[origin.Scheme])))
	if err != nil {
		return nil, fmt.Errorf("cannot connect to %s: %w", s.destination, err)
	}
	_ = conn.Close()
	return []transport.Finding{{
		Severity: transport.Unchecked,
		Problem:  s.destination + " takes connections, but only an event would show whether its path and credentials are right",
		Remedy:   `see "handoff status" once a relay has sent one`,
	}}, nil
}
