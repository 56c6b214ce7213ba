package delivery

import (
	"context"
	"time"

	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/position"
)

// The log is polled: NOTIFY in the writers' transactions would halve their throughput.
// The interval grows with the time since the last event.
const (
	// A trickle of events is read sooner than a flood, where each read would take the processor from writers.
	tricklePoll = 250 * time.Microsecond
	floodPoll   = time.Millisecond
	floodRows   = 4
	idlePoll    = 90 * time.Millisecond
	// safetyPoll is the interval while a stream tells of each commit. It finds a writer that bypasses the change log.
	safetyPoll = 5 * time.Minute
	// hurriedReads follow a notice without a pause: a commit is in the change log a moment before a query can see it.
	hurriedReads = 3
)

// reading is a session's state about the log.
type reading struct {
	reader      *reader // nil for a route that has only parked events, or only those left
	pages       chan page
	readRunning bool
	readAt      time.Duration
	lastRowAt   time.Duration
	feed        *feed
	noticed     bool // since the last read began
	hurry       int
	// progress covers exactly the events that were admitted to the table.
	progress position.Progress
	moved    bool // since the last save

	// While a topic that is down fills the memory, the reader looks whether others wait behind it.
	sightings    chan int64
	lookAt       time.Duration
	starving     bool
	starvedUntil int64
}

func (s *session) startRead(ctx context.Context) {
	if s.readRunning {
		return
	}
	s.table.Forget()
	room, _ := s.table.Room()
	switch {
	case s.reader == nil || s.table.Backlogged():
	case full(room):
		s.startLookAhead(ctx)
	case s.noticed || s.due(s.readAt):
		s.beginRead(ctx)
	}
}

func (s *session) beginRead(ctx context.Context) {
	s.readRunning, s.noticed = true, false
	checkHeld, trusted, newest := s.holds, s.feed.trusted(), s.feed.newest.Load()
	s.jobs.Go(func() {
		p := s.reader.read(ctx, checkHeld, newest)
		p.complete = p.complete && trusted
		s.pages <- p
	})
}

func (s *session) endRead(ctx context.Context, p page) error {
	if p.err != nil {
		return p.err
	}
	if s.readRunning = false; p.more && !p.last && s.table.MayReadOn(lanes.Budget{Count: len(p.items), Bytes: p.bytes}) {
		s.beginRead(ctx) // The database need not wait while the page is admitted.
	}
	s.now = s.tenure.now()
	for i, item := range p.items {
		s.table.Admit(item, p.held != nil && p.held[i], s.now)
	}
	s.progress, s.moved = p.progress, s.moved || p.moved
	s.starving = s.starving && p.through < s.starvedUntil
	if p.last {
		s.reader = nil
	}
	if p.rows > 0 {
		s.lastRowAt = s.now
	}
	switch s.readAt, s.hurry = s.now, s.hurry-1; {
	case p.more || !p.hasNewest && s.hurry > 0:
	case p.complete:
		s.readAt += safetyPoll
	case p.rows >= floodRows:
		s.readAt += floodPoll
	default:
		s.readAt += min(max((s.now-s.lastRowAt)/16, tricklePoll), idlePoll)
	}
	return nil
}

func (s *session) startLookAhead(ctx context.Context) {
	if s.starving || s.now < s.lookAt {
		return
	}
	s.lookAt = s.now + lanes.Patience/8
	var down []string
	worthwhile := false
	for _, outage := range s.table.Outages(s.now) {
		down = append(down, outage.Topic)
		worthwhile = worthwhile || !outage.Unreachable && s.now-outage.Since >= lanes.Patience
	}
	if worthwhile {
		s.readRunning, s.lookAt = true, s.now
		s.jobs.Go(func() { s.sightings <- s.reader.lookAhead(ctx, down) })
	}
}

func (s *session) endLookAhead(seq int64) {
	s.readRunning, s.starving, s.starvedUntil = false, seq != 0, seq
	// Finding nothing takes a scan of the backlog, which may keep the database busy for a tenth of the time.
	if now := s.tenure.now(); seq == 0 {
		s.lookAt = now + max(10*(now-s.lookAt), lanes.Patience/2)
	}
}
