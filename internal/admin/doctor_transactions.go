package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/transport"
)

// A Transaction is an open transaction of another session.
type Transaction struct {
	store.Transaction
	// Summary says in one sentence who holds it, since when, and what it holds up.
	Summary string `json:"summary"`
}

// OpenTransactions returns the 100 oldest, however young they are, in one query of the catalogue.
// SQLite shows none. On MySQL it fails without the privilege PROCESS, which a caller may want to pass over.
func OpenTransactions(ctx context.Context, s *store.Store) ([]Transaction, error) {
	stored, err := s.Transactions(ctx)
	open := make([]Transaction, len(stored))
	for i, t := range stored {
		open[i] = Transaction{t, summarize(t)}
	}
	return open, err
}

func summarize(t store.Transaction) string {
	text := fmt.Sprintf("the transaction of session %d", t.PID)
	if t.PID == 0 {
		text = "a transaction without a session"
	}
	var details []string
	for _, d := range [][2]string{{"gid %q", t.GID}, {"user %q", t.User}, {"application %q", t.Application}, {"from %s", t.Client}, {"%s", t.State}} {
		if d[1] != "" {
			details = append(details, fmt.Sprintf(d[0], d[1]))
		}
	}
	text += " (" + strings.Join(details, ", ") + ")"
	if t.Hidden {
		text += " is open"
	} else {
		text += " has been open for " + Age(Seconds(t.AgeSeconds))
	}
	switch {
	case t.Enqueued:
		return text + " and has enqueued an event, so that event waits and retention cannot pass it"
	case t.Wrote:
		return text + " and has written, so its changes wait and the space of deleted rows may not be reused"
	case t.Snapshot:
		return text + " and holds a snapshot, so the space of deleted rows is not reused"
	}
	return text
}

// holdsUp reports whether the transaction has been in the way for that long.
func (t Transaction) holdsUp(long time.Duration) bool {
	return (t.Enqueued || t.Wrote || t.Snapshot) && Seconds(t.AgeSeconds) >= long
}

func (t Transaction) remedy() string { return "have its owner finish it, or roll it back: " + t.End }

func (e *examination) transactions(ctx context.Context) (err error) {
	e.open, err = OpenTransactions(ctx, e.s)
	if err != nil && strings.Contains(err.Error(), "PROCESS") {
		e.add(transport.Unchecked, "", "the account may not see open transactions", "GRANT PROCESS ON *.* to it, or check with an account that has that")
		return nil
	}
	for _, t := range e.open {
		if t.holdsUp(e.Patience) {
			e.add(transport.Warning, "", t.Summary, t.remedy())
		}
	}
	if i := slices.IndexFunc(e.open, func(t Transaction) bool { return t.Hidden }); i >= 0 {
		e.add(transport.Unchecked, "", "the account may not see how old other roles' transactions are, such as this: "+e.open[i].Summary,
			"GRANT pg_read_all_stats to it, or check with an account that has that")
	}
	return err
}
