package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/store"
)

// A ReplayRequest is what a person typed. Empty fields pick any event.
type ReplayRequest struct {
	// Route may be left out where only one reads the log.
	Route string
	// Since and Until are times in RFC 3339 form, or durations before now on the database's clock, such as "90m".
	Since, Until string
	// Topics is a comma-separated list of patterns in which * stands for any text.
	Topics string
	Key    string
	// All allows a replay without any of these bounds.
	All bool
	// Rate is the most events a second, or 0 for no limit.
	Rate float64
}

// ErrUnbounded refuses a replay that may come from a forgotten argument.
var ErrUnbounded = errors.New("this would send every retained event of the route again; give a time, a topic or a key, or else ask for all")

// A ReplayPlan is what a replay sends and what it leaves out.
type ReplayPlan struct {
	// Name is that of the replay's own route, once it has started.
	Name        string  `json:"name,omitempty"`
	Route       string  `json:"route"`
	Destination string  `json:"destination"`
	Rate        float64 `json:"rate,omitempty"`
	*store.ReplayPlan
	// Waits says why the replay would not send yet, or is empty.
	Waits string `json:"waits,omitempty"`
}

// PlanReplay is the dry run of [StartReplay]. It reads the whole log.
func PlanReplay(ctx context.Context, s *store.Store, request ReplayRequest) (ReplayPlan, error) {
	now, err := s.Now(ctx)
	if err != nil {
		return ReplayPlan{}, err
	}
	replay, err := request.parse(now)
	if err != nil {
		return ReplayPlan{}, err
	}
	routes, err := s.Routes(ctx)
	if err != nil {
		return ReplayPlan{}, err
	}
	parent, err := replayable(routes, request.Route)
	if err != nil {
		return ReplayPlan{}, err
	}
	replay.Parent = parent.Name
	plan := ReplayPlan{Route: parent.Name, Destination: parent.Destination, Rate: replay.Rate, Waits: waitsFor(parent)}
	plan.ReplayPlan, err = s.PlanReplay(ctx, parent.Definition, replay)
	return plan, err
}

// StartReplay stores a replay for the relays to run, and returns at once. With no event to send it stores nothing,
// and the plan has no name.
func StartReplay(ctx context.Context, s *store.Store, request ReplayRequest) (ReplayPlan, error) {
	if !request.All && request.Since+request.Until+request.Key == "" && strings.Trim(request.Topics, "*, ") == "" {
		return ReplayPlan{}, ErrUnbounded
	}
	plan, err := PlanReplay(ctx, s, request)
	if err == nil && plan.Events > 0 {
		plan.Name, err = s.StartReplay(ctx, plan.ReplayPlan)
	}
	return plan, err
}

// The bounds of a rate. Beyond them the time between two events is no longer a sensible duration.
const minRate, maxRate = 0.001, 1e9

func (r ReplayRequest) parse(now time.Time) (replay store.Replay, err error) {
	replay = store.Replay{Key: r.Key, Rate: r.Rate}
	if replay.Since, err = parseMoment("since", r.Since, now); err != nil {
		return replay, err
	}
	if replay.Until, err = parseMoment("until", r.Until, now); err != nil {
		return replay, err
	}
	switch {
	case replay.Since.After(now):
		return replay, fmt.Errorf("since: %s is in the future; the database's clock says %s", r.Since, now.Format(time.RFC3339))
	case r.Until != "" && !replay.Until.After(replay.Since):
		return replay, errors.New("until must be later than since")
	case r.Rate != 0 && !(r.Rate >= minRate && r.Rate <= maxRate):
		return replay, fmt.Errorf("rate: give from %g to %.0f events a second, or 0 for no limit", minRate, maxRate)
	}
	if r.Topics != "" {
		patterns := strings.Split(r.Topics, ",")
		for i := range patterns {
			patterns[i] = strings.TrimSpace(patterns[i])
		}
		replay.Topics = strings.Join(patterns, ",")
	}
	return replay, cmp.Or(checkName("topic", replay.Topics), checkName("key", r.Key))
}

// checkName refuses what no event can have as its key or topic, and what some database would refuse to look for.
func checkName(what, name string) error {
	if len(name) > 4*event.MaxName || !event.IsText(name) {
		return fmt.Errorf("%s: %.80q is too long or not text, so no event has it", what, name)
	}
	return nil
}

func parseMoment(what, text string, now time.Time) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		return now.Add(-ago), nil
	}
	at, err := time.Parse(time.RFC3339, strings.ToUpper(text))
	if err != nil {
		return at, fmt.Errorf("%s: %.80q is neither a time with its zone, such as 2030-01-31T18:00:00Z, nor how long ago, such as 90m or 48h", what, text)
	}
	return at.UTC(), nil
}

// replayable returns the route of that name, or the only one.
func replayable(routes []store.Route, name string) (store.Route, error) {
	if name == "" {
		var names []string
		for _, route := range routes {
			if route.Kind == store.LogRoute {
				names = append(names, route.Name)
			}
		}
		if len(names) == 0 {
			return store.Route{}, errors.New("there is no route to replay; a relay creates one when it first runs")
		}
		if name = names[0]; len(names) > 1 {
			return store.Route{}, fmt.Errorf("name the route to replay: one of %s", strings.Join(names, ", "))
		}
	}
	route, exists := store.Find(routes, name)
	switch {
	case !exists:
		return route, store.NoRoute(name)
	case route.Kind == store.ReplayRoute:
		return route, fmt.Errorf("%q is a replay itself; replay its route %q", name, route.Replay.Parent)
	case route.Kind != store.LogRoute:
		return route, fmt.Errorf("%q is a consumer, which reads no log; replay the route that feeds it", name)
	}
	return route, nil
}

func waitsFor(parent store.Route) string {
	switch {
	case parent.Paused:
		return fmt.Sprintf("route %q is paused, and its replays wait until it is resumed", parent.Name)
	case parent.Owner == "":
		return fmt.Sprintf("no relay is running route %q, and its replays wait until one does", parent.Name)
	}
	return ""
}

// A ReplayProgress is how far a replay has come.
type ReplayProgress struct {
	Name string `json:"name"`
	// State is [ReplayRunning], [ReplayFinished] or [ReplayCancelled].
	State string `json:"state"`
	// Sent ends below Total if events were skipped or erased on the way.
	Sent  int64 `json:"sent"`
	Total int64 `json:"total"`
	// Dead counts the events that keep the replay from finishing until a person retries or skips them.
	Dead int64 `json:"dead"`
	// OnlyDead says that nothing is left but those, and the events behind them.
	OnlyDead bool `json:"only_dead,omitempty"`
	// Waits says what holds the replay up, or is empty.
	Waits string `json:"waits,omitempty"`
}

// The states of a replay.
const (
	ReplayRunning   = "running"
	ReplayFinished  = "finished"
	ReplayCancelled = "cancelled"
)

// ReadReplay returns the progress of the replay of that name, also after it has ended.
func ReadReplay(ctx context.Context, s *store.Store, name string) (ReplayProgress, error) {
	progress := ReplayProgress{Name: name, State: ReplayRunning}
	routes, err := s.Routes(ctx)
	if err != nil {
		return progress, err
	}
	route, _ := store.Find(routes, name)
	if route.Replay == nil {
		return endedReplay(ctx, s, name)
	}
	progress.Sent, progress.Total = route.ReplayProgress()
	if progress.Dead, progress.OnlyDead, err = s.DeadOfReplay(ctx, name); err != nil {
		return progress, err
	}
	parent, _ := store.Find(routes, route.Replay.Parent)
	switch progress.Waits = waitsFor(parent); {
	case progress.Waits != "":
	case route.Paused:
		progress.Waits = "the replay is paused"
	case route.Trouble != "":
		progress.Waits = route.Trouble
	case progress.Dead > 0:
		progress.Waits = Count(progress.Dead, "event is dead", "events are dead") + " until retried or skipped"
	}
	return progress, nil
}

func endedReplay(ctx context.Context, s *store.Store, name string) (ReplayProgress, error) {
	if err := checkName("replay", name); err != nil {
		return ReplayProgress{}, err
	}
	end, err := s.EndOfReplay(ctx, name)
	switch {
	case err != nil:
		return ReplayProgress{}, err
	case end == nil:
		return ReplayProgress{}, fmt.Errorf("there is no replay %q; those that run are listed among the routes", name)
	case end.Cancelled:
		return ReplayProgress{Name: name, State: ReplayCancelled, Sent: end.Sent, Total: end.Total}, nil
	}
	return ReplayProgress{Name: name, State: ReplayFinished, Sent: end.Sent, Total: end.Total}, nil
}
