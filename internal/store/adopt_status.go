package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/handoff/handoff/db"
)

// tableKind marks the rows of handoff_routes that are no routes, but say how adopting a table goes:
// topics holds the [Table], and lease_until when a relay must have reported again.
const tableKind = "table"

// A Pending is the rows of one topic that wait.
type Pending struct {
	Topic string `json:"topic"`
	Rows  int64  `json:"rows"`
	// Unfit counts those that cannot be events, for a missing topic, a long name or a large payload.
	Unfit int64 `json:"unfit"`
}

// maxTopics bounds a list of topics.
const maxTopics = 100

// CountPending returns how many rows wait.
func (a *Adoption) CountPending(ctx context.Context) (rows int64, err error) {
	err = a.s.pool.Run(ctx, scanning(db.Statement{SQL: `SELECT count(*) FROM ` + a.table() + ` WHERE ` + a.pending}, &rows))
	return rows, a.explain(ctx, err, `GRANT SELECT ON %s TO %s`)
}

// PendingTopics returns the topics with the most rows that wait.
func (a *Adoption) PendingTopics(ctx context.Context, maxPayload int) (topics []Pending, err error) {
	columns, values := a.copied("")
	payload := "payload"
	if strings.Contains(columns, "payload_bytes") {
		payload = "payload_bytes"
	}
	var p Pending
	err = a.s.pool.Run(ctx, eachRow(db.Statement{SQL: fmt.Sprintf(`WITH handoff_pending (%s) AS (SELECT %s FROM %s WHERE %s)
		SELECT topic, count(*), count(CASE WHEN topic = '' OR event_id = '' OR octet_length(event_id) > 255 OR octet_length(topic) > 255
			OR octet_length(event_key) > 255 OR octet_length(event_type) > 255 OR octet_length(%s) > %d THEN 1 END)
		FROM handoff_pending GROUP BY topic ORDER BY 2 DESC, 1 LIMIT %d`, columns, values, a.table(), a.pending, payload, maxPayload, maxTopics)},
		func() { topics = append(topics, p) }, &p.Topic, &p.Rows, &p.Unfit))
	return topics, a.explain(ctx, err, `GRANT SELECT ON %s TO %s`)
}

// CountNeither returns how many rows have a status that is neither pending nor done.
func (a *Adoption) CountNeither(ctx context.Context) (rows int64, err error) {
	if a.Table.Done == "" {
		return 0, nil
	}
	err = a.s.pool.Run(ctx, scanning(db.Statement{SQL: `SELECT count(*) FROM ` + a.table() +
		` WHERE (` + a.pending + ` OR ` + a.sql.quote(a.marker.name) + ` = ` + a.done + `) IS NOT TRUE`}, &rows))
	return rows, err
}

// Condition returns the test for a pending row.
func (a *Adoption) Condition() string { return a.pending }

func reportName(table string) string { return fmt.Sprintf("(table %016x)", hashOf(table)) }

// Report records that a relay adopts the table for the time being, and what keeps it from that, if anything.
func (a *Adoption) Report(ctx context.Context, trouble string, valid time.Duration) error {
	table, _ := json.Marshal(a.Table) // Strings always encode.
	trouble = strings.ToValidUTF8(fmt.Sprintf("%.1000s", trouble), "")
	existing := `ON CONFLICT DO NOTHING`
	if a.s.name == db.MySQL {
		existing = `ON DUPLICATE KEY UPDATE name = name`
	}
	return a.s.write(ctx,
		a.s.statement(`INSERT INTO handoff_routes (name, kind, topics, destination, epoch, mark, mark_id, low)
			VALUES (?, ?, '', '', '', 0, '', 0) `+existing, reportName(a.Table.Name), tableKind),
		a.s.statement(`UPDATE handoff_routes SET topics = ?, trouble = ?, lease_until = ? + ? WHERE name = ?`,
			string(table), trouble, a.s.now, valid.Microseconds(), reportName(a.Table.Name)))
}

// A TableReport is what a relay last reported of a table.
type TableReport struct {
	Table   Table
	Trouble string
	// Current says that the relay is still at it.
	Current bool
}

// TableReports lists the tables that relays have adopted.
func (s *Store) TableReports(ctx context.Context) (reports []TableReport, err error) {
	statement := s.statement(`SELECT topics, trouble, lease_until > ? FROM handoff_routes WHERE kind = ? ORDER BY topics`, s.now, tableKind)
	statement.Row = func(row db.Row) error {
		var (
			r     TableReport
			table string
		)
		if err := row.Scan(&table, &r.Trouble, &r.Current); err != nil {
			return err
		}
		err := json.Unmarshal([]byte(table), &r.Table)
		reports = append(reports, r)
		return err
	}
	err = s.pool.Run(ctx, statement)
	return reports, err
}

// Disown removes a table's trigger and its report. The table need not exist any more.
func (s *Store) Disown(ctx context.Context, name string) (fullName string, hadTrigger bool, err error) {
	a := s.adoption(Table{Name: name})
	if err = a.find(ctx); err == nil {
		hadTrigger, err = a.SetTrigger(ctx, false)
	} else if err = fmt.Errorf("table %.200q %w", name, err); errors.Is(err, ErrTable) {
		var forgotten int64
		if s.write(ctx, counting(s.forget(name), &forgotten)) == nil && forgotten > 0 {
			return name, false, nil
		}
	}
	if err != nil {
		return "", false, err
	}
	return a.Table.Name, hadTrigger, s.write(ctx, s.forget(a.Table.Name))
}

func (s *Store) forget(table string) db.Statement {
	return s.statement(`DELETE FROM handoff_routes WHERE name = ?`, reportName(table))
}
