package store

import (
	"context"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/position"
)

// An ErasePlan is what is stored under a key and not erased yet.
type ErasePlan struct {
	Key string `json:"key"`
	// Topic is empty for all topics.
	Topic string `json:"topic,omitempty"`
	// Events are in the log. AlreadyErased are there too, and no part of Events.
	Events        int64 `json:"events"`
	AlreadyErased int64 `json:"already_erased"`
	// Copies are parked rows, Errors the texts of past failures, and Responses those of the requests that caused the events.
	Copies    int64 `json:"copies"`
	Errors    int64 `json:"errors"`
	Responses int64 `json:"responses"`
	// Undelivered counts by route or consumer the events that erasing gives up. [Unrouted] has those that no route takes.
	Undelivered map[string]int64 `json:"undelivered"`
	// Caused counts the other events that consumers enqueued because of these. They are not erased.
	// CausedKeys are the first of their keys.
	Caused     int64      `json:"caused"`
	CausedKeys []TopicKey `json:"caused_keys"`

	// Only these events are erased. One that is enqueued later was not checked for delivery.
	logged   []loggedEvent // ascending
	ids      map[string]bool
	unlogged map[string]bool // the ids that only parked rows have
	requests map[ClaimID]bool
}

// A TopicKey is a key with its topic.
type TopicKey struct {
	Topic string `json:"topic"`
	Key   string `json:"key"`
}

type loggedEvent struct {
	seq    int64
	erased bool
}

const (
	// maxErased bounds the events of one plan, which has their ids in memory.
	maxErased     = 2_000_000
	maxCausedKeys = 20
	// eraseRows bounds the rows that one transaction changes, and the values in one statement.
	eraseRows = 200
	// erasedError takes the place of an error's text.
	erasedError = "(erased)"
)

// ofKey tests a row of the log, of the parked events or of the failures.
func (s *Store) ofKey(p *ErasePlan) fragment {
	if p.Topic == "" {
		return s.exactly("event_key", p.Key)
	}
	return splice(`? AND ?`, s.exactly("event_key", p.Key), s.exactly("topic", p.Topic))
}

// PlanErase reads the whole log, in pages, for what is stored under a key. topic may be empty.
func (s *Store) PlanErase(ctx context.Context, topic, key string) (*ErasePlan, error) {
	p := &ErasePlan{
		Key: key, Topic: topic, Undelivered: map[string]int64{}, CausedKeys: []TopicKey{},
		ids: map[string]bool{}, unlogged: map[string]bool{}, requests: map[ClaimID]bool{},
	}
	// The log and the positions come before the parked rows, so that an event that is parked meanwhile is not missed.
	for _, step := range []func(context.Context, *ErasePlan) error{s.findLogged, s.findParked, s.findCaused, s.findRequests} {
		if err := step(ctx, p); err != nil {
			return nil, err
		}
	}
	if err := s.pool.Run(ctx, scanning(s.statement(`SELECT count(*) FROM handoff_failures WHERE ? AND last_error <> ?`,
		s.ofKey(p), erasedError), &p.Errors)); err != nil {
		return nil, err
	}
	return p, s.eachResponses(ctx, p, func(blanked []*Claim) error {
		p.Responses += int64(len(blanked))
		return nil
	})
}

func (p *ErasePlan) note(id, cause string) {
	p.ids[id] = true
	if request, ok := claimBehind(cause); ok {
		p.requests[request] = true
	}
}

// A logReader is a route that reads the log, with its stored position.
type logReader struct {
	Definition
	position.Position
}

// owes reports whether the route has yet to deal with the event, if that is one of its own.
func (r logReader) owes(seq int64) bool { return !r.Has(seq) && (r.Kind == LogRoute || seq <= r.Mark) }

func (s *Store) logReaders(ctx context.Context) ([]logReader, error) {
	routes, err := s.Routes(ctx)
	if err != nil {
		return nil, err
	}
	var readers []logReader
	for _, route := range routes {
		if route.Kind == InboxRoute {
			continue
		}
		reader := logReader{Definition: route.Definition}
		if err := s.pool.Run(ctx, s.selectPosition(route.Name, &reader.Position)); err != nil {
			return nil, err
		}
		readers = append(readers, reader)
	}
	return readers, nil
}

func (s *Store) findLogged(ctx context.Context, p *ErasePlan) error {
	readers, err := s.logReaders(ctx)
	if err != nil {
		return err
	}
	var (
		e         loggedEvent
		id, cause string
		takes     = make([]bool, len(readers))
		columns   = []fragment{splice(`seq, ?, event_id, coalesce(cause, '')`, flag(isErased))}
		dest      = []any{&e.seq, &e.erased, &id, &cause}
	)
	for i, reader := range readers {
		columns, dest = append(columns, flag(s.selects(reader.Topics, reader.Replay))), append(dest, &takes[i])
	}
	return s.scanLog(ctx, 1, join(", ", columns), s.ofKey(p), func() error {
		if len(p.logged) == maxErased {
			return refuse("the key has over %d events, which is more than can be erased at once; choose one topic at a time", maxErased)
		}
		p.note(id, cause)
		if p.logged = append(p.logged, e); e.erased {
			p.AlreadyErased++
			return nil
		}
		if p.Events++; !slices.Contains(takes, true) {
			p.Undelivered[Unrouted]++
		}
		for i, reader := range readers {
			if takes[i] && reader.owes(e.seq) {
				p.Undelivered[reader.Name]++
			}
		}
		return nil
	}, dest...)
}

// unerased tests for a parked row on which erasing has anything left to do.
var unerased = splice(`NOT (? AND state = 'skipped' AND last_error = ?)`, isErased, erasedError)

func (s *Store) findParked(ctx context.Context, p *ErasePlan) error {
	var (
		route, state, id, cause string
		left                    bool
	)
	return s.pool.Run(ctx, eachRow(s.statement(`SELECT route, state, event_id, coalesce(cause, ''), ? FROM handoff_parked WHERE ?`,
		flag(unerased), s.ofKey(p)), func() {
		if !p.ids[id] {
			p.unlogged[id] = true
		}
		if p.note(id, cause); left {
			p.Copies++
		}
		if lanes.State(state) != lanes.Skipped {
			p.Undelivered[route]++
		}
	}, &route, &state, &id, &cause, &left))
}

func (s *Store) findCaused(ctx context.Context, p *ErasePlan) error {
	if len(p.ids) == 0 {
		return nil
	}
	first, causes := int64(1), raw(`cause IS NOT NULL`)
	if len(p.unlogged) == 0 {
		first = p.logged[0].seq
	}
	if len(p.ids) <= eraseRows {
		causes = in(s.dialect, "cause", slices.Collect(maps.Keys(p.ids)))
	}
	var (
		other TopicKey
		cause string
	)
	return s.scanLog(ctx, first, raw(`topic, coalesce(event_key, ''), cause`),
		splice(`? AND NOT ? AND NOT ?`, causes, flag(s.ofKey(p)), isErased), func() error {
			if !p.ids[cause] {
				return nil
			}
			if p.Caused++; len(p.CausedKeys) < maxCausedKeys && !slices.Contains(p.CausedKeys, other) {
				p.CausedKeys = append(p.CausedKeys, other)
			}
			return nil
		}, &other.Topic, &other.Key, &cause)
}

// findRequests adds those whose events are gone, since claims outlast them.
func (s *Store) findRequests(ctx context.Context, p *ErasePlan) error {
	var id ClaimID
	return s.pool.Run(ctx, eachRow(s.statement(`SELECT high, low FROM handoff_claims WHERE ?`, s.contains("event_keys", keyTie(p.Topic, p.Key))),
		func() { p.requests[id] = true }, &id.high, &id.low))
}

// eachResponses passes on, a few at a time, the claims whose responses are not blank, each with its blank form as Result.
func (s *Store) eachResponses(ctx context.Context, p *ErasePlan, use func(blanked []*Claim) error) error {
	for ids := range slices.Chunk(slices.Collect(maps.Keys(p.requests)), eraseRows) {
		found := map[ClaimID]*Claim{}
		if err := s.read(ctx, func(conn db.Conn) error { return conn.Run(ctx, s.selectClaims(s.amongClaims(ids), found)) }); err != nil {
			return err
		}
		var blanked []*Claim
		for _, id := range ids {
			c := found[id]
			if c == nil || len(c.Result) == 0 {
				continue
			}
			blank, err := blankResponse(c.Result)
			if err != nil {
				return err
			}
			if len(blank) < len(c.Result) {
				c.Result, blanked = blank, append(blanked, c)
			}
		}
		if len(blanked) == 0 {
			continue
		}
		if err := use(blanked); err != nil {
			return err
		}
	}
	return nil
}

// ResponseFormat is the first byte of a stored response. Then come the status and the number of header lines, as varints.
const ResponseFormat = 1

// blankResponse returns the response with its status, and neither headers nor body.
func blankResponse(stored []byte) ([]byte, error) {
	_, size := binary.Uvarint(stored[1:])
	if stored[0] != ResponseFormat || size <= 0 {
		return nil, refuse("a stored response is damaged, or was written by a newer Handoff; erase with that version")
	}
	return append(slices.Clone(stored[:1+size]), 0), nil
}
