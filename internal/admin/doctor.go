package admin

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/transport"
)

// A Finding is something that is wrong, worth knowing or could not be checked, with what to do about it.
type Finding struct {
	// Check is schema, privileges, log, durability, transactions, retention, topics, routes or destination.
	Check string `json:"check"`
	Route string `json:"route,omitempty"`
	transport.Finding
}

// A Report is what [Doctor] found.
type Report struct {
	// Healthy says that no finding is an error or a warning.
	Healthy bool `json:"healthy"`
	// Findings has the worst first.
	Findings []Finding `json:"findings"`
	// Storage is nil if it could not be read, and a finding says why.
	Storage *Storage `json:"storage"`
}

// DoctorOptions are all optional.
type DoctorOptions struct {
	// Destinations are checked too, which can take 10 seconds. Without any, only the database is.
	Destinations []Destination
	// Retention is that of the relays, which the database does not know. The default is 7 days.
	Retention time.Duration
	// Patience is how long a transaction may stay open, and events may wait without a relay. The default is 5 minutes.
	Patience time.Duration
	// Writer checks only what an application that enqueues needs: its privileges and the durability of its commits.
	Writer bool
}

const (
	defaultPatience = 5 * time.Minute
	// checkTimeout bounds one check, which may wait for a lock or a host that does not answer.
	checkTimeout = 10 * time.Second
)

// An examination is one run of the checks.
type examination struct {
	DoctorOptions
	s        *store.Store
	findings []Finding
	check    string // the one that runs
	// What earlier checks leave for later ones.
	noTables bool
	routes   []store.Route
	open     []Transaction
	topics   map[string][]string // by filter
	storage  *Storage
}

// Doctor looks for what can lose or hold up events. It changes nothing and scans no large table, and works whatever
// the state of the tables. A check that fails becomes a finding, and the others go on.
func Doctor(ctx context.Context, s *store.Store, options DoctorOptions) Report {
	e := &examination{DoctorOptions: options, s: s, findings: []Finding{}}
	e.Retention, e.Patience = cmp.Or(e.Retention, store.DefaultRetention), cmp.Or(e.Patience, defaultPatience)
	e.run(ctx, "schema", e.schema)
	e.run(ctx, "durability", e.durability)
	if !e.noTables {
		e.run(ctx, "privileges", e.privileges)
	}
	if !e.noTables && !e.Writer {
		e.run(ctx, "log", e.log)
		e.run(ctx, "transactions", e.transactions)
		e.run(ctx, "retention", e.retention)
		e.run(ctx, "topics", e.unmatched)
	}
	if !e.Writer {
		e.run(ctx, "routes", e.conflicts)
		e.run(ctx, "destination", e.destinations)
	}

	order := []transport.Severity{transport.Error, transport.Warning, transport.Unchecked, transport.Note}
	slices.SortStableFunc(e.findings, func(a, b Finding) int { return slices.Index(order, a.Severity) - slices.Index(order, b.Severity) })
	healthy := len(e.findings) == 0 || !slices.Contains(order[:2], e.findings[0].Severity)
	return Report{Healthy: healthy, Findings: e.findings, Storage: e.storage}
}

func (e *examination) run(ctx context.Context, name string, check func(context.Context) error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	e.check = name
	switch err := check(ctx); {
	case err == nil:
	case deniedPattern.MatchString(err.Error()):
		e.add(transport.Unchecked, "", "the account may not look: "+err.Error(), "grant that privilege, or check with an account that has it")
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		e.add(transport.Warning, "", "the database gave no answer in time", "look for a transaction that locks Handoff's tables")
	default:
		e.add(transport.Warning, "", "the check failed: "+err.Error(), "put the other findings right, and check again")
	}
}

func (e *examination) add(severity transport.Severity, route, problem, remedy string) {
	e.findings = append(e.findings, Finding{e.check, route, transport.Finding{Severity: severity, Problem: problem, Remedy: remedy}})
}
