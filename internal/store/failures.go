package store

import (
	"context"
	"hash/fnv"
	"strconv"
	"strings"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/lanes"
)

// errorGroup is equal for errors that differ only in what names an event or a moment: words with a digit or an @,
// and quoted values in a sentence. It is 0 for no error, and has 48 bits otherwise.
func errorGroup(text string) int64 {
	if text == "" {
		return 0
	}
	shape := make([]byte, 0, len(text))
	for at := 0; at < len(text); {
		n, varies := firstWord(text[:at], text[at:])
		if !varies {
			shape = append(shape, text[at:at+n]...)
		}
		at += n
	}
	h := fnv.New64a()
	h.Write(shape)
	return int64(h.Sum64()>>16 | 1) //nolint:gosec // 48 bits.
}

// firstWord returns the length of the word, quoted value or single byte with which rest begins.
func firstWord(before, rest string) (n int, varies bool) {
	// A quote after a colon or a comma is JSON, whose strings say what is wrong.
	if quote := rest[0]; (quote == '"' || quote == '\'') && len(before) > 1 && before[len(before)-1] == ' ' && inWord(before[len(before)-2]) {
		if end := strings.IndexByte(rest[1:], quote); end >= 0 {
			return end + 2, true
		}
	}
	for n < len(rest) && inWord(rest[n]) {
		n++
	}
	return max(n, 1), strings.ContainsAny(rest[:n], "0123456789@")
}

func inWord(c byte) bool {
	return 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || c == '-' || c == '_' || c == '.' || c == '@'
}

// parseGroup returns a number that no group has for text that is no group's id.
func parseGroup(id string) int64 {
	group, err := strconv.ParseInt(id, 16, 64)
	if err != nil {
		return -1
	}
	return group
}

// An ErrorGroup is the dead events of a route that have the same error but for its numbers and ids.
type ErrorGroup struct {
	Route  string `json:"route"`
	ID     string `json:"group"`
	Events int64  `json:"events"`
	// FirstAt and LastAt are when the first and the last of them died.
	FirstAt time.Time `json:"first_at"`
	LastAt  time.Time `json:"last_at"`
	// Error, EventID and Topic are those of one of the events.
	Error   string `json:"error"`
	EventID string `json:"event_id"`
	Topic   string `json:"topic"`
}

// ErrorGroups returns the largest groups among the selected dead events.
func (s *Store) ErrorGroups(ctx context.Context, selection Selection, limit int) ([]ErrorGroup, error) {
	var (
		groups          = []ErrorGroup{}
		g               ErrorGroup
		id, first, last int64
	)
	err := s.pool.Run(ctx, eachRow(s.statement(`SELECT g.route, g.error_group, g.events, g.first_at, g.last_at, p.last_error, p.event_id, p.topic
		FROM (SELECT route, error_group, count(*) AS events, min(due_at) AS first_at, max(due_at) AS last_at, min(turn) AS turn
			FROM handoff_parked WHERE ? GROUP BY route, error_group ORDER BY count(*) DESC, min(turn) LIMIT ?) g
		JOIN handoff_parked p ON p.turn = g.turn AND p.route = g.route ORDER BY g.events DESC, g.turn`, s.where(selection, lanes.Dead), int64(limit)),
		func() {
			g.ID, g.FirstAt, g.LastAt = strconv.FormatInt(id, 16), timeOf(first), timeOf(last)
			groups = append(groups, g)
		}, &g.Route, &id, &g.Events, &first, &last, &g.Error, &g.EventID, &g.Topic))
	return groups, err
}

// keepPastErrors saves the errors that a save is about to remove, or to replace with one of another group.
func (s *Store) keepPastErrors(route string, updates []*lanes.Change, removals []int64) (statements []db.Statement) {
	var turns, unchanged []int64
	for _, change := range updates {
		if change.Error != "" {
			turns, unchanged = append(turns, change.From), append(unchanged, change.From+errorGroup(change.Error))
		}
	}
	if len(turns) > 0 {
		// The sum stands for the pair, which not every dialect can look for in a list. A person's retry has kept its own.
		statements = append(statements, s.keepErrors(splice(`? AND attempts > 0 AND NOT (?)`,
			s.ofTurns(route, turns), in(s.dialect, "turn + error_group", unchanged)), s.now, false))
	}
	if len(removals) > 0 {
		statements = append(statements, s.keepErrors(s.ofTurns(route, removals), s.now, true))
	}
	return statements
}

func (s *Store) keepErrors(rows, endedAt fragment, delivered bool) db.Statement {
	return s.statement(`INSERT INTO handoff_failures (ended_at, delivered, attempts, route, event_id, topic, event_key, last_error)
		SELECT ?, `+strconv.FormatBool(delivered)+`, attempts, route, event_id, topic, event_key, last_error
		FROM handoff_parked WHERE ? AND last_error <> ''`, endedAt, rows)
}

// A PastError is an error that an event had on a route until it got another, was retried by a person, or was delivered.
type PastError struct {
	Route, EventID string
	EndedAt        time.Time
	// Attempts is how often the event had failed by then, since it was enqueued or last retried by a person.
	Attempts  int64
	Error     string
	Delivered bool
}

// PastErrors returns those of the events, the earliest first.
func (s *Store) PastErrors(ctx context.Context, ids []string, limit int) ([]PastError, error) {
	var (
		past []PastError
		p    PastError
		at   int64
	)
	err := s.read(ctx, func(conn db.Conn) error {
		return conn.Run(ctx, eachRow(s.statement(`SELECT * FROM (SELECT route, event_id, ended_at, attempts, last_error, delivered
			FROM handoff_failures WHERE ? ORDER BY ended_at + 0 DESC LIMIT ?) newest ORDER BY ended_at, delivered`, in(s.dialect, "event_id", ids), int64(limit)),
			func() {
				p.EndedAt = timeOf(at)
				past = append(past, p)
			}, &p.Route, &p.EventID, &at, &p.Attempts, &p.Error, &p.Delivered))
	})
	return past, err
}
