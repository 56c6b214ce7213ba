package broker

import (
	"context"
	"errors"
	"time"

	"github.com/handoff/handoff/internal/template"
	"github.com/handoff/handoff/transport"
)

// ErrHeld is the outcome of an event that was not sent because an earlier one of its key failed.
var ErrHeld = errors.New("not sent, since an earlier event of its key failed")

// Failed is the keys of a batch of which nothing more may be sent. The zero value has none.
type Failed struct{ keys map[[2]string]bool }

// Add holds back the events that follow e in its key.
func (f *Failed) Add(e *transport.Event) {
	if f.keys == nil {
		f.keys = map[[2]string]bool{}
	}
	f.keys[[2]string{e.Topic, e.Key}] = e.Key != ""
}

// Holds reports whether e must not be sent.
func (f *Failed) Holds(e *transport.Event) bool {
	return f.keys != nil && f.keys[[2]string{e.Topic, e.Key}]
}

// A Group is the events of a batch that have one target, as indexes in their order.
type Group struct {
	Target string
	Events []int
}

// Report gives each event of the group the same outcome.
func (g Group) Report(batch transport.Batch, err error) {
	for _, i := range g.Events {
		batch.Report(i, err)
	}
}

// byTarget sorts a batch by target. It reports the events that cannot be sent, and the later ones of their keys.
func byTarget(batch transport.Batch, mapping *template.Mapping) (groups []Group) {
	var failed Failed
	places := map[string]int{}
	for i, e := range batch.Events {
		target, err := mapping.Target(e)
		if failed.Holds(e) {
			err = ErrHeld
		}
		if err != nil {
			failed.Add(e)
			batch.Report(i, err)
			continue
		}
		place, ok := places[target]
		if !ok {
			place, places[target] = len(groups), len(groups)
			groups = append(groups, Group{Target: target})
		}
		groups[place].Events = append(groups[place].Events, i)
	}
	return groups
}

// ReportAll gives each event of the groups the same outcome.
func ReportAll(batch transport.Batch, groups []Group, err error) {
	for _, g := range groups {
		g.Report(batch, err)
	}
}

// Send reports what of a batch cannot be sent, and passes the rest to send with the client. The timeout starts
// once there is one. If send outlasts its context, the link is lost.
func (k *Keeper[C]) Send(ctx context.Context, batch transport.Batch, mapping *template.Mapping, timeout time.Duration,
	send func(ctx context.Context, client C, link *Link, groups []Group),
) {
	groups := byTarget(batch, mapping)
	if len(groups) == 0 {
		return
	}
	client, link, err := k.Get(ctx)
	if err != nil {
		ReportAll(batch, groups, err)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer link.Guard(ctx)()
	send(ctx, client, link, groups)
}

// AtomicLimits are those of a sink that stores a run of events for one target whole or not at all.
// That proves nothing for a key whose events can have different targets.
func AtomicLimits(mapping *template.Mapping) transport.Limits {
	limits := transport.Limits{Sends: 4, Events: 1024, PerKey: 512}
	if mapping.SplitsKeys() {
		limits.PerKey = 1
	}
	return limits
}
