package relay

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/pause"
	"github.com/handoff/handoff/internal/store"
)

// A Table is an application's own outbox table, whose rows become events. Only Name is required:
// columns with the usual names are recognised. Every name is an identifier, never SQL.
type Table struct {
	// Name may have a schema and a dot before it.
	Name string
	// ID, Topic, Key, Type, Payload and Headers name the columns that hold those. Headers are a JSON object.
	ID, Topic, Key, Type, Payload, Headers string
	// Order names the column that tells which row came first.
	Order string
	// Marker names the column that tells whether a row is pending: a time that is NULL, a boolean or a status.
	Marker string
	// Pending are the statuses of the rows that wait, and Done is the one they get. They default to READY and PUBLISHED.
	Pending []string
	Done    string
	// Trigger says that the table has no marker, as is assumed of Debezium's. Its rows are copied by a trigger,
	// which "handoff adopt" installs; the relay only watches that it is there.
	Trigger bool
}

const (
	// reportEvery is how often a table is looked up again, and its state stored for "handoff status".
	reportEvery = 5 * time.Second
	maxLookWait = 90 * time.Millisecond
)

// An adopter moves one table's pending rows to the log. Every relay may run one; their steps take turns.
type adopter struct {
	store  *store.Store
	table  store.Table
	logger *slog.Logger

	adoption         *store.Adoption
	lookedUp, stored time.Time
	trouble          string
}

// adopt runs until ctx ends. It returns an error only if the table is unfit from the start.
func adopt(ctx context.Context, s *store.Store, table Table, logger *slog.Logger) error {
	a := adopter{store: s, table: store.Table(table), logger: logger.With("table", table.Name)}
	for wait := time.Duration(0); ; {
		if pause.For(ctx, wait) != nil {
			return nil
		}
		began := time.Now()
		move, err := a.step(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case a.adoption == nil && errors.Is(err, store.ErrTable):
			return err
		case err != nil || a.adoption.Table.Trigger:
			wait, a.lookedUp = time.Second, time.Time{}
			if err == nil {
				wait = reportEvery
			}
		case move.More && s.Pool().Dialect() == db.SQLite:
			wait = time.Since(began) // Leaves the write lock to the application half of the time.
		case move.More:
			wait = 0
		case move.Moved > 0:
			wait = time.Millisecond
		default:
			// Without an index a look scans the table, and then gets a tenth of the time.
			wait = max(min(2*wait+time.Millisecond, maxLookWait), min(9*time.Since(began), reportEvery))
		}
		a.report(ctx, err)
	}
}

func (a *adopter) step(ctx context.Context) (store.Move, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if time.Since(a.lookedUp) > reportEvery {
		if err := a.lookUp(ctx); err != nil {
			return store.Move{}, err
		}
	}
	if a.adoption.Table.Trigger {
		return store.Move{}, a.adoption.CheckTrigger(ctx)
	}
	return a.adoption.Move(ctx)
}

func (a *adopter) lookUp(ctx context.Context) error {
	adoption, err := a.store.Adopt(ctx, a.table)
	if err != nil {
		return err
	}
	if !adoption.Table.Trigger {
		if err := adoption.CheckTrigger(ctx); err != nil {
			return err
		}
	}
	if err := adoption.CheckValues(ctx); errors.Is(err, store.ErrTable) { // Any other error shows in the step.
		return err
	}
	if a.adoption == nil {
		a.logger.Info("adopting", "order", adoption.Ordering)
		for _, index := range adoption.MissingIndexes() {
			a.logger.Warn("each step's work grows with the table; add an index", "statement", index)
		}
	}
	a.adoption, a.lookedUp = adoption, time.Now()
	return nil
}

func (a *adopter) report(ctx context.Context, err error) {
	var trouble string
	if err != nil {
		trouble = err.Error()
	}
	changed := trouble != a.trouble
	if a.trouble = trouble; changed && err != nil {
		a.logger.Error("adopting is stuck; trying again", "error", err)
	} else if changed {
		a.logger.Info("adopting goes on")
	}
	if a.adoption == nil || !changed && time.Since(a.stored) < reportEvery {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, reportEvery)
	defer cancel()
	// A report that fails is made up for by the next, and an outage is logged above.
	_ = a.adoption.Report(ctx, trouble, 4*reportEvery)
	a.stored = time.Now()
}
