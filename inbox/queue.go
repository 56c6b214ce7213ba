package inbox

import (
	"context"
	"sync"
	"time"
)

const (
	// What one session holds in memory. One message can come on top.
	maxQueued      = 4096
	maxQueuedBytes = 16 << 20

	// batchTime is about how long the handlers of one batch may take together, so that slow ones run alone and in parallel.
	batchTime = 100 * time.Millisecond
	// serialTime is how long batches take turns after two have deadlocked over the rows that their handlers lock.
	serialTime = time.Minute
)

// A lane is the waiting messages of one topic and key. It is ready or at work, never both.
type lane struct {
	id      int64
	waiting []*message
}

// A queue hands out batches so that no key is in two at once.
type queue struct {
	mu         sync.Mutex
	room, work sync.Cond
	lanes      map[int64]*lane
	ready      []*lane
	count      int
	bytes      int
	closed     error

	most, limit int // of a batch: as configured, and at present
	working     int
	serialUntil time.Time
}

func newQueue(batch int) *queue {
	q := &queue{lanes: map[int64]*lane{}, most: batch, limit: 1}
	q.room.L, q.work.L = &q.mu, &q.mu
	return q
}

func (q *queue) full() bool { return q.count >= maxQueued || q.bytes >= maxQueuedBytes }

// add waits for room.
func (q *queue) add(ctx context.Context, m *message) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.full() {
		defer context.AfterFunc(ctx, func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.room.Broadcast()
		})()
		for q.full() && q.closed == nil {
			if err := ctx.Err(); err != nil {
				return err
			}
			q.room.Wait()
		}
	}
	if q.closed != nil {
		return q.closed
	}
	if m.lane = q.lanes[m.laneID]; m.lane == nil {
		m.lane = &lane{id: m.laneID}
		if m.laneID != 0 {
			q.lanes[m.laneID] = m.lane
		}
		q.ready = append(q.ready, m.lane)
		q.work.Signal()
	}
	m.lane.waiting = append(m.lane.waiting, m)
	q.count, q.bytes = q.count+1, q.bytes+m.size
	return nil
}

// next waits for a batch, in which the messages of a key are adjacent and in order. It returns none once the queue is closed.
func (q *queue) next() (batch []*message) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.closed == nil && (len(q.ready) == 0 || q.working > 0 && q.limit > 1 && time.Now().Before(q.serialUntil)) {
		q.work.Wait()
	}
	if q.closed != nil {
		return nil
	}
	for len(q.ready) > 0 && len(batch) < q.limit {
		l := q.ready[0]
		n := min(len(l.waiting), q.limit-len(batch))
		batch = append(batch, l.waiting[:n]...)
		clear(l.waiting[:n])
		q.ready[0], q.ready, l.waiting = nil, q.ready[1:], l.waiting[n:]
	}
	q.working++
	return batch
}

// A pace is what a batch showed about its handlers.
type pace struct {
	calls      int
	took       time.Duration
	deadlocked bool
}

// finish frees the keys of a batch.
func (q *queue) finish(batch []*message, p pace) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i, m := range batch {
		q.count, q.bytes = q.count-1, q.bytes-m.size
		switch l := m.lane; {
		case i > 0 && l == batch[i-1].lane:
		case len(l.waiting) > 0:
			q.ready = append(q.ready, l)
		default:
			delete(q.lanes, l.id)
		}
	}
	fits := q.most
	if p.calls > 0 {
		fits = int(batchTime / max(p.took/time.Duration(p.calls), time.Microsecond))
	}
	q.limit = max(min(fits, 4*q.limit, q.most), 1)
	if p.deadlocked {
		q.serialUntil = time.Now().Add(serialTime)
	}
	q.working--
	q.work.Broadcast()
	q.room.Broadcast()
}

// close gives back the waiting messages, and takes no more.
func (q *queue) close(reason error) {
	var waiting []*message
	q.mu.Lock()
	if q.closed == nil {
		q.closed = reason
		takeAll := func(l *lane) { waiting, l.waiting = append(waiting, l.waiting...), nil }
		for _, l := range q.ready {
			takeAll(l)
		}
		for _, l := range q.lanes {
			takeAll(l)
		}
	}
	q.work.Broadcast()
	q.room.Broadcast()
	q.mu.Unlock()
	for _, m := range waiting {
		m.Done(reason)
	}
}
