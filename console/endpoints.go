package console

import (
	"context"
	"net/http"
	"strings"
)

// An endpoint is a page or form, and the call of the same name under api/.
type endpoint struct {
	// params has the names that it takes, with spaces between them.
	params string
	run    func(*console, context.Context, params) (any, error)
	// page shows the result. An endpoint with neither that nor then is only in the API.
	page string
	// then is set for a change, and returns the page to see after it.
	then func(params, any) string
	// leadsToChange marks a page that a read-only console has no use for.
	leadsToChange bool
}

const (
	filterParams = "route group topic key"
	selectParams = filterParams + " id all"
	replayParams = "route since until topic key rate all"
)

var endpoints = map[string]endpoint{
	"GET overview": {params: "span", run: (*console).overview, page: "overview"},
	"GET status":   {run: (*console).status},
	"GET route":    {params: "route span", run: (*console).route, page: "route"},
	"GET dead":     {params: filterParams + " limit", run: (*console).dead, page: "dead"},
	"GET keys":     {params: "route limit", run: (*console).keys, page: "keys"},
	"GET search":   {params: "q limit", run: (*console).search, page: "search"},
	"GET event":    {params: "id", run: (*console).event, page: "event"},
	"GET trace":    {params: "q", run: (*console).trace, page: "trace"},
	"GET doctor":   {run: (*console).doctor, page: "doctor"},
	"GET audit":    {params: "before limit", run: (*console).audit, page: "audit"},

	"GET retry":   {params: selectParams, run: retry.preview, page: "decision", leadsToChange: true},
	"GET skip":    {params: selectParams, run: skip.preview, page: "decision", leadsToChange: true},
	"POST retry":  {params: selectParams + " died_by", run: retry.decide, then: toRoute},
	"POST skip":   {params: selectParams + " died_by", run: skip.decide, then: toRoute},
	"POST pause":  {params: "route", run: setPaused(true), then: toRoute},
	"POST resume": {params: "route", run: setPaused(false), then: toRoute},

	// A dry run reads the whole log, so no link on another site may start one.
	"GET replay":         {params: replayParams, run: (*console).replayForm, page: "replay", leadsToChange: true},
	"POST plan-replay":   {params: replayParams, run: (*console).planReplay, page: "plan-replay", leadsToChange: true},
	"POST replay":        {params: replayParams, run: (*console).startReplay, then: toReplay},
	"GET progress":       {params: "route", run: (*console).progress, page: "progress"},
	"POST cancel-replay": {params: "route", run: (*console).cancelReplay, then: toReplay},
	"GET erase":          {run: (*console).nothing, page: "erase", leadsToChange: true},
	"POST plan-erase":    {params: "key topic", run: (*console).planErase, page: "plan-erase", leadsToChange: true},
	"POST erase":         {params: "key topic force", run: (*console).erase, then: toAudit},
}

func (*console) nothing(context.Context, params) (any, error) { return struct{}{}, nil }

func findEndpoint(x *exchange, method string) (endpoint, error) {
	var allowed []string
	for _, m := range []string{http.MethodGet, http.MethodPost} {
		e, exists := endpoints[m+" "+x.name]
		if !exists || !x.api && e.page == "" && e.then == nil {
			continue
		}
		if m == method {
			return e, nil
		}
		allowed = append(allowed, m)
	}
	if len(allowed) == 0 {
		return endpoint{}, &refusal{http.StatusNotFound, "not-found", "The console has nothing at this address."}
	}
	x.w.Header().Set("Allow", strings.Join(allowed, ", "))
	return endpoint{}, &refusal{http.StatusMethodNotAllowed, "method", "This address takes only " + strings.Join(allowed, " and ") + "."}
}
