package broker_test

import (
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/transport"
)

func FuzzURLKeepsItsPasswordAndItsMeaning(f *testing.F) {
	for _, seed := range []string{"a", "a:1,B:2/v%2Fh?x=1", "[::1],mq://b", "[fe80::1%25lo]:1", "a:99999", "]", "::1", "[::%25]]", ",", "a/"} {
		f.Add("p/@,?#", seed)
	}
	syntax := broker.Syntax{Scheme: "mq", SecureScheme: "mqs", Port: "1", SecurePort: "2", Path: true, Parameters: []string{"x"}}
	f.Fuzz(func(t *testing.T, password, rest string) {
		// Unescaped, a password may be misread, but must not be shown.
		if s, err := syntax.Parse("mq://u:"+password+"hunter2@host", transport.Access{}); !strings.Contains(password, "hunter2") &&
			(err == nil && strings.Contains(s.String(), "hunter2") || err != nil && strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("the password shows in %v, %v", s, err)
		}
		s, err := syntax.Parse("mq://"+url.UserPassword("u", password).String()+"@"+rest, transport.Access{})
		if err != nil || strings.Contains(rest, "@") {
			return
		}
		if _, got, _ := s.Login(); got != password {
			t.Errorf("the password is %q", got)
		}
		for _, addr := range s.Addrs {
			if _, port, err := net.SplitHostPort(addr); err != nil {
				t.Error(err)
			} else if n, err := net.LookupPort("tcp", port); err != nil || n == 0 {
				t.Errorf("%q can never be dialled", addr)
			}
		}
		if strings.Contains(rest, "%") {
			return // An address has its zone unescaped.
		}
		if again, err := syntax.Parse(s.String(), transport.Access{}); err != nil || !slices.Equal(again.Addrs, s.Addrs) || again.Path != s.Path {
			t.Errorf("%v reads back as %v, %v", s, again, err)
		}
	})
}
