package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/handoff/handoff/internal/admin"
	"github.com/handoff/handoff/internal/store"
)

// An outcome is the answer to a change that has no plan to show.
type outcome struct {
	Result string `json:"result"`
	Route  string `json:"route,omitempty"`
	Events int64  `json:"events"`
	Replay bool   `json:"-"`
}

// notice words the change that led to a page. The address chooses among fixed sentences, so no link can put its own there.
func notice(p params) string {
	n, _ := strconv.ParseInt(p.Get("events"), 10, 64)
	events := admin.Count(n, "event", "events")
	return map[string]string{
		"retried": "Retried " + events + ".", "skipped": "Skipped " + events + ".", "erased": "Erased " + events + ".",
		"paused": "Paused the route.", "resumed": "Resumed the route.", "unsent": "There was no event to send again.",
	}[p.Get("done")]
}

func toRoute(_ params, result any) string {
	o, page := result.(outcome), "route"
	if o.Route == "" || o.Route == store.Unrouted {
		page = "dead"
	} else if o.Replay {
		page = "progress" // Its route may be gone in a moment.
	}
	return link(page, "route", o.Route, "done", o.Result, "events", strconv.FormatInt(o.Events, 10))
}

// outcomeOn is for a change to a route that may be a replay.
func (c *console) outcomeOn(ctx context.Context, route, result string) (outcome, error) {
	routes, err := c.store.Routes(ctx)
	stored, _ := store.Find(routes, route)
	return outcome{Result: result, Route: route, Replay: stored.Kind == store.ReplayRoute}, err
}

// A decision is what a person can do about dead events.
type decision struct {
	verb, done string
	words      func(admin.Preview) string
	apply      func(context.Context, *store.Store, store.Selection) (int64, error)
}

var (
	retry = decision{"retry", "retried", admin.Preview.OfRetry, admin.RetryDead}
	skip  = decision{"skip", "skipped", admin.Preview.OfSkip, admin.SkipDead}
)

// selection makes sure that a forgotten parameter decides nothing.
func (d decision) selection(p params) (s store.Selection, err error) {
	s = selectionOf(p)
	switch {
	case len(s.IDs) == 0 && s.Group == "" && !p.flag("all"):
		return s, errors.New("no event is selected; choose some by id or group, or else all")
	case s.Route == "" && d.verb == "skip":
		return s, errNoRoute
	}
	s.DiedBy, err = p.time("died_by")
	return s, err
}

func (d decision) preview(c *console, ctx context.Context, p params) (any, error) { //nolint:revive // The form of a method expression.
	selection, err := d.selection(p)
	if err != nil {
		return nil, err
	}
	view := struct {
		admin.Preview
		Summary string `json:"summary"`
		// Sample has the first of the events.
		Sample  []admin.Dead `json:"sample"`
		Verb    string       `json:"-"`
		Confirm string       `json:"-"`
	}{Verb: d.verb}
	if view.Preview, err = admin.PreviewDecision(ctx, c.store, selection); err != nil {
		return nil, err
	}
	view.Summary, selection.DiedBy = d.words(view.Preview), view.At
	view.Confirm = p.link(d.verb, strings.Fields(selectParams)...) + "&died_by=" + url.QueryEscape(view.At.Format(time.RFC3339Nano))
	view.Sample, err = admin.ListDead(ctx, c.store, selection, 5)
	return view, err
}

func (d decision) decide(c *console, ctx context.Context, p params) (any, error) { //nolint:revive // The form of a method expression.
	selection, err := d.selection(p)
	if err != nil {
		return nil, err
	}
	o, err := c.outcomeOn(ctx, selection.Route, d.done)
	if err == nil {
		o.Events, err = d.apply(ctx, c.store, selection)
	}
	return o, err
}

func setPaused(paused bool) func(*console, context.Context, params) (any, error) {
	result := "resumed"
	if paused {
		result = "paused"
	}
	return func(c *console, ctx context.Context, p params) (any, error) {
		return outcome{Result: result, Route: p.Get("route")}, c.store.SetPaused(ctx, p.Get("route"), paused)
	}
}

// replayForm lists the routes that can be replayed.
func (c *console) replayForm(ctx context.Context, _ params) (any, error) {
	routes, err := admin.Routes(ctx, c.store)
	return slices.DeleteFunc(routes, func(r admin.Route) bool { return r.Kind != string(store.LogRoute) }), err
}

func replayRequest(p params) (admin.ReplayRequest, error) {
	rate, err := strconv.ParseFloat(cmp.Or(p.Get("rate"), "0"), 64)
	if err != nil {
		return admin.ReplayRequest{}, errors.New("rate: give a number of events a second")
	}
	return admin.ReplayRequest{
		Route: p.Get("route"), Since: strings.TrimSpace(p.Get("since")), Until: strings.TrimSpace(p.Get("until")),
		Topics: p.Get("topic"), Key: p.Get("key"), All: p.flag("all"), Rate: rate,
	}, nil
}

func (c *console) planReplay(ctx context.Context, p params) (any, error) {
	request, err := replayRequest(p)
	if err != nil {
		return nil, err
	}
	plan, err := admin.PlanReplay(ctx, c.store, request)
	if err != nil {
		return nil, err
	}
	// The times are those of the plan's events, so that what starts is what the person saw, however long they looked.
	confirm := link("replay", "route", plan.Route, "topic", request.Topics, "key", request.Key, "rate", p.Get("rate"),
		"since", plan.Oldest.Format(time.RFC3339Nano), "until", plan.Newest.Add(time.Microsecond).Format(time.RFC3339Nano))
	return struct {
		admin.ReplayPlan
		Confirm string `json:"-"`
		Back    string `json:"-"`
	}{plan, confirm, p.link("replay", strings.Fields(replayParams)...)}, nil
}

func (c *console) startReplay(ctx context.Context, p params) (any, error) {
	request, err := replayRequest(p)
	if err != nil {
		return nil, err
	}
	return admin.StartReplay(ctx, c.store, request)
}

func (c *console) cancelReplay(ctx context.Context, p params) (any, error) {
	o, err := c.outcomeOn(ctx, p.Get("route"), "cancelled")
	switch {
	case err != nil:
		return nil, err
	case !o.Replay:
		return nil, fmt.Errorf("%.80q is not a replay that is running", o.Route)
	}
	return o, c.store.Delete(ctx, o.Route, false)
}

func toReplay(p params, result any) string {
	plan, started := result.(admin.ReplayPlan)
	if started && plan.Name == "" {
		return link("replay", "done", "unsent")
	}
	return link("progress", "route", cmp.Or(plan.Name, p.Get("route")))
}

func eraseRequest(p params) admin.EraseRequest {
	return admin.EraseRequest{Key: p.Get("key"), Topic: p.Get("topic"), Force: p.flag("force")}
}

func (c *console) planErase(ctx context.Context, p params) (any, error) {
	return admin.PlanErase(ctx, c.store, eraseRequest(p))
}

func (c *console) erase(ctx context.Context, p params) (any, error) {
	return admin.Erase(ctx, c.store, eraseRequest(p))
}

func toAudit(_ params, result any) string {
	return link("audit", "done", "erased", "events", strconv.FormatInt(result.(admin.Erasure).Events, 10))
}
