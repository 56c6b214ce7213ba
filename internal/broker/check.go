package broker

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/handoff/handoff/internal/template"
	"github.com/handoff/handoff/transport"
)

// Findings collects the results of a check.
type Findings []transport.Finding

// Add adds a finding, unless it is there already.
func (f *Findings) Add(severity transport.Severity, problem, remedy string) {
	if finding := (transport.Finding{Severity: severity, Problem: problem, Remedy: remedy}); !slices.Contains(*f, finding) {
		*f = append(*f, finding)
	}
}

// AddOutcome adds an error that a send would have, which ends in "; " and its remedy.
func (f *Findings) AddOutcome(severity transport.Severity, err error) {
	problem, remedy := err.Error(), "check the destination"
	if i := strings.LastIndex(problem, "; "); i >= 0 {
		problem, remedy = problem[:i], problem[i+2:]
	}
	f.Add(severity, problem, remedy)
}

// Check is [transport.Checker] for a broker: it connects, and passes the client and the topics' targets to check.
func (k *Keeper[C]) Check(ctx context.Context, mapping *template.Mapping, topics []string,
	check func(client C, link *Link, targets []string, found *Findings) error,
) ([]transport.Finding, error) {
	client, link, err := k.Get(ctx)
	if err != nil {
		return nil, err
	}
	defer link.Guard(ctx)()
	var (
		found   Findings
		targets []string
	)
	for _, topic := range topics {
		target, err := mapping.Target(&transport.Event{Topic: topic, Key: "a"})
		other, _ := mapping.Target(&transport.Event{Topic: topic, Key: "b"})
		switch {
		case mapping.SplitsKeys() || target != other:
			found.Add(transport.Unchecked, "targets that depend on more than the topic were not checked", fmt.Sprintf("check them at %s", k.servers))
		case err != nil:
			found.AddOutcome(transport.Error, err)
		case !slices.Contains(targets, target):
			targets = append(targets, target)
		}
	}
	if len(topics) == 0 {
		found.Add(transport.Unchecked, "no topic is known, so only the server was checked", "check again once the log has events for the route")
	}
	err = check(client, link, targets, &found)
	return found, err
}
