package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/transport"
)

// Storage answers why the disk is growing.
type Storage struct {
	store.Sizes
	// OldestSeconds is the age of the first event in the log, or 0.
	OldestSeconds float64 `json:"oldest_seconds"`
	// Holds has the oldest first.
	Holds []Hold `json:"holds"`
}

// A Hold is something that keeps rows from being deleted, or their space from being reused.
type Hold struct {
	// Kind is route, transaction, no-route, no-relay, slot or claims.
	Kind  string `json:"kind"`
	Route string `json:"route,omitempty"`
	// AgeSeconds is the age of what is held, or 0 if that is not known.
	AgeSeconds float64 `json:"age_seconds"`
	Problem    string  `json:"problem"`
	Remedy     string  `json:"remedy"`

	// severity is that of its finding, and empty if it makes none.
	severity transport.Severity
}

// claimGrace is how long an expired claim may stay. Without a relay, only requests delete them.
const claimGrace = time.Hour

func (e *examination) retention(ctx context.Context) error {
	storage, err := e.readStorage(ctx)
	if err != nil {
		return err
	}
	e.storage = &storage
	for _, h := range storage.Holds {
		if h.severity != "" {
			e.add(h.severity, h.Route, h.Problem, h.Remedy)
		}
	}
	return nil
}

func (e *examination) readStorage(ctx context.Context) (storage Storage, err error) {
	if e.routes, err = e.s.Routes(ctx); err != nil {
		return storage, err
	}
	if storage.Sizes, err = e.s.Sizes(ctx); err != nil {
		return storage, err
	}
	ages, err := e.s.Ages(ctx, e.routes)
	if err != nil {
		return storage, err
	}
	slots, err := e.s.IdleSlots(ctx)
	if err != nil {
		return storage, err
	}
	holds := e.routeHolds(ages)
	for _, t := range e.open {
		if t.holdsUp(e.Patience) {
			holds = append(holds, Hold{Kind: "transaction", AgeSeconds: t.AgeSeconds, Problem: t.Summary, Remedy: t.remedy()})
		}
	}
	for _, slot := range slots {
		holds = append(holds, Hold{
			Kind: "slot", severity: transport.Warning,
			Problem: fmt.Sprintf("nothing reads the replication slot %s, which keeps %s of write-ahead log", slot.Name, Bytes(slot.Bytes)),
			Remedy:  "start its reader, or if that is gone for good: " + slot.Drop,
		})
	}
	if ages.ExpiredClaim > claimGrace {
		holds = append(holds, Hold{
			Kind: "claims", severity: transport.Warning, AgeSeconds: ages.ExpiredClaim.Seconds(),
			Problem: "claims that expired " + Age(ages.ExpiredClaim) + " ago have not been deleted",
			Remedy:  "run a relay or an inbox on this database; if one runs, its log says why it cannot delete them",
		})
	}
	slices.SortStableFunc(holds, func(a, b Hold) int { return cmp.Compare(b.AgeSeconds, a.AgeSeconds) })
	storage.OldestSeconds, storage.Holds = ages.Event.Seconds(), holds
	return storage, nil
}

// Bytes writes a size for a person.
func Bytes(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

func (e *examination) routeHolds(ages store.Ages) []Hold {
	var (
		holds           = []Hold{}
		routed, running bool
	)
	for _, r := range e.routes {
		age, readsLog := ages.Needed[r.Name]
		if !readsLog {
			continue
		}
		routed, running = routed || r.Kind == store.LogRoute, running || r.Owner != ""
		if h := e.routeHold(r, age); h.Problem != "" {
			holds = append(holds, h)
		}
	}
	h := Hold{AgeSeconds: ages.Event.Seconds(), Remedy: `run "handoff relay"`}
	switch {
	case !routed:
		h.Kind, h.Problem = "no-route", "there is no route, so no event is delivered or deleted"
		h.severity = warnIf(ages.Event >= e.Patience)
	case !running:
		h.Kind, h.Problem = "no-relay", "no relay runs any route, and only relays delete old events"
	default:
		return holds
	}
	return append(holds, h)
}

func warnIf(serious bool) transport.Severity {
	if serious {
		return transport.Warning
	}
	return transport.Note
}

// routeHold has no Problem if the route keeps up.
func (e *examination) routeHold(r store.Route, age time.Duration) Hold {
	h := Hold{Kind: "route", Route: r.Name, AgeSeconds: age.Seconds()}
	keeps := "retention keeps every event of the last " + Age(age) + " for it"
	if age == 0 {
		keeps = "retention will keep every new event for it"
	}
	drop := fmt.Sprintf(`, or if it is no longer wanted, drop it and its undelivered events with "handoff route delete %s --force"`, r.Name)
	start := "start a relay that has it"
	if r.Kind == store.ReplayRoute {
		start, drop = "start a relay that has the route which it replays", fmt.Sprintf(`, or cancel the replay with "handoff route delete %s"`, r.Name)
	}
	switch {
	case r.Paused:
		h.severity = warnIf(age >= e.Retention)
		h.Problem, h.Remedy = "the route is paused, and "+keeps, fmt.Sprintf(`run "handoff route resume %s"`, r.Name)+drop
	case r.Owner == "":
		h.severity = warnIf(age >= e.Patience)
		h.Problem, h.Remedy = "no relay runs the route, and "+keeps, start+drop
	case r.Kind == store.ReplayRoute:
		h.severity = warnIf(age >= e.Retention)
		h.Problem, h.Remedy = "the replay has not ended, and "+keeps, `let it finish, deciding on its dead events if it has any`+drop
	case age >= min(e.Patience, e.Retention):
		if age >= e.Retention {
			h.severity = transport.Warning
		}
		h.Problem, h.Remedy = "the route is behind or waits for an open transaction, and "+keeps, `see "handoff status" for why`
	}
	return h
}
