package store

import (
	"context"
	"math"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/event"
)

// Events returns all events of the topics as conn sees them. It is for tests, whose logs are small.
func (s *Store) Events(ctx context.Context, conn db.Conn, topics string) ([]event.Event, error) {
	var (
		events                    []event.Event
		seq, createdAt, deliverAt int64
		c                         content
	)
	order := "seq"
	if s.numbered {
		order = "row_id"
	}
	err := conn.Run(ctx, eachRow(s.statement(`SELECT `+order+`, ?, coalesce(?, 0), `+contentColumns+`
		FROM handoff_events WHERE ? ORDER BY `+order, s.micros("created_at"), s.deliverAt, s.matches(topics)),
		func() {
			e := c.item(seq, createdAt, 0, math.MaxInt).Event
			e.DeliverAt = timeOf(deliverAt)
			events = append(events, e)
		}, append([]any{&seq, &createdAt, &deliverAt}, c.dest()...)...))
	return events, explainMissing(err)
}
