package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/cached"
	"github.com/handoff/handoff/internal/store"
)

// spans are what the charts can cover. The first is the default.
var spans = []string{"15m", "1h", "6h", "24h"}

const (
	chartPoints = 90
	shareFor    = time.Second
)

// shared has the answers that all viewers get, so that more viewers cost the database no more.
type shared struct {
	status    func() (admin.Status, error)
	overviews map[string]func() (overview, error) // by span
}

// forget drops what is shared, so that the next page shows a change.
func (c *console) forget() {
	s := &shared{overviews: map[string]func() (overview, error){}}
	s.status = cached.Func(shareFor, readTimeout, func(ctx context.Context) (admin.Status, error) { return admin.ReadStatus(ctx, c.store) })
	for _, span := range spans {
		s.overviews[span] = cached.Func(shareFor, readTimeout, func(ctx context.Context) (overview, error) {
			status, err := s.status()
			if err != nil {
				return overview{}, err
			}
			return c.readOverview(ctx, status, span)
		})
	}
	c.shared.Store(s)
}

type overview struct {
	admin.Status
	Span string `json:"span"`
	// History has the charts' points by route, and Replays the progress of each by its name.
	History map[string][]admin.Point        `json:"history"`
	Replays map[string]admin.ReplayProgress `json:"replays"`
}

func (c *console) readOverview(ctx context.Context, status admin.Status, span string) (o overview, err error) {
	o = overview{Status: status, Span: span, History: map[string][]admin.Point{}, Replays: map[string]admin.ReplayProgress{}}
	length, _ := time.ParseDuration(span) // It is one of spans.
	for _, r := range status.Routes {
		if r.Kind == string(store.ReplayRoute) {
			o.Replays[r.Name], err = admin.ReadReplay(ctx, c.store, r.Name)
		} else {
			o.History[r.Name], err = admin.History(ctx, c.store, r, status.At, length, chartPoints)
		}
		if err != nil {
			return o, err
		}
	}
	return o, nil
}

func spanOf(p params) (string, error) {
	span := cmp.Or(p.Get("span"), spans[0])
	if !slices.Contains(spans, span) {
		return "", fmt.Errorf("span: choose one of %v", spans)
	}
	return span, nil
}

func (c *console) status(context.Context, params) (any, error) { return c.shared.Load().status() }

func (c *console) overview(_ context.Context, p params) (any, error) {
	span, err := spanOf(p)
	if err != nil {
		return nil, err
	}
	return c.shared.Load().overviews[span]()
}

var errNoRoute = errors.New("name the route with the parameter route")

// route is the overview of one route, with its held keys.
func (c *console) route(ctx context.Context, p params) (any, error) {
	name := p.Get("route")
	span, err := spanOf(p)
	if err != nil {
		return nil, err
	}
	status, err := c.shared.Load().status()
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(status.Routes, func(r admin.RouteStatus) bool { return r.Name == name })
	if i < 0 {
		return nil, &refusal{http.StatusNotFound, "not-found", fmt.Sprintf("There is no route %.80q. A replay's route goes when it ends.", name)}
	}
	status.Routes = status.Routes[i : i+1]
	view := struct {
		overview
		Held []admin.Dead `json:"held"`
	}{Held: []admin.Dead{}}
	if view.overview, err = c.readOverview(ctx, status, span); err == nil && status.Routes[0].HeldKeys > 0 {
		view.Held, err = admin.HeldKeys(ctx, c.store, name, 20)
	}
	return view, err
}
