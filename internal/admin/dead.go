package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/store"
)

// A Dead is an event that waits for a person on one route.
type Dead struct {
	Route    string    `json:"route"`
	ID       string    `json:"id"`
	Topic    string    `json:"topic"`
	Key      string    `json:"key"`
	Type     string    `json:"type"`
	Seq      int64     `json:"seq"`
	Time     time.Time `json:"time"`
	Size     int64     `json:"size"`
	Attempts int64     `json:"attempts"`
	Error    string    `json:"error"`
	DiedAt   time.Time `json:"died_at"`
	// Behind counts the later events of its key that wait for it.
	Behind int64 `json:"behind"`

	// Only [ShowDead] sets the rest. A payload is in Payload if it is text, and otherwise in PayloadBytes.
	ContentType  string            `json:"content_type,omitempty"`
	Headers      map[string]string `json:"headers,omitempty"`
	Payload      string            `json:"payload,omitempty"`
	PayloadBytes []byte            `json:"payload_base64,omitempty"`
}

// ListDead returns up to limit dead events, by route and then the earliest first.
// A selection without a route covers all routes.
func ListDead(ctx context.Context, s *store.Store, selection store.Selection, limit int) ([]Dead, error) {
	return listDead(ctx, s, selection, limit, 0)
}

// maxShown bounds the payload that [ShowDead] reads.
const maxShown = 64 << 20

// ShowDead is [ListDead] with headers and payloads. It is an error if nothing is selected.
func ShowDead(ctx context.Context, s *store.Store, selection store.Selection) ([]Dead, error) {
	dead, err := listDead(ctx, s, selection, 20, maxShown)
	if err == nil && len(dead) == 0 {
		err = errNoDead
	}
	return dead, err
}

var errNoDead = errors.New(`no such event is dead; "handoff dead list" shows those that are`)

func listDead(ctx context.Context, s *store.Store, selection store.Selection, limit, maxPayload int) ([]Dead, error) {
	selections, err := byRoute(ctx, s, selection)
	if err != nil {
		return nil, err
	}
	dead := []Dead{}
	for _, selection := range selections {
		failures, err := s.Failures(ctx, selection, lanes.Dead, limit-len(dead), maxPayload)
		if err != nil {
			return nil, err
		}
		for _, f := range failures {
			d := Dead{
				Route: f.Route, ID: f.ID, Topic: f.Topic, Key: f.Key, Type: f.Type, Seq: f.Seq, Time: f.Time,
				Size: f.Size, Attempts: f.Attempts, Error: f.Error, DiedAt: f.At, Behind: f.Behind,
			}
			if maxPayload > 0 {
				if d.ContentType, d.Headers = f.ContentType, f.Headers; utf8.Valid(f.Payload) {
					d.Payload = string(f.Payload)
				} else {
					d.PayloadBytes = f.Payload
				}
			}
			dead = append(dead, d)
		}
	}
	return dead, nil
}

// byRoute returns the selection once for each route that it covers.
func byRoute(ctx context.Context, s *store.Store, selection store.Selection) ([]store.Selection, error) {
	routes, err := s.Routes(ctx)
	if err != nil {
		return nil, err
	}
	var selections []store.Selection
	for _, route := range append(routes, store.Route{Definition: store.Definition{Name: store.Unrouted}}) {
		if one := selection; one.Route == "" || one.Route == route.Name {
			one.Route = route.Name
			selections = append(selections, one)
		}
	}
	if len(selections) == 0 {
		return nil, store.NoRoute(selection.Route)
	}
	return selections, nil
}

// RetryDead gives the selected dead events a full set of attempts, and returns how many there were.
func RetryDead(ctx context.Context, s *store.Store, selection store.Selection) (int64, error) {
	selections, err := withDead(ctx, s, selection)
	if err != nil {
		return 0, err
	}
	var total int64
	for _, selection := range selections {
		n, err := s.RetryDead(ctx, selection)
		if total += int64(n); err != nil {
			return total, err
		}
	}
	return total, nil
}

// SkipDead gives up the selected dead events, and returns how many there were.
// Since that loses them, it refuses to guess between routes.
func SkipDead(ctx context.Context, s *store.Store, selection store.Selection) (int64, error) {
	selections, err := withDead(ctx, s, selection)
	if err != nil || len(selections) == 0 {
		return 0, err
	}
	if len(selections) > 1 {
		names := make([]string, len(selections))
		for i, selection := range selections {
			names[i] = selection.Route
		}
		return 0, fmt.Errorf("such events are dead on the routes %s; choose one with --route", strings.Join(names, ", "))
	}
	n, err := s.SkipDead(ctx, selections[0])
	return int64(n), err
}

// withDead is byRoute for the routes on which something is selected. Each id must name a dead event.
func withDead(ctx context.Context, s *store.Store, selection store.Selection) ([]store.Selection, error) {
	selections, err := byRoute(ctx, s, selection)
	if err != nil {
		return nil, err
	}
	var (
		some  []store.Selection
		found = map[string]bool{}
	)
	for _, one := range selections {
		// Room for events that share an id.
		failures, err := s.Failures(ctx, one, lanes.Dead, 1+100*len(one.IDs), 0)
		if err != nil {
			return nil, err
		}
		for _, f := range failures {
			found[f.ID] = true
		}
		if len(failures) > 0 {
			some = append(some, one)
		}
	}
	for _, id := range selection.IDs {
		if !found[id] {
			return nil, fmt.Errorf("%q: %w", id, errNoDead)
		}
	}
	return some, nil
}
