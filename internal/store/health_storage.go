package store

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/handoff/handoff/db"
)

// Sizes are estimates of the room that the tables take.
type Sizes struct {
	// Tables has the largest first.
	Tables []TableSize `json:"tables"`
	// Sampled says that the bytes come from a sample of rows and leave out the indexes. Otherwise they are the catalogue's.
	Sampled bool `json:"sampled"`
	// These are for SQLite: the whole file, the part of it that is free for new rows, and its write-ahead log.
	FileBytes int64 `json:"file_bytes,omitempty"`
	FreeBytes int64 `json:"free_bytes,omitempty"`
	WALBytes  int64 `json:"wal_bytes,omitempty"`
}

// A TableSize is about how large a table is.
type TableSize struct {
	Name  string `json:"name"`
	Rows  int64  `json:"rows"`
	Bytes int64  `json:"bytes"`
}

// from returns the statement that adds the tables of a query, which yields name, rows and bytes.
func (sizes *Sizes) from(query string) db.Statement {
	var t TableSize
	return eachRow(db.Statement{SQL: query}, func() { sizes.Tables = append(sizes.Tables, t) }, &t.Name, &t.Rows, &t.Bytes)
}

// Sizes returns those of the tables that exist.
func (s *Store) Sizes(ctx context.Context) (Sizes, error) {
	sizes, err := s.health().sizes(ctx, s)
	slices.SortFunc(sizes.Tables, func(a, b TableSize) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Name, b.Name)) })
	return sizes, err
}

// A Slot is a replication slot that nobody reads, for which PostgreSQL keeps Bytes of its write-ahead log.
type Slot struct {
	Name  string
	Bytes int64
	// Drop is the statement that removes it.
	Drop string
}

// IdleSlots returns those of the whole server, since they all fill the same disk.
func (s *Store) IdleSlots(ctx context.Context) (slots []Slot, err error) {
	var slot Slot
	if query := s.health().idleSlots; query != "" {
		err = s.pool.Run(ctx, eachRow(db.Statement{SQL: query}, func() { slots = append(slots, slot) }, &slot.Name, &slot.Bytes, &slot.Drop))
	}
	return slots, err
}

// Ages say how long things have been kept. Each is 0 if there is no such thing.
type Ages struct {
	// Event is the age of the first event in the log.
	Event time.Duration
	// Needed has, for each route that reads the log, the age of the first event that retention must keep for it.
	Needed map[string]time.Duration
	// ExpiredClaim is how long ago the first claim expired that is still there.
	ExpiredClaim time.Duration
}

// Ages reads one row for each.
func (s *Store) Ages(ctx context.Context, routes []Route) (Ages, error) {
	var (
		ages   = Ages{Needed: map[string]time.Duration{}}
		micros int64
	)
	age := func() time.Duration { return time.Duration(max(micros, 0)) * time.Microsecond }
	first := func(then func(), from fragment) db.Statement {
		return eachRow(s.statement(`SELECT ? - ? FROM ? LIMIT 1`, s.now, s.micros("created_at"), from), then, &micros)
	}
	statements := []db.Statement{
		first(func() { ages.Event = age() }, raw(`handoff_events ORDER BY `+s.health().arrival)),
		eachRow(s.statement(`SELECT coalesce(? - min(expires_at), 0) FROM handoff_claims`, s.now), func() { ages.ExpiredClaim = age() }, &micros),
	}
	for _, r := range routes {
		if r.Kind == InboxRoute {
			continue
		}
		ages.Needed[r.Name] = 0
		// A route keeps the row at its mark only to recognise the log by.
		statements = append(statements, first(func() { ages.Needed[r.Name] = age() },
			splice(s.events+` WHERE seq >= ? AND seq <> ? ORDER BY seq`, r.Low, r.Mark)))
	}
	if s.numbered {
		// Every route needs the rows without a number.
		statements = append(statements, first(func() {
			for name, needed := range ages.Needed {
				ages.Needed[name] = max(needed, age())
			}
		}, s.unnumberedRows(raw("TRUE"))))
	}
	err := s.read(ctx, func(conn db.Conn) error { return conn.Run(ctx, statements...) })
	return ages, err
}

// SampleRows is how many events [Store.SampleTopics] reads at each end of the log.
const SampleRows = 1000

// A SampledTopic is a topic, and for each filter whether that takes it.
type SampledTopic struct {
	Name  string
	Taken []bool
}

// SampleTopics returns the topics of the oldest and the newest events, by name.
func (s *Store) SampleTopics(ctx context.Context, filters []string) (topics []SampledTopic, err error) {
	var (
		name    string
		taken   = make([]bool, len(filters))
		dest    = []any{&name}
		columns = []fragment{raw(`topic`)}
	)
	for i, filter := range filters {
		dest, columns = append(dest, &taken[i]), append(columns, s.matches(filter))
	}
	end := func(direction string) fragment {
		return splice(`SELECT topic FROM (SELECT topic FROM handoff_events ORDER BY `+s.health().arrival+direction+` LIMIT ?) e`, int64(SampleRows))
	}
	err = s.read(ctx, func(conn db.Conn) error {
		return conn.Run(ctx, eachRow(s.statement(`SELECT ? FROM (? UNION ?) sample ORDER BY topic`, join(", ", columns), end(` ASC`), end(` DESC`)),
			func() { topics = append(topics, SampledTopic{name, slices.Clone(taken)}) }, dest...))
	})
	return topics, err
}

// CountUnrouted counts the dead events that no route took, up to most.
func (s *Store) CountUnrouted(ctx context.Context, most int64) (n int64, err error) {
	err = s.read(ctx, func(conn db.Conn) error {
		return conn.Run(ctx, scanning(s.statement(`SELECT count(*) FROM (SELECT 1 AS one FROM handoff_parked
			WHERE route = ? AND state = 'dead' AND due_at IS NOT NULL ORDER BY due_at LIMIT ?) dead`, Unrouted, most), &n))
	})
	return n, err
}
