package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/handoff/handoff/internal/store"
)

// ErrNotFound is wrapped by the error for a term that nothing has.
var ErrNotFound = errors.New("nothing has this id, key or idempotency key; retention may have deleted it, or its transaction has not committed")

// A Request is an HTTP request that an idempotent handler has answered.
type Request = store.Request

// A Finds is the result of a search.
type Finds struct {
	// Requests had the term as their idempotency key or id.
	Requests []Request `json:"requests"`
	// Events have it as their id, key or cause, or come from those requests. The newest are first.
	Events []Event `json:"events"`
	// More says that there are older events.
	More bool `json:"more"`
}

// mostRequests bounds the callers that are found to have used one idempotency key.
const mostRequests = 20

// Search looks for a whole event id, key or idempotency key, as typed and without the spaces and quotes around it.
func Search(ctx context.Context, s *store.Store, term string, limit int) (Finds, error) {
	finds, err := find(ctx, s, term, limit)
	if err != nil {
		return finds, err
	}
	return finds, addFates(ctx, s, finds.Events)
}

func find(ctx context.Context, s *store.Store, term string, limit int) (Finds, error) {
	finds := Finds{Requests: []Request{}, Events: []Event{}}
	terms := slices.Compact([]string{term, strings.TrimSpace(term), strings.Trim(strings.TrimSpace(term), `"`)})
	requests, err := s.RequestsBehind(ctx, terms)
	if err != nil {
		return finds, err
	}
	for _, key := range terms {
		some, err := s.RequestsWithKey(ctx, key, mostRequests)
		if err != nil {
			return finds, err
		}
		requests = append(requests, some...)
	}
	query := store.Query{IDs: terms, Keys: terms, Causes: slices.Clone(terms), Limit: limit + 1}
	for _, request := range requests {
		finds.Requests, query.Causes = append(finds.Requests, request), append(query.Causes, request.ID)
	}
	events, err := findEvents(ctx, s, query)
	if err == nil && !slices.ContainsFunc(events, func(e Event) bool { return slices.Contains(terms, e.ID) }) {
		events, err = addApplied(ctx, s, events, terms)
	}
	finds.Events, finds.More = append(finds.Events, events[:min(len(events), limit)]...), len(events) > limit
	return finds, err
}

// findEvents returns what the query finds in the log or parked, the newest first.
func findEvents(ctx context.Context, s *store.Store, query store.Query) (events []Event, err error) {
	add := func(entry store.Entry, inLog bool) {
		e := eventOf(entry, inLog)
		if query.Payload > 0 {
			e.Content = contentOf(&entry.Event, entry.Size)
		}
		events = append(events, e)
	}
	entries, err := s.SearchLog(ctx, query)
	for _, entry := range entries {
		add(entry, true)
	}
	if err != nil || len(events) == query.Limit {
		return events, err
	}
	copies, err := s.SearchParked(ctx, query)
	for _, c := range copies {
		if !slices.ContainsFunc(events, func(e Event) bool { return e.ID == c.ID }) {
			add(c.Entry, false)
		}
	}
	slices.SortStableFunc(events, func(a, b Event) int { return b.Time.Compare(a.Time) })
	return events, err
}

// addApplied adds the event that has left nothing but a consumer's claim, as one from another database does.
func addApplied(ctx context.Context, s *store.Store, events []Event, ids []string) ([]Event, error) {
	routes, err := s.Routes(ctx)
	if err != nil {
		return nil, err
	}
	applied, err := s.Applied(ctx, consumersOf(routes), ids)
	for _, id := range ids {
		e := Event{ID: id, Fates: []Fate{}}
		for pair, at := range applied {
			if pair[1] == id {
				e.Time = store.Earliest(e.Time, at)
			}
		}
		if !e.Time.IsZero() {
			events = append(events, e)
		}
	}
	return events, err
}

func consumersOf(routes []store.Route) (names []string) {
	for _, route := range routes {
		if route.Kind == store.InboxRoute {
			names = append(names, route.Name)
		}
	}
	return names
}

// shownPayload bounds the payload of [ShowEvent].
const shownPayload = 64 << 10

// ShowEvent returns the event of that id with its content. There are several if the application has used the id again.
func ShowEvent(ctx context.Context, s *store.Store, id string) ([]Event, error) {
	events, err := findEvents(ctx, s, store.Query{IDs: []string{id}, Limit: 10, Payload: shownPayload})
	if err == nil && len(events) == 0 {
		events, err = addApplied(ctx, s, nil, []string{id})
	}
	if err != nil {
		return nil, err
	}
	if len(events) == 0 {
		return nil, fmt.Errorf("%.300q: %w", id, ErrNotFound)
	}
	return events, addFates(ctx, s, events)
}
