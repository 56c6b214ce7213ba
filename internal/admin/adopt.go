package admin

import (
	"context"

	"github.com/handoff/handoff/internal/store"
)

// A TableStatus is how adopting a table is doing.
type TableStatus struct {
	Name    string `json:"name"`
	Trigger bool   `json:"trigger"`
	// Pending counts the rows that are not in the log yet.
	Pending int64 `json:"pending"`
	// Stuck says in one sentence what holds the table up, or is empty.
	Stuck string `json:"stuck"`
}

// tableStatuses covers the tables that a relay has adopted.
func tableStatuses(ctx context.Context, s *store.Store) ([]TableStatus, error) {
	reports, err := s.TableReports(ctx)
	statuses := make([]TableStatus, len(reports))
	for i, report := range reports {
		status := TableStatus{Name: report.Table.Name, Trigger: report.Table.Trigger}
		a, err := s.Adopt(ctx, report.Table)
		switch {
		case err != nil:
		case status.Trigger:
			err = a.CheckTrigger(ctx)
		default:
			status.Pending, err = a.CountPending(ctx)
		}
		switch {
		case report.Current && report.Trouble != "":
			status.Stuck = report.Trouble
		case err != nil:
			status.Stuck = err.Error()
		case !report.Current && status.Pending > 0:
			status.Stuck = `no relay is adopting it; start one with --adopt, or end that with "handoff adopt --remove"`
		}
		statuses[i] = status
	}
	return statuses, err
}

// A Plan is what adopting a table would do.
type Plan struct {
	Table store.Table `json:"table"`
	// Condition is the SQL test for a pending row.
	Condition string `json:"condition,omitempty"`
	Pending   int64  `json:"pending"`
	// Topics are those with the most pending rows.
	Topics []store.Pending `json:"topics,omitempty"`
	// Neither counts the rows whose status is neither pending nor done. They are left alone.
	Neither  int64  `json:"neither"`
	Ordered  bool   `json:"ordered"`
	Ordering string `json:"ordering"`
	// MissingIndexes are the statements that create them.
	MissingIndexes   []string `json:"missing_indexes"`
	TriggerInstalled bool     `json:"trigger_installed"`
}

// PlanAdoption only reads.
func PlanAdoption(ctx context.Context, a *store.Adoption, maxPayload int) (p Plan, err error) {
	p = Plan{Table: a.Table, Condition: a.Condition(), Ordered: a.Ordered, Ordering: a.Ordering, MissingIndexes: a.MissingIndexes()}
	if a.Table.Trigger {
		name, err := a.Trigger(ctx)
		p.TriggerInstalled = name != ""
		return p, err
	}
	if p.Pending, err = a.CountPending(ctx); err != nil {
		return p, err
	}
	if p.Topics, err = a.PendingTopics(ctx, maxPayload); err != nil {
		return p, err
	}
	p.Neither, err = a.CountNeither(ctx)
	return p, err
}
