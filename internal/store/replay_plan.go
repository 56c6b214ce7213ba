package store

import (
	"context"
	"hash/maphash"
	"slices"
	"time"

	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/position"
)

// A ReplayPlan is what a replay would send, and what it would leave out.
type ReplayPlan struct {
	Events int64 `json:"events"`
	// Duplicates are the events that the route has delivered before. The others lie BeforeStart:
	// before the point at which the route was created, or to which it was last moved.
	Duplicates  int64 `json:"duplicates"`
	BeforeStart int64 `json:"before_start"`
	// Keys counts the pairs of topic and key. With MoreKeys, the counting stopped there.
	Keys     int64 `json:"keys"`
	MoreKeys bool  `json:"more_keys,omitempty"`
	// Topics has the number of events of each topic. With MoreTopics, some are not listed.
	Topics     map[string]int64 `json:"topics"`
	MoreTopics bool             `json:"more_topics,omitempty"`
	// Oldest and Newest are when the events were enqueued.
	Oldest  time.Time `json:"oldest,omitzero"`
	Newest  time.Time `json:"newest,omitzero"`
	LeftOut LeftOut   `json:"left_out"`
	// Trimmed says that retention has deleted events that the time range may cover. The log begins at RetainedSince.
	Trimmed       bool      `json:"trimmed"`
	RetainedSince time.Time `json:"retained_since,omitzero"`

	replay   Replay
	position position.Position
	keys     map[uint64]bool
}

// LeftOut counts the selected events that a replay does not send.
type LeftOut struct {
	Erased  int64 `json:"erased"`
	Skipped int64 `json:"skipped"`
	// Parked, which includes dead and delayed events, and NotReached are the route's own to deliver.
	Parked     int64 `json:"parked"`
	NotReached int64 `json:"not_reached"`
}

const (
	maxCountedKeys = 250_000
	// maxGap is how many other events a replay reads past between two of its own. A longer gap costs a range in its position.
	maxGap = 1024
)

// PlanReplay reads the whole log, in pages, for what a replay of parent would send now.
func (s *Store) PlanReplay(ctx context.Context, parent Definition, replay Replay) (*ReplayPlan, error) {
	var (
		plan                          = &ReplayPlan{Topics: map[string]int64{}, replay: replay, keys: map[uint64]bool{}}
		done                          position.Position
		parked, skipped               []int64
		seq, start, floor, enqueuedAt int64
		state, topic, key             string
		erased                        bool
	)
	// The position comes first: an event that it no longer owes, and that is not parked afterwards, has been delivered.
	if err := s.pool.Run(ctx, s.selectPosition(parent.Name, &done), scanning(s.statement(
		`SELECT start_seq, floor_seq FROM handoff_routes, handoff_log WHERE name = ? AND id = 1`, parent.Name), &start, &floor),
		scanning(s.statement(`SELECT ? FROM handoff_events WHERE seq > 0 ORDER BY seq LIMIT 1`, s.micros("created_at")), &enqueuedAt),
	); err != nil {
		return nil, err
	}
	plan.RetainedSince = timeOf(enqueuedAt)
	plan.Trimmed = floor > 0 && !replay.Since.After(plan.RetainedSince)
	// A parked row keeps its time in another form, so only the names select here.
	if err := s.pool.Run(ctx, eachRow(s.statement(`SELECT seq, state FROM handoff_parked WHERE route = ? AND ? ORDER BY seq`,
		parent.Name, s.selects("*", &Replay{Topics: replay.Topics, Key: replay.Key})), func() {
		if lanes.State(state) == lanes.Skipped {
			skipped = append(skipped, seq)
		} else {
			parked = append(parked, seq)
		}
	}, &seq, &state)); err != nil {
		return nil, err
	}
	plan.position = position.Position{Mark: done.Mark, MarkID: done.MarkID}
	seed, holes, apart := maphash.MakeSeed(), done.Owed, true
	err := s.scanLog(ctx, 1, splice(`seq, ?, topic, coalesce(event_key, ''), ?`, s.micros("created_at"), flag(isErased)),
		s.selects(parent.Topics, &replay), func() error {
			// No range may span a hole of the parent's, in which an event can still appear.
			for len(holes) > 0 && holes[0].First < seq {
				holes, apart = holes[1:], true
			}
			_, isParked := slices.BinarySearch(parked, seq)
			_, isSkipped := slices.BinarySearch(skipped, seq)
			switch {
			case erased:
				plan.LeftOut.Erased++
			case isSkipped:
				plan.LeftOut.Skipped++
			case isParked:
				plan.LeftOut.Parked++
			case !done.Has(seq):
				plan.LeftOut.NotReached++
			default:
				plan.owe(seq, apart)
				plan.count(topic, timeOf(enqueuedAt), seq <= start)
				if key != "" {
					plan.countKey(maphash.Comparable(seed, [2]string{topic, key}))
				}
				apart = false
				return nil
			}
			apart = true
			return nil
		}, &seq, &enqueuedAt, &topic, &key, &erased)
	plan.keys = nil
	return plan, err
}

// owe adds an event to the position. apart says that something before it must stay out.
func (p *ReplayPlan) owe(seq int64, apart bool) {
	owed := p.position.Owed
	if apart || seq-owed[len(owed)-1].Last > maxGap {
		p.position.Owed = append(p.position.Owed, position.Range{First: seq, Last: seq})
	} else {
		owed[len(owed)-1].Last = seq
	}
}

func (p *ReplayPlan) count(topic string, at time.Time, beforeStart bool) {
	if p.Events++; beforeStart {
		p.BeforeStart++
	} else {
		p.Duplicates++
	}
	if p.Events == 1 || at.Before(p.Oldest) {
		p.Oldest = at
	}
	if at.After(p.Newest) {
		p.Newest = at
	}
	if p.Topics[topic] > 0 || len(p.Topics) < maxTopics {
		p.Topics[topic]++
	} else {
		p.MoreTopics = true
	}
}

func (p *ReplayPlan) countKey(hash uint64) {
	switch {
	case p.keys[hash]:
	case p.Keys < maxCountedKeys:
		p.keys[hash] = true
		p.Keys++
	default:
		p.MoreKeys = true
	}
}
