package admin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/transport"
)

// A Destination is a route as a relay would run it.
type Destination struct {
	Route string
	// Topics is the route's filter in its stored form.
	Topics string
	// Sink is nil if there is none to check, as for one that is a function in another program.
	Sink transport.Sink
	// Stored says that the sink was made from the stored destination, which lacks the login and all settings.
	// So what it finds may not be true of the relay's sink.
	Stored bool
}

const (
	// maxUnrouted bounds the count of dead events, maxNamed the topics in a sentence, and maxChecked those of a destination.
	maxUnrouted = 10_000
	maxNamed    = 10
	maxChecked  = 100

	giveConfig = "give the relay's --config, or its --to and --route"
	reachIt    = "see that the destination runs and can be reached from here, and that the route's address, login and TLS settings are right"
)

func (e *examination) unmatched(ctx context.Context) error {
	var filters, unmatched []string
	for _, r := range e.routes {
		if r.Kind == store.LogRoute {
			filters = append(filters, r.Topics)
		}
	}
	stored := len(filters)
	for _, d := range e.Destinations {
		filters = append(filters, d.Topics)
	}
	topics, err := e.s.SampleTopics(ctx, filters)
	if err != nil {
		return err
	}
	e.topics = map[string][]string{}
	for _, topic := range topics {
		for i, taken := range topic.Taken {
			if taken {
				e.topics[filters[i]] = append(e.topics[filters[i]], topic.Name)
			}
		}
		if stored > 0 && !slices.Contains(topic.Taken[:stored], true) {
			unmatched = append(unmatched, fmt.Sprintf("%q", topic.Name))
		}
	}
	if more := len(unmatched) - maxNamed; more > 0 {
		unmatched = append(unmatched[:maxNamed], fmt.Sprintf("and %d more", more))
	}
	if len(unmatched) > 0 {
		e.add(transport.Warning, "", fmt.Sprintf("no route takes %s (in a sample of the %d oldest and newest events); retention will keep such events as dead",
			strings.Join(unmatched, ", "), store.SampleRows),
			`add a route with these --topics and --from beginning; to drop their events, give it "--to discard:"`)
	}
	dead, err := e.s.CountUnrouted(ctx, maxUnrouted)
	if dead > 0 {
		count := Count(dead, "event is", "events are")
		if dead == maxUnrouted {
			count = "at least " + count
		}
		e.add(transport.Warning, "", count+" dead because no route took the topic",
			`see "handoff dead list"; add a route with --from beginning and use "handoff dead retry", or give them up with "handoff dead skip"`)
	}
	return err
}

func (e *examination) conflicts(context.Context) error {
	for _, d := range e.Destinations {
		if stored, exists := store.Find(e.routes, d.Route); exists && d.Sink != nil && !d.Stored {
			if err := stored.Conflict(store.Definition{Name: d.Route, Kind: store.LogRoute, Topics: d.Topics, Destination: d.Sink.Destination()}); err != nil {
				e.addRefusal(d.Route, err)
			}
		}
	}
	return nil
}

func (e *examination) destinations(ctx context.Context) error {
	var checks sync.WaitGroup
	found := make([][]transport.Finding, len(e.Destinations))
	for i, d := range e.Destinations {
		checks.Go(func() { found[i] = d.check(ctx, e.topics[d.Topics]) })
	}
	checks.Wait()
	for i, d := range e.Destinations {
		for _, f := range found[i] {
			e.add(f.Severity, d.Route, f.Problem, f.Remedy)
		}
	}
	return nil
}

// check examines the destination for the topics that were seen in the log, and those that the filter spells out.
func (d Destination) check(ctx context.Context, seen []string) []transport.Finding {
	checker, can := d.Sink.(transport.Checker)
	switch {
	case d.Sink == nil:
		return unchecked("the destination is part of the program that runs the route", "check it there")
	case d.Sink.Destination() == transport.Discard.Destination():
		return nil
	case !can:
		return unchecked("the sink for "+d.Sink.Destination()+" has no check", "give it the method of transport.Checker")
	case d.Stored:
		return checkStored(ctx, checker)
	}
	topics := slices.DeleteFunc(strings.Split(d.Topics, ","), func(pattern string) bool { return strings.Contains(pattern, "*") })
	topics = slices.Compact(slices.Sorted(slices.Values(append(topics, seen...))))
	found, err := checker.Check(ctx, topics[:min(len(topics), maxChecked)])
	if err != nil {
		return append(found, transport.Finding{Severity: transport.Error, Problem: err.Error(), Remedy: reachIt})
	}
	if len(topics) > maxChecked {
		found = append(found, unchecked(fmt.Sprintf("only %d of %d topics were checked", maxChecked, len(topics)), "check the others at the destination")...)
	}
	return found
}

// checkStored checks no topic, since their mapping is not stored, and takes a refusal for the lack of the login.
func checkStored(ctx context.Context, checker transport.Checker) []transport.Finding {
	found, err := checker.Check(ctx, nil)
	if network, ok := errors.AsType[*net.OpError](err); ok && network.Op == "dial" {
		return []transport.Finding{{Severity: transport.Warning, Problem: "at the stored address: " + err.Error(), Remedy: reachIt}}
	}
	if err != nil {
		return unchecked("the stored address has no login or TLS settings, and does not work without: "+err.Error(), giveConfig)
	}
	return append(found, unchecked("the stored address answers, but the route's own login, settings and topics were not checked", giveConfig)...)
}

func unchecked(problem, remedy string) []transport.Finding {
	return []transport.Finding{{Severity: transport.Unchecked, Problem: problem, Remedy: remedy}}
}
