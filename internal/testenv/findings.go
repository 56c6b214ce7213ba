package testenv

import (
	"strings"
	"testing"

	"github.com/handoff/handoff/transport"
)

// WantFindings checks a sink for a topic. Each of want is "SEVERITY: part of the problem", for one finding in its order.
func WantFindings(t testing.TB, sink transport.Checker, topic string, want ...string) {
	t.Helper()
	found, err := sink.Check(t.Context(), []string{topic})
	if err != nil || len(found) != len(want) {
		t.Fatalf("the check found %+v, %v; want %q", found, err, want)
	}
	for i, f := range found {
		if phrase, ok := strings.CutPrefix(want[i], string(f.Severity)+": "); !ok || !strings.Contains(f.Problem, phrase) || f.Remedy == "" {
			t.Errorf("the check found %+v, want %q with a remedy", f, want[i])
		}
	}
}
