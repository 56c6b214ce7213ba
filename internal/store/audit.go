package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/handoff/handoff/db"
)

// A Change is the record of something that a person did.
type Change struct {
	At    time.Time `json:"at"`
	Actor string    `json:"actor"`
	// Action is a verb, such as "skip".
	Action string `json:"action"`
	Route  string `json:"route,omitempty"`
	// Detail says what was selected or set. It holds no payload and no secret.
	Detail string `json:"detail,omitempty"`
	// Events counts those that the change touched.
	Events int64 `json:"events"`
}

type actorKey struct{}

// WithActor returns a context under which changes are recorded as that person's.
func WithActor(ctx context.Context, actor string) context.Context {
	return context.WithValue(ctx, actorKey{}, actor)
}

// An auditor records one change, which may take several transactions.
type auditor struct {
	s      *Store
	insert fragment
	id     string
	begun  bool
}

func (s *Store) audit(ctx context.Context, action, route, detail string) *auditor {
	actor, _ := ctx.Value(actorKey{}).(string)
	id := rand.Text()
	return &auditor{s: s, id: id, insert: splice(`?, ?, ?, ?, ?, ?`,
		id, s.now, storable(cmp.Or(actor, "unknown"), 250), action, route, storable(detail, 4000))}
}

// record returns the statement that adds events to the record. It belongs in the transaction that changes them,
// and after one that failed there must be no other.
func (a *auditor) record(events int64) db.Statement {
	if a.begun {
		return a.s.statement(`UPDATE handoff_audit SET events = events + ? WHERE id = ?`, events, a.id)
	}
	a.begun = true
	return a.s.statement(`INSERT INTO handoff_audit (id, done_at, actor, action, route, detail, events) VALUES (?, ?)`, a.insert, events)
}

// storable cuts text to a number of bytes, and replaces what some database would refuse.
func storable(text string, most int) string {
	return strings.ToValidUTF8(strings.ReplaceAll(text[:min(len(text), most)], "\x00", "?"), "?")
}

// Changes returns the last changes before a time, or before now if that is zero, the newest first.
func (s *Store) Changes(ctx context.Context, before time.Time, limit int) ([]Change, error) {
	var (
		changes = []Change{}
		c       Change
		at      int64
		where   = raw("TRUE")
	)
	if !before.IsZero() {
		where = splice(`done_at < ?`, before.UnixMicro())
	}
	err := s.pool.Run(ctx, eachRow(s.statement(`SELECT done_at, actor, action, route, detail, events FROM handoff_audit
		WHERE ? ORDER BY done_at DESC LIMIT ?`, where, int64(limit)),
		func() {
			c.At = timeOf(at)
			changes = append(changes, c)
		}, &at, &c.Actor, &c.Action, &c.Route, &c.Detail, &c.Events))
	return changes, err
}
