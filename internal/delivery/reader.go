package delivery

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/position"
	"github.com/handoff/handoff/internal/store"
)

// pageBudget bounds one read of the log.
var pageBudget = lanes.Budget{Count: 4096, Bytes: 4 << 20}

// A sizer sets the number of rows to ask for, so that about a budget's bytes come back.
type sizer struct{ rows int }

func (z *sizer) budget(most lanes.Budget) lanes.Budget {
	if z.rows == 0 {
		z.rows = 256
	}
	return lanes.Budget{Count: min(z.rows, most.Count), Bytes: most.Bytes}
}

func (z *sizer) note(rows, bytes int, most lanes.Budget) {
	if rows > 0 {
		z.rows = max(4, most.Bytes/max(bytes/rows, 1))
	}
}

// A reader follows the log for one route. Its methods are called one at a time, off the session's loop.
type reader struct {
	store      *store.Store
	route      store.Definition
	maxPayload int
	logRows    *atomic.Int64

	lateRows bool
	cursor   *position.Cursor
	size     sizer
	listed   time.Time
	first    int64 // the mark at the start
	// behind says that the last read was cut short, and unnumbered that the last numbering was.
	behind, unnumbered bool
}

// A page is the result of a reader's job.
type page struct {
	items    []*lanes.Item
	held     []bool // for each item, or nil if none is
	bytes    int    // of the items
	progress position.Progress
	moved    bool // whether progress differs from the last page's
	rows     int  // of any topic
	more     bool
	last     bool  // of a replay
	through  int64 // the number up to which nothing was left out
	// hasNewest says that the row of the last notice has been read, and complete that nothing else is awaited.
	hasNewest, complete bool
	err                 error
}

const (
	// listEvery is how long a hole waits for a listing of the open transactions, unless there are manyHoles.
	listEvery = 100 * time.Millisecond
	manyHoles = 128
)

// read returns the next events. checkHeld says that some keys may have parked events,
// and newest is the row of the last notice.
func (r *reader) read(ctx context.Context, checkHeld bool, newest int64) page {
	ctx, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	var (
		read     store.Page
		numbered position.Position
		err      error
	)
	wasBehind := r.behind
	if !wasBehind && r.route.Replay == nil {
		numbered, r.unnumbered, err = r.store.Number(ctx)
	}
	if err == nil {
		read, err = r.next(ctx)
	}
	if err != nil {
		return page{err: fmt.Errorf("reading the log: %w", err)}
	}
	r.behind = read.Through != position.End
	p := page{items: read.Items, bytes: read.Bytes, rows: len(read.Seqs), more: r.behind || r.unnumbered, through: read.Through}
	p.moved = r.cursor.Advance(read.Seqs, read.LastID, read.Through)
	p.progress = r.cursor.Progress
	if p.hasNewest = newest <= r.cursor.Mark(); r.store.Numbered() {
		p.hasNewest = newest == 0 || numbered.Has(newest)
	}
	hot, cold := r.cursor.Holes()
	p.complete = p.hasNewest && !wasBehind && hot+cold == 0
	p.last = r.route.Replay != nil && hot == 0
	r.size.note(len(read.Seqs), read.Bytes, pageBudget)
	if checkHeld && len(p.items) > 0 {
		if p.held, err = r.store.Held(ctx, r.route.Name, p.items); err != nil {
			p.err = fmt.Errorf("looking up held keys: %w", err)
		}
	}
	return p
}

func (r *reader) next(ctx context.Context) (store.Page, error) {
	for {
		if hot, _ := r.cursor.Holes(); r.lateRows && (hot > manyHoles || hot > 0 && time.Since(r.listed) > listEvery) {
			holders, err := r.store.Holders(ctx)
			if err != nil {
				return store.Page{}, err
			}
			r.cursor.List(holders)
			r.listed = time.Now()
		}
		next := r.cursor.Next()
		next.Tail = next.Tail && r.route.Replay == nil
		read, err := r.store.ReadPage(ctx, store.PageRequest{
			Read: next, Topics: r.route.Topics, Replay: r.route.Replay, MaxPayload: r.maxPayload, Budget: r.size.budget(pageBudget),
			LogRows: max(r.logRows.Load(), min(r.cursor.Mark()-r.first, 1<<16)),
		})
		if err != nil || !read.Void {
			return read, err
		}
		r.cursor.Thaw(read.ThawAbove)
		r.listed = time.Time{}
	}
}

// lookAhead returns the first unread event whose topic is not down, or 0.
func (r *reader) lookAhead(ctx context.Context, down []string) int64 {
	ctx, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	p := r.cursor.Position(nil)
	unread := p.Owed
	if r.route.Replay == nil {
		unread = p.Unseen()
	}
	seq, err := r.store.FirstOutside(ctx, unread, r.route, down)
	if err != nil {
		return r.cursor.Mark() + 1 // In doubt read on. A database that is really down fails that read too.
	}
	return seq
}
