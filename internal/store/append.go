package store

import (
	"bytes"
	"context"
	"encoding/json"
	"strings"
	"unicode/utf8"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/event"
)

// contentColumns are the columns that the log and the parked table share, in the order of contentOf.
const contentColumns = `event_id, topic, event_key, event_type, content_type, cause, headers, payload, payload_bytes`

// contentOf returns the values of contentColumns. A payload that is text is stored as text, so that people can read it.
func contentOf(e *event.Event) []any {
	var headers, text, binary any
	if len(e.Headers) > 0 {
		encoded, _ := json.Marshal(e.Headers) // Strings always encode.
		headers = string(encoded)
	}
	if utf8.Valid(e.Payload) && bytes.IndexByte(e.Payload, 0) < 0 {
		text = string(e.Payload)
	} else {
		binary = e.Payload
	}
	return append(make([]any, 0, 10), e.ID, e.Topic, nullable(e.Key), nullable(e.Type), nullable(e.ContentType),
		nullable(e.Cause), headers, text, binary)
}

func (d *dialect) insertEvents() string {
	return `INSERT INTO handoff_events (` + contentColumns + `, ` + d.deliverColumn + `) `
}

// Append adds valid events that have ids to the log, in order, in the caller's transaction.
func (s *Store) Append(ctx context.Context, tx db.Conn, events []event.Event) error {
	return explainMissing(tx.Run(ctx, s.appendStatements(events)...))
}

func (s *Store) appendStatements(events []event.Event) []db.Statement {
	var (
		statements []db.Statement
		rows       [][]any
		size       int
	)
	for i := range events {
		e := &events[i]
		var deliverAt any
		if !e.DeliverAt.IsZero() {
			deliverAt = s.timeText(e.DeliverAt)
		}
		rows = append(rows, append(contentOf(e), deliverAt))
		if size += event.Size(e); len(rows) < s.bulkRows && size < s.bulkBytes && i < len(events)-1 {
			continue
		}
		if len(rows) == 1 {
			statements = append(statements, db.Statement{SQL: s.insertOneEvent, Args: rows[0]})
		} else {
			statements = append(statements, s.statement(s.insertEvents()+`?`, s.bulk(rows)))
		}
		rows, size = nil, 0
	}
	return statements
}

func eventColumns(rows [][]any) []column {
	var columns []column
	for i, name := range strings.Split(contentColumns+", deliver_at", ", ") {
		c := column{name: name, kind: textKind, values: make([]any, len(rows))}
		switch name {
		case "payload_bytes":
			c.kind = bytesKind
		case "deliver_at":
			c.kind = timeKind
		}
		for r, row := range rows {
			c.values[r] = row[i]
		}
		columns = append(columns, c)
	}
	return columns
}
