package delivery

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/position"
	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/transport"
)

// What a route keeps in memory. A page or a load can come on top.
var (
	logBudget    = lanes.Budget{Count: 8192, Bytes: 8 << 20}
	parkedBudget = lanes.Budget{Count: 4096, Bytes: 8 << 20}
)

const never = time.Duration(math.MaxInt64)

// A session runs a route for the time of one lease. Any failure of the database ends it, and the next one
// starts from what is stored, so that nothing in memory outlives a failover.
type session struct {
	Config
	route  Route
	tenure *tenure
	logger *slog.Logger

	table  *lanes.Table
	sender *sender
	pace   pace
	jobs   sync.WaitGroup
	// now is the time of the loop's current turn, and wakeAt when it needs another.
	now, wakeAt time.Duration

	reading
	saving

	shedAt, reviewAt time.Duration
	outageText       atomic.Pointer[string]
}

func newSession(ctx context.Context, sup *supervisor, route Route, t *tenure, logger *slog.Logger) *session {
	limits := route.Sink.Limits()
	limits = transport.Limits{Sends: max(limits.Sends, 1), Events: max(limits.Events, 1), PerKey: max(limits.PerKey, 1)}
	lateRows := sup.Store.LateRows()
	var pace pace
	if route.Replay != nil {
		// A replay owes only numbers that its parent has settled.
		lateRows, pace = false, paceAt(route.Replay.Rate)
		limits.Sends, limits.Events = cap(route.share[0]), pace.batch(limits.Events)
	}
	cursor := position.NewCursor(t.Position, lateRows)
	s := &session{
		Config: sup.Config, route: route, tenure: t, logger: logger, pace: pace,
		sender: newSender(ctx, route, t, limits.Sends),
		table: lanes.New(lanes.Policy{
			Route: route.Name, Limits: limits, MaxAttempts: route.MaxAttempts, Backoff: route.Backoff,
			Log: logBudget, Parked: parkedBudget,
		}, t.LastTurn),
		reading: reading{feed: sup.feed, progress: cursor.Progress, pages: make(chan page, 1), sightings: make(chan int64, 1)},
		saving:  saving{holds: true, saves: make(chan saved, 1)},
	}
	if route.Kind == store.LogRoute || route.Replay != nil && len(t.Position.Owed) > 0 {
		s.reader = &reader{
			store: sup.Store, route: route.Definition, maxPayload: sup.MaxPayload,
			logRows: &sup.logRows, lateRows: lateRows, cursor: cursor, first: t.Position.Mark,
		}
	}
	s.outageText.Store(new(string))
	return s
}

// run is the loop. It returns nil after a clean stop.
func (s *session) run(ctx context.Context, stop, nudge <-chan struct{}) error {
	timer := time.NewTimer(never)
	defer timer.Stop()
	notices := s.feed.wakes[s.route.Name]
	for timerAt := never; ; {
		s.now, s.wakeAt = s.tenure.now(), never
		s.sender.collect(s.report)
		s.dispatch()
		s.shed()
		s.review()
		if s.startSave(ctx) {
			s.dispatch() // It may have waited for that.
		}
		s.startRead(ctx)
		if s.wakeAt < timerAt {
			timerAt = s.wakeAt
			timer.Reset(timerAt - s.now)
		}
		var err error
		select {
		case <-s.sender.wake:
			s.sender.letOthersEnd()
		case <-timer.C:
			timerAt = never
		case p := <-s.pages:
			err = s.endRead(ctx, p)
		case seq := <-s.sightings:
			s.endLookAhead(seq)
		case result := <-s.saves:
			err = s.endSave(result)
		case <-notices:
			s.noticed, s.hurry = true, hurriedReads
		case <-nudge:
			s.loadAt = 0
		case <-s.route.Parked:
			s.loadAt = 0
		case <-stop:
			return s.finish(ctx)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// due reports whether the time has come, and otherwise has the loop woken then.
func (s *session) due(at time.Duration) bool {
	if at > s.now {
		s.wakeAt = min(s.wakeAt, at)
	}
	return at <= s.now
}

func (s *session) report(item *lanes.Item, err error) { s.table.Report(item, err, s.now) }

func (s *session) dispatch() {
	for s.sender.free() && !s.tenure.expired() && !s.table.Backlogged() && s.due(s.pace.next) {
		batch := s.table.Next(s.now)
		if len(batch) == 0 {
			if at, waiting := s.table.NextProbe(); waiting {
				s.due(max(at, s.now+1))
			}
			return
		}
		s.pace.spend(len(batch), s.now)
		s.sender.send(batch)
	}
}

// shed parks what fills the memory while the sink has room. It looks at every lane, so it runs seldom unless it finds something.
func (s *session) shed() {
	log, parked := s.table.Room()
	if !s.sender.free() || s.pace.next > s.now || s.table.Backlogged() || !full(log) && parked == parkedBudget || !s.due(s.shedAt) {
		return
	}
	if !s.table.Shed(s.now, s.starving) {
		s.shedAt = s.now + 100*time.Millisecond
		s.due(s.shedAt)
	}
}

func full(room lanes.Budget) bool { return room.Count <= 0 || room.Bytes <= 0 }

// finish lets the sends in flight end and saves, so that the next owner repeats nothing.
func (s *session) finish(ctx context.Context) error {
	timeout := time.NewTimer(s.StopTimeout)
	defer timeout.Stop()
	for waiting := true; waiting && s.sender.busy > 0 || s.saveRunning; {
		select {
		case <-s.sender.wake:
			s.now = s.tenure.now()
			s.sender.collect(s.report)
		case result := <-s.saves:
			if err := s.endSave(result); err != nil {
				return err
			}
		case <-timeout.C:
			waiting = false
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return s.endSave(s.beginSave(true, false)(ctx))
}

// close waits for the session's goroutines, whose context has ended.
func (s *session) close() {
	if !s.sender.close() {
		s.logger.Error("the sink ignores its context; leaving its calls behind")
	}
	s.jobs.Wait()
}

// review keeps the words on outages current, for status and the log.
func (s *session) review() {
	if !s.due(s.reviewAt) {
		return
	}
	s.reviewAt = s.now + s.tick()/2
	s.due(s.reviewAt)
	var text string
	if outages := s.table.Outages(s.now); len(outages) > 0 {
		first := outages[0]
		switch cause := lanes.ErrorText(first.Err); {
		case first.Unreachable:
			text = "the destination is down: " + cause
		case len(outages) == 1:
			text = fmt.Sprintf("the destination is down for topic %q: %s", first.Topic, cause)
		default:
			text = fmt.Sprintf("the destination is down for topic %q and %d more: %s", first.Topic, len(outages)-1, cause)
		}
		if s.holds {
			s.loadAt = 0 // Parked events may be the only probes.
		}
	}
	switch was := *s.outageText.Swap(&text); {
	case was == "" && text != "":
		s.logger.Warn("outage; events wait and spend no attempts", "reason", text)
	case was != "" && text == "":
		s.logger.Info("the outage is over")
	}
}

// trouble says why the route makes no progress, or "". It is called off the loop.
func (s *session) trouble() string {
	if text := *s.outageText.Load(); text != "" {
		return text
	}
	if longest := s.sender.longest(); longest > min(3*s.tick(), s.route.Timeout) {
		return fmt.Sprintf("a send has had no answer from the destination for %s", longest.Round(100*time.Millisecond))
	}
	if text := s.feed.trouble.Load(); text != nil && s.route.Replay == nil {
		return *text
	}
	if s.route.Trouble != nil {
		return s.route.Trouble()
	}
	return ""
}
