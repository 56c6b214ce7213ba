package store

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/lanes"
)

// Held reports for each item whether its key has parked events on the route.
func (s *Store) Held(ctx context.Context, route string, items []*lanes.Item) (held []bool, err error) {
	err = s.read(ctx, func(conn db.Conn) error {
		held, err = s.held(ctx, conn, route, items)
		return err
	})
	return held, err
}

func (s *Store) held(ctx context.Context, conn db.Conn, route string, items []*lanes.Item) ([]bool, error) {
	var (
		ids   = make([]int64, len(items))
		known = map[[2]string]int64{}
		found = map[int64]bool{}
		id    int64
	)
	for i, item := range items {
		key := [2]string{item.Topic, item.Key}
		if ids[i] = known[key]; ids[i] == 0 {
			ids[i] = lanes.ID(route, item.Topic, item.Key)
			known[key] = ids[i]
		}
	}
	err := conn.Run(ctx, eachRow(s.selectHeld(slices.Collect(maps.Values(known))), func() { found[id] = true }, &id))
	held := make([]bool, len(items))
	for i, id := range ids {
		held[i] = found[id]
	}
	return held, err
}

// A LoadRequest asks for a route's parked events that are due.
type LoadRequest struct {
	Route      string
	MaxPayload int
	// Budget bounds the result. With a count of 0, only Holds and NextDue are worked out.
	Budget lanes.Budget
	// Loaded are the rows that the route has in memory.
	Loaded map[int64]bool
	// Except are topics to pass over.
	Except []string
}

// A Load is parked events that are due.
type Load struct {
	Lanes []LoadedLane
	// Delayed are delayed events that have come due, and Held says for each whether its key has parked events.
	Delayed []*lanes.Item
	Held    []bool
	// Rows and Bytes are the amount loaded, and More says that the budget may have left some out.
	Rows, Bytes int
	More        bool
	// Holds says that the route may have parked events that hold a key.
	Holds bool
	// NextDue is the wait until another row comes due, or 0 if none will.
	NextDue time.Duration
}

// A LoadedLane is the first parked events of a key, and whether they are all of them.
type LoadedLane struct {
	Items    []*lanes.Item
	Complete bool
}

// A dueLane is rows to load together, before their content is read.
type dueLane struct {
	id       int64
	rows     []dueRow
	delayed  bool
	failed   bool // its first event has failed before and may well again, so the others are not worth loading yet
	complete bool
}

type dueRow struct{ turn, size int64 }

// maxPerLane bounds the rows loaded for one key, so that a slow key leaves room for others.
const maxPerLane = 256

// LoadDue reads a route's parked events that are due, those that have waited longest first.
func (s *Store) LoadDue(ctx context.Context, request LoadRequest) (load Load, err error) {
	err = s.read(ctx, func(conn db.Conn) error {
		due, err := s.dueFirsts(ctx, conn, request, &load)
		if err != nil || len(due) == 0 {
			return err
		}
		if err := s.dueFollowers(ctx, conn, request, due); err != nil {
			return err
		}
		if err := s.dueContent(ctx, conn, request, load.fit(due, request.Budget.Bytes), &load); err != nil || len(load.Delayed) == 0 {
			return err
		}
		load.Held, err = s.held(ctx, conn, request.Route, load.Delayed)
		return err
	})
	return load, err
}

func (s *Store) dueFirsts(ctx context.Context, conn db.Conn, request LoadRequest, load *Load) ([]*dueLane, error) {
	var (
		due           []*dueLane
		row           dueRow
		id, attempts  int64
		now, upcoming int64
	)
	// One reading of the clock for all statements, or a row could come due between them and be missed by both.
	if err := conn.Run(ctx, scanning(s.statement(`SELECT ?`, s.now), &now)); err != nil {
		return nil, err
	}
	wanted := raw("TRUE")
	if len(request.Except) > 0 {
		wanted = splice(`NOT (?)`, in(s.dialect, "topic", request.Except))
	}
	var statements []db.Statement
	for _, state := range []lanes.State{lanes.Retrying, lanes.Delayed} {
		// Half each, so that neither kind starves the other.
		room := (request.Budget.Count + 1) / 2
		if load.More = room == 0; room > 0 {
			statements = append(statements, eachRow(s.statement(`SELECT turn, size, coalesce(lane, 0), attempts FROM handoff_parked
				WHERE route = ? AND state = ? AND due_at <= ? AND ? ORDER BY due_at LIMIT ?`,
				request.Route, string(state), now, wanted, int64(room+len(request.Loaded))),
				func() {
					if !request.Loaded[row.turn] && room > 0 {
						due = append(due, &dueLane{id: id, rows: []dueRow{row}, delayed: state == lanes.Delayed, failed: attempts > 0})
						room--
						load.More = load.More || room == 0
					}
				}, &row.turn, &row.size, &id, &attempts))
		}
		statements = append(statements, eachRow(s.statement(`SELECT due_at FROM handoff_parked
			WHERE route = ? AND state = ? AND due_at > ? ORDER BY due_at LIMIT 1`, request.Route, string(state), now),
			func() {
				// An hour at most, since a Duration ends after 292 years.
				if wait := time.Duration(min(upcoming-now, 3600e6)) * time.Microsecond; load.NextDue == 0 || wait < load.NextDue {
					load.NextDue = wait
				}
			}, &upcoming))
	}
	for _, state := range []lanes.State{lanes.Retrying, lanes.Dead} {
		statements = append(statements, eachRow(s.selectFirstDue(request.Route, state), func() { load.Holds = true }, &upcoming))
	}
	err := conn.Run(ctx, statements...)
	return due, err
}

func (s *Store) selectFirstDue(route string, state lanes.State) db.Statement {
	return s.statement(`SELECT due_at FROM handoff_parked WHERE route = ? AND state = ? AND due_at IS NOT NULL ORDER BY due_at LIMIT 1`,
		route, string(state))
}

// dueFollowers adds to each lane the rows behind its first.
func (s *Store) dueFollowers(ctx context.Context, conn db.Conn, request LoadRequest, due []*dueLane) error {
	byID := map[int64]*dueLane{}
	for _, lane := range due {
		if lane.id != 0 && !lane.failed {
			lane.rows, byID[lane.id] = nil, lane
		}
	}
	if len(byID) == 0 {
		return nil
	}
	var (
		row  dueRow
		id   int64
		most = min(max(request.Budget.Count/len(due), 2), maxPerLane)
	)
	err := conn.Run(ctx, eachRow(s.statement(`?`, s.laneFronts(request.Route, slices.Collect(maps.Keys(byID)), int64(most))),
		func() { byID[id].rows = append(byID[id].rows, row) }, &id, &row.turn, &row.size))
	for _, lane := range byID {
		slices.SortFunc(lane.rows, func(a, b dueRow) int { return int(a.turn - b.turn) })
		lane.complete = len(lane.rows) < most
	}
	return err
}

// fit cuts the lanes to the budget, giving each its first row before any gets its second, and drops the empty ones.
func (load *Load) fit(due []*dueLane, budget int) []*dueLane {
	kept := make([]int, len(due))
	for depth, grew := 0, true; grew; depth++ {
		grew = false
		for i, lane := range due {
			if kept[i] < depth || depth >= len(lane.rows) {
				continue
			}
			size := int(lane.rows[depth].size) + itemOverhead
			if load.Rows > 0 && load.Bytes+size > budget {
				load.More = true
				continue
			}
			kept[i], load.Rows, load.Bytes, grew = depth+1, load.Rows+1, load.Bytes+size, true
		}
	}
	for i, lane := range due {
		lane.complete = lane.complete && kept[i] == len(lane.rows)
		lane.rows = lane.rows[:kept[i]]
	}
	return slices.DeleteFunc(due, func(lane *dueLane) bool { return len(lane.rows) == 0 })
}

func (s *Store) dueContent(ctx context.Context, conn db.Conn, request LoadRequest, due []*dueLane, load *Load) error {
	var turns []int64
	for _, lane := range due {
		for _, row := range lane.rows {
			turns = append(turns, row.turn)
		}
	}
	var (
		items                                = make(map[int64]*lanes.Item, len(turns))
		turn, seq, createdAt, size, attempts int64
		c                                    content
	)
	if err := conn.Run(ctx, eachRow(s.statement(`SELECT turn, seq, created_at, size, attempts, ? FROM handoff_parked WHERE ? AND route = ?`,
		selectContent(int64(request.MaxPayload), raw("TRUE")), in(s.dialect, "turn", turns), request.Route),
		func() {
			item := c.item(seq, createdAt, size, request.MaxPayload)
			item.Turn, item.Attempts, items[turn] = turn, int(attempts), item
		}, append([]any{&turn, &seq, &createdAt, &size, &attempts}, c.dest()...)...)); err != nil {
		return err
	}
	if len(items) < len(turns) {
		return ErrLeaseLost // Only deleting the route removes rows that are due.
	}
	for _, lane := range due {
		loaded := LoadedLane{Complete: lane.complete}
		for _, row := range lane.rows {
			loaded.Items = append(loaded.Items, items[row.turn])
		}
		if lane.delayed {
			loaded.Items[0].Loose = true
			load.Delayed = append(load.Delayed, loaded.Items[0])
		} else {
			load.Lanes = append(load.Lanes, loaded)
		}
	}
	return nil
}
