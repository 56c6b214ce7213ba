package store

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/position"
)

// A Query finds the events that have one of the ids, keys or causes.
type Query struct {
	IDs, Keys, Causes []string
	// After, if known, lies below the seq of all of them.
	After int64
	Limit int
	// Payload is how much of each payload to read, in characters or bytes. With 0 there are no headers either.
	Payload int
}

// An Entry is an event as a search finds it. Its Seq is 0 until it is numbered.
type Entry struct {
	event.Event
	// Size is that of the whole payload.
	Size int64
}

// terms returns what the query looks for, and drops what no event can have.
func (q *Query) terms() []string {
	for _, list := range []*[]string{&q.IDs, &q.Keys, &q.Causes} {
		*list = slices.DeleteFunc(slices.Clone(*list), func(term string) bool { return term == "" || !event.IsText(term) })
	}
	return slices.Concat(q.IDs, q.Keys, q.Causes)
}

func (q Query) test() fragment {
	var tests []fragment
	for i, list := range [][]string{q.IDs, q.Keys, q.Causes} {
		if len(list) > 0 {
			tests = append(tests, splice([]string{"event_id", "event_key", "cause"}[i]+` IN (`+placeholderList(len(list))+`)`, anys(list)...))
		}
	}
	return splice(`(?)`, join(" OR ", tests))
}

func anys(list []string) []any {
	all := make([]any, len(list))
	for i, text := range list {
		all[i] = text
	}
	return all
}

// finds repeats the test, since MySQL's comparison ignores trailing spaces.
func (q Query) finds(e *Entry) bool {
	return slices.Contains(q.IDs, e.ID) || slices.Contains(q.Keys, e.Key) || slices.Contains(q.Causes, e.Cause)
}

// columns are contentColumns with as much of the payload as the query wants.
func (q Query) columns() fragment {
	if q.Payload == 0 {
		return raw(`event_id, topic, event_key, event_type, content_type, cause, NULL, NULL, NULL`)
	}
	return raw(fmt.Sprintf(`event_id, topic, event_key, event_type, content_type, cause, headers,
		substr(payload, 1, %[1]d), substr(payload_bytes, 1, %[1]d)`, q.Payload))
}

// entryScan receives seq, time, size and [Query.columns].
type entryScan struct {
	content
	seq, createdAt, size int64
}

func (c *entryScan) dest(more ...any) []any {
	return slices.Concat([]any{&c.seq, &c.createdAt, &c.size}, c.content.dest(), more)
}

func (c *entryScan) entry() Entry {
	return Entry{c.item(c.seq, c.createdAt, 0, math.MaxInt).Event, c.size}
}

// blocksAtOnce bounds one read of the blocks that the index names.
const blocksAtOnce = 64

// SearchLog returns the newest events of the log that the query finds, the newest first.
func (s *Store) SearchLog(ctx context.Context, q Query) ([]Entry, error) {
	terms := q.terms()
	if len(terms) == 0 {
		return nil, nil
	}
	var (
		found              []Entry
		c                  entryScan
		indexed, deliverAt int64
		columns            = splice(`coalesce(seq, 0), ?, `+payloadSize+`, ?, coalesce(?, 0)`, s.micros("created_at"), q.columns(), s.deliverAt)
	)
	collect := func(query fragment) db.Statement {
		return eachRow(s.statement(`?`, query), func() {
			// A row can get its number between two statements.
			if e := c.entry(); q.finds(&e) && !slices.ContainsFunc(found, func(f Entry) bool { return f.Seq == 0 && f.ID == e.ID && f.Time.Equal(e.Time) }) {
				e.DeliverAt = timeOf(deliverAt)
				found = append(found, e)
			}
		}, c.dest(&deliverAt)...)
	}
	if err := s.pool.Run(ctx, scanning(s.statement(`SELECT index_seq FROM handoff_log WHERE id = 1`), &indexed)); err != nil {
		return nil, err
	}
	var newest []db.Statement
	if s.numbered {
		newest = append(newest, collect(splice(`SELECT ? FROM ? DESC LIMIT ?`, columns, s.unnumberedRows(q.test()), int64(q.Limit))))
	}
	newest = append(newest, collect(splice(`SELECT ? FROM `+s.events+` WHERE seq > ? AND ? ORDER BY seq DESC LIMIT ?`,
		columns, max(indexed, q.After), q.test(), int64(q.Limit))))
	if err := s.read(ctx, func(conn db.Conn) error { return conn.Run(ctx, newest...) }); err != nil {
		return nil, err
	}
	var (
		blocks position.Ranges
		err    error
	)
	if len(found) < q.Limit && indexed > q.After {
		blocks, err = s.blocksWith(ctx, terms, q.After, indexed)
	}
	for err == nil && len(found) < q.Limit && len(blocks) > 0 {
		from, have := max(len(blocks)-min(blocksAtOnce, q.Limit-len(found)), 0), len(found)
		err = s.pool.Run(ctx, collect(s.inRanges(columns, blocks[from:], q.test(), position.End)))
		slices.SortFunc(found[have:], func(a, b Entry) int { return cmp.Compare(b.Seq, a.Seq) })
		blocks = blocks[:from]
	}
	return found[:min(len(found), q.Limit)], err
}

// A Copy is a parked row.
type Copy struct {
	Entry
	Route    string
	State    lanes.State
	Attempts int64
	Error    string
	// At is when it is due, or when it died or was skipped.
	At time.Time
	// First is the id of the event that it waits for, if it is queued.
	First string
}

// SearchParked returns the newest parked rows that the query finds. Consumers and dead events keep those that no log has.
func (s *Store) SearchParked(ctx context.Context, q Query) ([]Copy, error) {
	if len(q.terms()) == 0 {
		return nil, nil
	}
	var (
		copies []Copy
		one    Copy
		c      entryScan
		at     int64
	)
	err := s.pool.Run(ctx, eachRow(s.statement(`SELECT seq, created_at, size, ?, route, state, attempts, last_error, coalesce(due_at, 0),
			coalesce(CASE WHEN state = 'queued' THEN (SELECT q.event_id FROM `+s.ofLane+` LIMIT 1) END, '')
		FROM (SELECT p.* FROM (SELECT turn, route FROM handoff_parked WHERE ? ORDER BY created_at DESC, turn DESC LIMIT ?) found
			JOIN handoff_parked p ON p.turn = found.turn AND p.route = found.route) v ORDER BY created_at DESC, turn DESC`,
		q.columns(), q.test(), int64(q.Limit)),
		func() {
			one.Entry, one.At, one.Attempts = c.entry(), timeOf(at), max(one.Attempts, 0)
			copies = append(copies, one)
		}, c.dest(&one.Route, (*string)(&one.State), &one.Attempts, &one.Error, &at, &one.First)...))
	return copies, err
}

// A Reading is how far a route has come, and which of some topics it takes.
type Reading struct {
	position.Position
	Takes map[string]bool
}

// ReadingOf looks at a route of the log. The events are from [Store.SearchLog].
func (s *Store) ReadingOf(ctx context.Context, route Definition, events []Entry) (Reading, error) {
	r := Reading{Takes: map[string]bool{}}
	statements := []db.Statement{s.selectPosition(route.Name, &r.Position)}
	var takes bool
	for _, e := range events {
		if _, asked := r.Takes[e.Topic]; !asked {
			r.Takes[e.Topic] = false
			statements = append(statements, eachRow(s.statement(`SELECT ? FROM (SELECT ? AS topic) t`, s.matches(route.Topics), splice(s.topicValue, e.Topic)),
				func() { r.Takes[e.Topic] = takes }, &takes))
		}
	}
	return r, s.pool.Run(ctx, statements...)
}

// A Request is what the claim of an HTTP request tells. Its key, scope and path are not stored.
type Request struct {
	// ID is the cause of its events.
	ID     string    `json:"id"`
	At     time.Time `json:"at"`
	Status int       `json:"status"`
}

// RequestsWithKey returns the newest requests that had the idempotency key, in any scope.
func (s *Store) RequestsWithKey(ctx context.Context, key string, limit int) ([]Request, error) {
	return s.requests(ctx, splice(`high BETWEEN ? AND ?`, keyPrefix(key), keyPrefix(key)|scopeBits), limit)
}

// RequestsBehind returns the requests among the causes.
func (s *Store) RequestsBehind(ctx context.Context, causes []string) ([]Request, error) {
	var ids []ClaimID
	for _, cause := range causes {
		if id, ok := claimBehind(cause); ok {
			ids = append(ids, id)
		}
	}
	if len(ids) == 0 {
		return nil, nil
	}
	return s.requests(ctx, s.amongClaims(ids), len(ids))
}

func (s *Store) requests(ctx context.Context, test fragment, limit int) (requests []Request, err error) {
	var (
		id   ClaimID
		at   int64
		head []byte // of the stored response: its format, and its status as a varint
	)
	err = s.read(ctx, func(conn db.Conn) error {
		return conn.Run(ctx, eachRow(s.statement(`SELECT high, low, created_at, substr(result, 1, 3) FROM handoff_claims
			WHERE ? AND length(result) >= 3 ORDER BY created_at DESC LIMIT ?`, test, int64(limit)),
			func() {
				status, _ := binary.Uvarint(head[1:])
				requests = append(requests, Request{id.Cause(), timeOf(at), int(status)}) //nolint:gosec // At most 14 bits.
			}, &id.high, &id.low, &at, &head))
	})
	return requests, err
}

// Applied returns when each consumer applied each event id, for those that it has claimed by their id.
func (s *Store) Applied(ctx context.Context, consumers, ids []string) (map[[2]string]time.Time, error) {
	var (
		pairs   = map[ClaimID][2]string{}
		claims  []ClaimID
		found   = map[ClaimID]*Claim{}
		applied = map[[2]string]time.Time{}
	)
	for _, consumer := range consumers {
		for _, id := range ids {
			claim := InboxClaim(consumer, &event.Event{ID: id}, "").ID
			pairs[claim], claims = [2]string{consumer, id}, append(claims, claim)
		}
	}
	if len(claims) == 0 {
		return applied, nil
	}
	err := s.read(ctx, func(conn db.Conn) error { return conn.Run(ctx, s.selectClaims(s.amongClaims(claims), found)) })
	for id, claim := range found {
		applied[pairs[id]] = claim.CreatedAt
	}
	return applied, err
}
