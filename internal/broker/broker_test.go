package broker_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/transport"
)

var syntax = broker.Syntax{Scheme: "q", SecureScheme: "qs", Port: "1", SecurePort: "2", Path: true, Parameters: []string{"x"}}

func TestAddedServersAndNewSecretsLeaveTheDestination(t *testing.T) {
	for url, want := range map[string][3]string{
		"q://a/v":                        {"q://a:1/v", "", ""},
		" Q://u:p%40,ss@A:1, b:7/v?x=1 ": {"q://a:1,b:7/v", "u", "p@,ss"},
		"q://:new@a/v, q://[::1],c/v":    {"q://a:1,[::1]:1,c:1/v", "", "new"},
	} {
		servers, err := syntax.Parse(url, transport.Access{})
		if err != nil {
			t.Fatalf("%q: %v", url, err)
		}
		user, password, _ := servers.Login()
		if got := [3]string{servers.String(), user, password}; got != want || servers.Destination() != "q://a:1/v" {
			t.Errorf("%q is %q, with the destination %q; want %q", url, got, servers.Destination(), want)
		}
	}
}

func TestBadURLIsRefusedWithoutItsSecret(t *testing.T) {
	for _, url := range []string{
		"", "a:1", "http://u:hunter2@a", "q://u:hunter2%zz@a", "q://u:1/hunter2@a", "q://u:1#hunter2@a", "q://u:1?x=hunter2@a", "q://u:hunter2",
		"q://a?password=hunter2", "q://a,", "q://", "q://a,qs://b", "q://u:hunter2@a,q://u:other@b", "q://a/v,q://b/w",
	} {
		if _, err := syntax.Parse(url, transport.Access{}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", url, err)
		}
	}
}

func TestWatermarkNeverPassesAnOpenMessage(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var (
		w     broker.Watermark[int]
		marks []func()
		open  []int
	)
	for range 2000 {
		if len(open) == 0 || random.IntN(2) == 0 {
			open, marks = append(open, len(marks)), append(marks, w.Add(len(marks), len(marks)+1))
		} else {
			i := random.IntN(len(open))
			marks[open[i]]()
			open = slices.Delete(open, i, i+1)
		}
		if want := slices.Min(append(slices.Clone(open), len(marks))); w.Place() != want {
			t.Fatalf("the place is %d, want %d", w.Place(), want)
		}
	}
}
