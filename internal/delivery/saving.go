package delivery

import (
	"context"
	"fmt"
	"time"

	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/store"
)

const (
	// saveEvery is how much work a crash repeats. parkEvery is how long a failure waits to be recorded.
	saveEvery = 200 * time.Millisecond
	parkEvery = 20 * time.Millisecond
)

// saving is a session's state about what it stores. One job at a time saves and then loads the parked
// events that are due, so a load always sees all that the table has decided.
type saving struct {
	saves       chan saved
	saveRunning bool
	savedAt     time.Duration
	saveCost    time.Duration // of the last save, which grows with the number of holes

	loadAt       time.Duration // when a parked event is due
	outageLoadAt time.Duration // a load that passes over topics that are down can be slow, and is paced
	loadSize     sizer
	holds        bool // whether any key may have parked events
}

type saved struct {
	save     lanes.Save
	wrote    bool
	load     *store.Load
	excepted bool
	saveCost time.Duration
	loadCost time.Duration
	err      error
}

// loadBudget bounds one load, which waits until that much is free.
var loadBudget = lanes.Budget{Count: parkedBudget.Count / 2, Bytes: parkedBudget.Bytes / 2}

func (s *session) startSave(ctx context.Context) (started bool) {
	if s.saveRunning {
		return false
	}
	anything, parks, urgent := s.table.Unsaved()
	_, room := s.table.Room()
	mayLoad := room.Count >= loadBudget.Count && room.Bytes >= loadBudget.Bytes && s.due(s.outageLoadAt)
	load := mayLoad && s.due(s.loadAt)
	write := urgent || parks && (load || s.due(s.savedAt+max(parkEvery, 2*s.saveCost))) ||
		(anything || s.moved) && s.due(s.savedAt+max(saveEvery, 10*s.saveCost))
	if !write && !load {
		return false
	}
	job := s.beginSave(write, load || mayLoad && (parks || urgent))
	s.jobs.Go(func() { s.saves <- job(ctx) })
	return true
}

// beginSave returns the job, which touches nothing that the loop owns. write must be set if any rows are to be parked.
func (s *session) beginSave(write, load bool) func(context.Context) saved {
	s.saveRunning = true
	result := saved{save: s.table.BeginSave(write), wrote: write}
	progress := s.progress
	s.moved = s.moved && !write
	request := store.LoadRequest{Route: s.route.Name, MaxPayload: s.MaxPayload, Budget: s.loadSize.budget(loadBudget), Loaded: result.save.Loaded}
	if load {
		s.loadAt = never
		for _, outage := range s.table.Outages(s.now) {
			if !outage.WantsProbe {
				request.Except, result.excepted = append(request.Except, outage.Topic), true
			}
		}
	}
	mayFinish := s.route.Replay != nil && s.reader == nil && len(result.save.Unfinished)+len(result.save.Loaded) == 0
	return func(ctx context.Context) saved {
		ctx, cancel := context.WithTimeout(ctx, databaseTimeout)
		defer cancel()
		began := time.Now()
		if write {
			if err := s.Store.Save(ctx, s.tenure.Lease, progress.Position(result.save.Unfinished), result.save); err != nil {
				return saved{err: fmt.Errorf("saving the position: %w", err)}
			}
			result.saveCost = time.Since(began)
		}
		if load {
			loaded, err := s.Store.LoadDue(ctx, request)
			if err != nil {
				return saved{err: fmt.Errorf("loading parked events: %w", err)}
			}
			result.load, result.loadCost = &loaded, time.Since(began)-result.saveCost
		}
		if mayFinish {
			result.err = s.finishReplay(ctx)
		}
		return result
	}
}

func (s *session) endSave(result saved) error {
	if s.saveRunning = false; result.err != nil {
		return result.err
	}
	s.now = s.tenure.now()
	s.table.EndSave()
	if result.wrote {
		s.savedAt, s.saveCost = s.now, result.saveCost
	}
	s.logDeaths(result.save.Died)
	load := result.load
	if load == nil {
		if len(result.save.Changes) > 0 {
			s.holds, s.loadAt = true, 0
		}
		return nil
	}
	for _, lane := range load.Lanes {
		store.Doubt(lane.Items)
		s.table.Load(lane.Items, lane.Complete, s.now)
	}
	for i, item := range load.Delayed {
		s.table.Admit(item, load.Held[i], s.now)
	}
	s.holds = load.Holds
	s.loadSize.note(load.Rows, load.Bytes, loadBudget)
	switch {
	case load.More:
		s.loadAt = s.now
	case result.excepted:
		s.loadAt = min(s.loadAt, s.now+s.tick()/2)
	}
	if load.NextDue > 0 {
		s.loadAt = min(s.loadAt, s.now+max(load.NextDue, 2*time.Millisecond))
	}
	if result.excepted {
		s.outageLoadAt = s.now + 4*result.loadCost
	}
	return nil
}

func (s *session) logDeaths(deaths []lanes.Death) {
	const most = 5
	for _, death := range deaths[:min(len(deaths), most)] {
		s.logger.Error(`event is dead and holds its key; see "handoff dead list"`, "id", death.ID, "topic", death.Topic, "error", death.Error)
	}
	if len(deaths) > most {
		s.logger.Error("more events are dead", "count", len(deaths)-most)
	}
}
