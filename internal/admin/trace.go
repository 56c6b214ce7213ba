package admin

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/handoff/handoff/internal/store"
)

// The kinds of step.
const (
	RequestStep  = "request"
	EventStep    = "event"
	RouteStep    = "route"
	ConsumerStep = "consumer"
)

// A Step is one line of a trace. It follows from the last step before it that is less deep.
type Step struct {
	Kind  string `json:"kind"`
	Depth int    `json:"depth"`
	// At is zero where no time is stored. With About, the step happened up to a few seconds sooner.
	At    time.Time `json:"at,omitzero"`
	About bool      `json:"about,omitempty"`
	// Name is the id of the request or event, or the name of the route or consumer.
	Name string `json:"name"`
	// State is that of a [Fate], or "failed" for an error that is over.
	State string `json:"state,omitempty"`
	Text  string `json:"text"`
}

// A Timeline is requests and events with all that followed from them.
type Timeline struct {
	Steps []Step `json:"steps"`
	// Cut says that events were left out to keep within the limits.
	Cut bool `json:"cut"`
}

// The limits of a trace.
const (
	mostFound  = 20
	mostTraced = 200
	mostHops   = 20
)

// Trace follows what [Search] finds back to its first cause, and from there to everything that it led to.
func Trace(ctx context.Context, s *store.Store, term string) (Timeline, error) {
	finds, err := find(ctx, s, term, mostFound)
	if err != nil {
		return Timeline{}, err
	}
	if len(finds.Events)+len(finds.Requests) == 0 {
		return Timeline{}, fmt.Errorf("%.300q: %w", term, ErrNotFound)
	}
	slices.Reverse(finds.Events)
	t := &tracer{s: s, events: finds.Events, requests: finds.Requests, Timeline: Timeline{Cut: finds.More}}
	for _, stage := range []func(context.Context) error{t.climb, t.descend} {
		if err := stage(ctx); err != nil {
			return Timeline{}, err
		}
	}
	if err := addFates(ctx, s, t.events); err != nil {
		return Timeline{}, err
	}
	t.write()
	return t.Timeline, nil
}

type tracer struct {
	Timeline
	s        *store.Store
	requests []Request
	events   []Event
	written  map[*Event]bool
}

// add takes the events of the log that the query finds, and returns those that are new.
func (t *tracer) add(ctx context.Context, query store.Query) ([]Event, error) {
	query.Limit = mostTraced + 1
	entries, err := t.s.SearchLog(ctx, query)
	had := len(t.events)
	for _, entry := range slices.Backward(entries) {
		switch {
		case slices.ContainsFunc(t.events, func(e Event) bool { return e.ID == entry.ID && e.Seq == entry.Seq }):
		case len(t.events) == mostTraced:
			t.Cut = true
		default:
			t.events = append(t.events, eventOf(entry, true))
		}
	}
	return t.events[had:], err
}

// climb adds the causes of the events, and theirs.
func (t *tracer) climb(ctx context.Context) error {
	for hop, events := 0, t.events; len(events) > 0 && hop < mostHops; hop++ {
		var causes []string
		for _, e := range events {
			if e.Cause != "" && !t.knows(e.Cause) {
				causes = append(causes, e.Cause)
			}
		}
		requests, err := t.s.RequestsBehind(ctx, causes)
		if err != nil {
			return err
		}
		t.requests = append(t.requests, requests...)
		if events, err = t.add(ctx, store.Query{IDs: slices.DeleteFunc(causes, t.knows)}); err != nil {
			return err
		}
		t.Cut = t.Cut || hop == mostHops-1 && len(events) > 0
	}
	return nil
}

func (t *tracer) knows(id string) bool {
	return slices.ContainsFunc(t.requests, func(r Request) bool { return r.ID == id }) ||
		slices.ContainsFunc(t.events, func(e Event) bool { return e.ID == id })
}

// descend adds what the requests and events caused, and what that did.
func (t *tracer) descend(ctx context.Context) (err error) {
	var query store.Query
	for _, r := range t.requests {
		query.Causes = append(query.Causes, r.ID)
	}
	for hop, events := 0, t.events; len(events)+len(query.Causes) > 0; hop++ {
		if hop == mostHops || len(t.events) == mostTraced {
			t.Cut = true
			break
		}
		for _, e := range events {
			query.Causes = append(query.Causes, e.ID)
		}
		if hop > 0 { // An event is numbered after the one that caused it.
			query.After = slices.MinFunc(events, func(a, b Event) int { return cmp.Compare(a.Seq, b.Seq) }).Seq
		}
		if events, err = t.add(ctx, query); err != nil {
			return err
		}
		query = store.Query{}
	}
	return nil
}

// write turns the requests and events into steps, each first cause in the order of time.
func (t *tracer) write() {
	t.written = map[*Event]bool{}
	slices.SortFunc(t.requests, func(a, b Request) int { return a.At.Compare(b.At) })
	slices.SortStableFunc(t.events, func(a, b Event) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Seq, b.Seq)) })
	requests := t.requests
	for i := range t.events {
		if e := &t.events[i]; !t.knows(e.Cause) {
			for ; len(requests) > 0 && requests[0].At.Before(e.Time); requests = requests[1:] {
				t.writeRequest(requests[0])
			}
			t.writeEvent(e, 0)
		}
	}
	for _, r := range requests {
		t.writeRequest(r)
	}
	for i := range t.events { // An application can set causes that go in a circle.
		t.writeEvent(&t.events[i], 0)
	}
}

func (t *tracer) writeRequest(r Request) {
	step := Step{Kind: RequestStep, At: r.At, Name: r.ID, Text: strings.TrimSpace(fmt.Sprintf("answered %d %s", r.Status, http.StatusText(r.Status)))}
	for _, e := range t.events {
		if e.Cause == r.ID { // The claim is written last, and a timeline should not begin after its second line.
			step.At = store.Earliest(step.At, e.Time)
		}
	}
	t.Steps = append(t.Steps, step)
	t.writeCaused(r.ID, 1)
}

func (t *tracer) writeCaused(cause string, depth int) {
	for i := range t.events {
		if t.events[i].Cause == cause {
			t.writeEvent(&t.events[i], depth)
		}
	}
}

func (t *tracer) writeEvent(e *Event, depth int) {
	if t.written[e] {
		return
	}
	t.written[e] = true
	text := cmp.Or(e.Type, "enqueued") + " on " + e.Topic
	if e.Topic == "" {
		text = "not in this database's log"
	}
	if e.Key != "" {
		text += ", key " + e.Key
	}
	if e.Erased {
		text += "; erased"
	}
	if len(e.Fates) == 0 {
		text += "; no route takes its topic"
	}
	t.Steps = append(t.Steps, Step{Kind: EventStep, Depth: depth, At: e.Time, Name: e.ID, Text: text})
	for _, f := range e.Fates {
		step := Step{Kind: RouteStep, Depth: depth + 1, Name: f.Route, State: "failed"}
		if f.Consumer {
			step.Kind = ConsumerStep
		}
		for _, earlier := range f.Earlier {
			step.At, step.Text = earlier.At, fmt.Sprintf("had failed %s: %s", Count(earlier.Attempts, "time", "times"), earlier.Error)
			t.Steps = append(t.Steps, step)
		}
		step.At, step.About, step.State, step.Text = f.At, f.About, f.State, f.Words()
		t.Steps = append(t.Steps, step)
	}
	t.writeCaused(e.ID, depth+1)
}
