package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/store"
)

// A Dead is an event that waits for a person on one route. Among held keys it may also wait for its next attempt.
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
	DiedAt   time.Time `json:"died_at,omitzero"`
	RetryAt  time.Time `json:"retry_at,omitzero"`
	// Behind counts the later events of its key that wait for it.
	Behind int64 `json:"behind"`

	// Only [ShowDead] sets this.
	Content
}

func deadOf(f store.Failure) Dead {
	d := Dead{
		Route: f.Route, ID: f.ID, Topic: f.Topic, Key: f.Key, Type: f.Type, Seq: f.Seq, Time: f.Time,
		Size: f.Size, Attempts: f.Attempts, Error: f.Error, DiedAt: f.At, Behind: f.Behind,
	}
	if f.State != lanes.Dead {
		d.DiedAt, d.RetryAt = time.Time{}, f.At
	}
	return d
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
			d := deadOf(f)
			if maxPayload > 0 {
				d.Content = contentOf(&f.Event, f.Size)
			}
			dead = append(dead, d)
		}
	}
	return dead, nil
}

// An ErrorGroup is the dead events of a route that share an error.
type ErrorGroup = store.ErrorGroup

// GroupDead returns the largest groups among the selected dead events, the largest first.
func GroupDead(ctx context.Context, s *store.Store, selection store.Selection, limit int) ([]ErrorGroup, error) {
	selections, err := byRoute(ctx, s, selection)
	if err != nil {
		return nil, err
	}
	groups := []ErrorGroup{}
	for _, one := range selections {
		some, err := s.ErrorGroups(ctx, one, limit)
		if err != nil {
			return nil, err
		}
		groups = append(groups, some...)
	}
	slices.SortStableFunc(groups, func(a, b ErrorGroup) int { return cmp.Compare(b.Events, a.Events) })
	return groups[:min(len(groups), limit)], nil
}

// HeldKeys returns the failing or dead event that holds each key of a route, or of all routes if that is empty.
// Those with the most events behind them come first.
func HeldKeys(ctx context.Context, s *store.Store, route string, limit int) ([]Dead, error) {
	selections, err := byRoute(ctx, s, store.Selection{Route: route})
	if err != nil {
		return nil, err
	}
	held := []Dead{}
	for _, one := range selections {
		failures, err := s.HeldKeys(ctx, one.Route, limit)
		if err != nil {
			return nil, err
		}
		for _, f := range failures {
			held = append(held, deadOf(f))
		}
	}
	slices.SortStableFunc(held, func(a, b Dead) int { return cmp.Compare(b.Behind, a.Behind) })
	return held[:min(len(held), limit)], nil
}

// A Preview is what retrying or skipping would touch.
type Preview struct {
	store.Reach
	Routes []string `json:"routes"`
	// At is for [store.Selection.DiedBy], which keeps the decision to the events that were counted here.
	At time.Time `json:"at"`
}

// PreviewDecision only reads.
func PreviewDecision(ctx context.Context, s *store.Store, selection store.Selection) (Preview, error) {
	now, err := s.Now(ctx)
	if err != nil {
		return Preview{}, err
	}
	p := Preview{Routes: []string{}, At: now}
	selection.DiedBy = now
	selections, err := withDead(ctx, s, selection)
	for _, one := range selections {
		reach, err := s.ReachOf(ctx, one)
		if err != nil {
			return p, err
		}
		p.Events, p.Keys, p.Behind = p.Events+reach.Events, p.Keys+reach.Keys, p.Behind+reach.Behind
		p.Routes = append(p.Routes, one.Route)
	}
	return p, err
}

// OfSkip words what a skip would do.
func (p Preview) OfSkip() string {
	return p.words("A skip gives up %s on %s for good. That releases %s, and lets %s go.")
}

// OfRetry words what a retry would do.
func (p Preview) OfRetry() string {
	text := p.words("A retry sends %s on %s again. If that works it releases %s, and lets %s go. " +
		"The destination sees a duplicate only where an earlier attempt reached it without an answer.")
	if slices.Contains(p.Routes, store.Unrouted) {
		text += " An unrouted event stays dead unless a route takes its topic by now."
	}
	return text
}

func (p Preview) words(format string) string {
	if p.Events == 0 {
		return "No such event is dead."
	}
	return fmt.Sprintf(format, Count(p.Events, "dead event", "dead events"), strings.Join(p.Routes, ", "),
		Count(p.Keys, "key", "keys"), Count(p.Behind, "waiting event", "waiting events"))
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
	if total == 0 && len(selections) == 1 && selections[0].Route == store.Unrouted {
		return 0, errors.New("no route takes the topics of these events yet; add one that starts from the beginning, and retry then")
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
