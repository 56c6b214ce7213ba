package store

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/position"
)

// ErrLogMoved says that the row at the mark is not the one that was read there.
var ErrLogMoved = errors.New("the log has moved back")

// A PageRequest asks for a route's next events.
type PageRequest struct {
	position.Read
	Topics string
	// Replay narrows the topics, if the route is one.
	Replay     *Replay
	MaxPayload int
	// Budget bounds the page, which still has at least one row if there is any.
	Budget lanes.Budget
	// LogRows is about how many rows the log has.
	LogRows int64
}

func (r PageRequest) owesMark() bool {
	return len(r.Holes) > 0 && r.Holes[len(r.Holes)-1].Last == r.Mark
}

// A Page is the result of one read.
type Page struct {
	// Items are the events that match the route.
	Items []*lanes.Item
	// Seqs, LastID and Through are for [position.Cursor.Advance].
	Seqs    []int64
	LastID  string
	Through int64
	// Bytes is the size of the items.
	Bytes int
	// Void says that a guard has ended, and ThawAbove is then for [position.Cursor.Thaw].
	Void      bool
	ThawAbove int64
}

// Holders lists the open transactions that have taken a sequence number.
func (s *Store) Holders(ctx context.Context) ([]position.Holder, error) {
	var (
		holders []position.Holder
		h       position.Holder
	)
	err := s.pool.Run(ctx, eachRow(db.Statement{SQL: s.holders}, func() { holders = append(holders, h) }, &h.Name, &h.XID, &h.Prepared))
	return holders, err
}

// ReadPage reads the log in one snapshot.
func (s *Store) ReadPage(ctx context.Context, request PageRequest) (Page, error) {
	scan := pageScan{request: request, Page: Page{Through: position.End}, anchored: request.Mark == 0}
	// Each row may bring twice its share of the budget. Larger payloads are fetched once it is known that they fit.
	scan.inline = int64(min(2*request.Budget.Bytes/request.Budget.Count, request.MaxPayload))
	scan.dest = append([]any{&scan.seq, &scan.size, &scan.createdAt, &scan.deliverAt, &scan.endedFloor}, scan.content.dest()...)
	statement := s.pageStatement(request, scan.inline)
	statement.Row = scan.row
	if err := s.pool.Run(ctx, statement); err != nil {
		return Page{}, err
	}
	switch {
	case scan.Void:
		return scan.Page, nil
	case len(scan.Seqs) > 0 && (scan.cut || scan.rows > request.Budget.Count):
		scan.Through = scan.Seqs[len(scan.Seqs)-1]
	case !request.Tail:
		scan.Through = request.Holes[len(request.Holes)-1].Last
	case !scan.anchored:
		return Page{}, ErrLogMoved
	}
	scan.LastID = string(scan.lastID)
	if len(scan.large) == 0 {
		return scan.Page, nil
	}
	erased, err := s.fetchPayloads(ctx, scan.large)
	scan.Items = slices.DeleteFunc(scan.Items, func(item *lanes.Item) bool { return erased[item.Seq] })
	return scan.Page, err
}

func (s *Store) pageStatement(request PageRequest, inline int64) db.Statement {
	ranges, anchor := request.Holes, int64(0)
	if request.Tail {
		ranges = append(slices.Clip(ranges), position.Range{First: request.Mark + 1, Last: position.End})
		if !request.owesMark() && request.Mark > 0 {
			anchor = request.Mark
			ranges[len(ranges)-1].First = anchor
		}
	}
	// The row at the mark is read to see that it is still there. It comes without its payload, like those of other topics.
	wanted := splice(`seq <> ? AND ?`, anchor, s.selects(request.Topics, request.Replay))
	endedFloor := raw(`-1`)
	if len(request.Guards) > 0 {
		endedFloor = splice(`(SELECT coalesce(min(v.floor), -1) FROM ? WHERE ?)`, s.table(
			columnOf("xid", request.Guards, func(g position.Guard) int64 { return g.XID }),
			columnOf("floor", request.Guards, func(g position.Guard) int64 { return g.Floor })), s.ended)
	}
	columns := splice(`seq, CASE WHEN ? THEN `+payloadSize+` ELSE -1 END, ?,
		CASE WHEN ? IS NULL THEN 0 WHEN ? > ? THEN ? ELSE 0 END, ?, ?`,
		wanted, s.micros("created_at"), s.deliverAt, s.deliverAt, s.now, s.deliverAt, endedFloor,
		selectContent(inline, wanted))
	// Drivers cache a plan by its text, and one made for an empty table reads a full one from end to end.
	return s.statement(fmt.Sprintf("/* up to 2^%d rows */ ?", bits.Len64(uint64(max(request.LogRows, 0)))),
		s.inRanges(columns, ranges, raw("TRUE"), int64(request.Budget.Count)+1))
}

type pageScan struct {
	Page
	request PageRequest
	inline  int64
	large   map[int64]*lanes.Item // whose payloads were left out

	rows          int
	previous      int64
	anchored, cut bool
	lastID        []byte

	content
	seq, size, createdAt, deliverAt, endedFloor int64
	dest                                        []any
}

func (p *pageScan) row(row db.Row) error {
	if p.rows++; p.cut || p.Void {
		return nil
	}
	if err := row.Scan(p.dest...); err != nil {
		return err
	}
	if p.endedFloor >= 0 {
		p.Void, p.ThawAbove = true, p.endedFloor
		return nil
	}
	if p.seq <= p.previous {
		return fmt.Errorf("the database returned event %d after event %d", p.seq, p.previous)
	}
	p.previous = p.seq
	if mark := p.request.Mark; !p.anchored && p.seq >= mark && p.request.Tail {
		if p.seq > mark || string(p.id) != p.request.MarkID {
			return ErrLogMoved
		}
		if p.anchored = true; !p.request.owesMark() {
			return nil
		}
	}
	if p.size >= 0 && !p.erased(p.size) {
		item := p.item(p.seq, p.createdAt, p.size, p.request.MaxPayload)
		if p.cut = len(p.Items) > 0 && p.Bytes+item.Size > p.request.Budget.Bytes; p.cut {
			return nil
		}
		p.take(item)
	}
	p.Seqs = append(p.Seqs, p.seq)
	p.lastID = append(p.lastID[:0], p.id...)
	return nil
}

func (p *pageScan) take(item *lanes.Item) {
	p.Items = append(p.Items, item)
	p.Bytes += item.Size
	switch {
	case item.Invalid != nil:
	case p.deliverAt != 0:
		item.DeliverAt = timeOf(p.deliverAt)
	case p.size > p.inline:
		if p.large == nil {
			p.large = map[int64]*lanes.Item{}
		}
		p.large[p.seq] = item
	}
}

// fetchPayloads fills in payloads by seq, and returns the events that were erased meanwhile.
// Nothing else changes a row, so another snapshot does no harm.
func (s *Store) fetchPayloads(ctx context.Context, items map[int64]*lanes.Item) (map[int64]bool, error) {
	var (
		seqs   []int64
		seq    int64
		c      content
		erased = map[int64]bool{}
	)
	for seq := range items {
		seqs = append(seqs, seq)
	}
	err := s.read(ctx, func(conn db.Conn) error {
		return conn.Run(ctx, eachRow(s.statement(`SELECT seq, event_id, content_type, payload, payload_bytes FROM `+s.events+` WHERE ?`, in(s.dialect, "seq", seqs)),
			func() {
				if item := items[seq]; item.ID == string(c.id) {
					c.copyPayload(item)
					erased[seq] = c.erased(int64(len(item.Payload)))
					delete(items, seq)
				}
			}, &seq, &c.id, &c.contentType, &c.text, &c.binary))
	})
	if err == nil && len(items) > 0 {
		return nil, ErrLogMoved
	}
	return erased, err
}

// FirstOutside returns the first event in the ranges that is for the route and of none of the other topics, or 0.
func (s *Store) FirstOutside(ctx context.Context, ranges position.Ranges, route Definition, others []string) (seq int64, err error) {
	if err := s.numberAll(ctx); err != nil {
		return 0, err
	}
	where := splice(`? AND NOT (?)`, s.selects(route.Topics, route.Replay), in(s.dialect, "topic", others))
	err = s.read(ctx, func(conn db.Conn) error {
		return conn.Run(ctx, scanning(s.statement(`?`, s.inRanges(raw("seq"), ranges, where, 1)), &seq))
	})
	return seq, err
}
