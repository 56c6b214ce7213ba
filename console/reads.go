package console

import (
	"context"
	"errors"
	"slices"

	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/store"
)

func selectionOf(p params) store.Selection {
	return store.Selection{Route: p.Get("route"), Group: p.Get("group"), Topic: p.Get("topic"), Key: p.Get("key"), IDs: p.Values["id"]}
}

type deadList struct {
	Groups []admin.ErrorGroup `json:"groups"`
	// Routes are those of the groups. Events are listed only if that is one, since a decision is about one route.
	Routes []string     `json:"routes"`
	Events []admin.Dead `json:"events"`
	Limit  int          `json:"limit"`
}

func (c *console) dead(ctx context.Context, p params) (_ any, err error) {
	list, selection := deadList{Routes: []string{}, Events: []admin.Dead{}}, selectionOf(p)
	if list.Limit, err = p.limit(); err != nil {
		return nil, err
	}
	if list.Groups, err = admin.GroupDead(ctx, c.store, selection, list.Limit); err != nil {
		return nil, err
	}
	for _, group := range list.Groups {
		if !slices.Contains(list.Routes, group.Route) {
			list.Routes = append(list.Routes, group.Route)
		}
	}
	if len(list.Routes) == 1 {
		selection.Route = list.Routes[0]
		list.Events, err = admin.ListDead(ctx, c.store, selection, list.Limit)
	}
	return list, err
}

func (c *console) keys(ctx context.Context, p params) (any, error) {
	limit, err := p.limit()
	if err != nil {
		return nil, err
	}
	return admin.HeldKeys(ctx, c.store, p.Get("route"), limit)
}

func (c *console) search(ctx context.Context, p params) (any, error) {
	limit, err := p.limit()
	if err != nil || p.Get("q") == "" {
		return admin.Finds{Requests: []admin.Request{}, Events: []admin.Event{}}, err
	}
	return admin.Search(ctx, c.store, p.Get("q"), limit)
}

func (c *console) event(ctx context.Context, p params) (_ any, err error) {
	var view struct {
		Events []admin.Event  `json:"events"`
		Trace  admin.Timeline `json:"trace"`
	}
	if p.Get("id") == "" {
		return nil, errors.New("name the event with the parameter id")
	}
	if view.Events, err = admin.ShowEvent(ctx, c.store, p.Get("id")); err == nil {
		view.Trace, err = admin.Trace(ctx, c.store, p.Get("id"))
	}
	return view, err
}

func (c *console) trace(ctx context.Context, p params) (any, error) {
	if p.Get("q") == "" {
		return nil, errors.New("give an event id, key or idempotency key in the parameter q")
	}
	return admin.Trace(ctx, c.store, p.Get("q"))
}

func (c *console) doctor(ctx context.Context, _ params) (any, error) {
	return admin.Doctor(ctx, c.store, admin.DoctorOptions{Retention: c.Retention}), nil
}

func (c *console) audit(ctx context.Context, p params) (any, error) {
	limit, err := p.limit()
	if err != nil {
		return nil, err
	}
	before, err := p.time("before")
	if err != nil {
		return nil, err
	}
	changes, err := c.store.Changes(ctx, before, limit+1)
	return struct {
		Changes []store.Change `json:"changes"`
		More    bool           `json:"more"`
	}{changes[:min(len(changes), limit)], len(changes) > limit}, err
}

func (c *console) progress(ctx context.Context, p params) (any, error) {
	return admin.ReadReplay(ctx, c.store, p.Get("route"))
}
