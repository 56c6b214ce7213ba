package lanes

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

// A model runs a table against a parked table and a sink. Each step of a read or a save happens at
// a random later time, as it does beside the real loop, and the process may crash between any two.
type model struct {
	*testing.T
	rand   *rand.Rand
	policy Policy
	table  *Table
	now    time.Duration
	faulty bool

	log      []event.Event // event i has Seq i
	unread   []int64
	owed     []int64 // the stored position
	rows     map[int64]*Change
	read     []func() // the steps left of the read under way
	save     []func()
	flights  [][]*Item
	accepted map[int64]bool
	skipped  map[int64]bool
}

func (m *model) item(seq int64) *Item { return &Item{Event: m.log[seq], Size: 1} }

func (m *model) laneRows(id int64) (rows []*Change) {
	for _, turn := range slices.Sorted(maps.Keys(m.rows)) {
		if id != 0 && m.rows[turn].Lane == id {
			rows = append(rows, m.rows[turn])
		}
	}
	return rows
}

func (m *model) held(item *Item) bool { return len(m.laneRows(ID("r", item.Topic, item.Key))) > 0 }

func (m *model) promote(id int64) {
	if rows := m.laneRows(id); len(rows) > 0 && rows[0].State == Queued {
		rows[0].State = Retrying
	}
}

func (m *model) stepRead() {
	if len(m.read) > 0 {
		m.read[0]()
		m.read = m.read[1:]
		return
	}
	m.table.Forget()
	if room, _ := m.table.Room(); room.Count <= 0 {
		return
	}
	n := min(len(m.unread), 1+m.rand.IntN(5))
	held := make([]bool, n)
	m.read = []func(){
		func() {
			for i := range n {
				held[i] = m.held(m.item(m.unread[i]))
			}
		},
		func() {
			for i := range n {
				m.table.Admit(m.item(m.unread[i]), held[i], m.now)
			}
			m.unread = m.unread[n:]
		},
	}
}

func (m *model) stepSave() {
	if len(m.save) > 0 {
		m.save[0]()
		m.save = m.save[1:]
		return
	}
	save := m.table.BeginSave(true)
	owed := slices.Sorted(slices.Values(slices.Concat(save.Unfinished, m.unread)))
	var deliver []func()
	m.save = []func(){
		func() { m.owed = owed; m.commit(save.Changes) },
		func() { deliver = m.load(save.Loaded) },
		func() {
			m.table.EndSave()
			for _, f := range deliver {
				f()
			}
		},
	}
}

func (m *model) commit(changes []*Change) {
	for _, change := range changes {
		row := *change
		if change.From != 0 {
			if m.rows[change.From] == nil {
				m.Fatalf("%+v changes a row that does not exist", change)
			}
			row.Seq = m.rows[change.From].Seq
			delete(m.rows, change.From)
		}
		if !change.Remove {
			m.rows[change.Turn] = &row
		}
	}
	for _, change := range changes {
		m.promote(change.Lane)
	}
}

func (m *model) load(loaded map[int64]bool) []func() {
	var lanes, delayed []func()
	toItem := func(row *Change) *Item {
		item := m.item(row.Seq)
		item.Turn, item.Attempts, item.Loose, item.DeliverAt = row.Turn, row.Attempts, row.State == Delayed, time.Time{}
		return item
	}
	for _, turn := range slices.Sorted(maps.Keys(m.rows)) {
		switch row := m.rows[turn]; {
		case loaded[turn] || m.rand.IntN(3) == 0:
		case row.State == Delayed:
			item := toItem(row)
			held := m.held(item)
			delayed = append(delayed, func() { m.table.Admit(item, held, m.now) })
		case row.State == Retrying:
			rows := m.laneRows(row.Lane)
			if row.Lane == 0 {
				rows = []*Change{row}
			}
			if rows[0] != row {
				m.Fatalf("%+v is due but not first of its key", row)
			}
			var items []*Item
			for _, row := range rows[:1+m.rand.IntN(len(rows))] {
				items = append(items, toItem(row))
			}
			lanes = append(lanes, func() { m.table.Load(items, len(items) == len(rows), m.now) })
		}
	}
	return append(lanes, delayed...)
}

func (m *model) stepSend() {
	if len(m.flights) < m.policy.Limits.Sends {
		if batch := m.table.Next(m.now); len(batch) > 0 {
			m.flights = append(m.flights, batch)
			return
		}
	}
	if len(m.flights) == 0 {
		return
	}
	i := m.rand.IntN(len(m.flights))
	batch := m.flights[i]
	m.flights = slices.Delete(m.flights, i, i+1)
	failure := errors.New("failure")
	failures := []error{failure, retry.Reject(failure), retry.Down(failure), retry.PartlyDown(failure), retry.Unreachable(failure), ErrNotSent}
	outcomes, stopped := make([]error, len(batch)), map[*lane]bool{}
	for i, item := range batch {
		if stopped[item.lane] || m.faulty && m.rand.IntN(5) == 0 {
			outcomes[i], stopped[item.lane] = failures[m.rand.IntN(len(failures))], true
		} else {
			m.accept(item.Seq)
		}
	}
	for _, i := range m.rand.Perm(len(batch)) {
		m.table.Report(batch[i], outcomes[i], m.now)
	}
}

func (m *model) accept(seq int64) {
	e := m.log[seq]
	for _, earlier := range m.log[:seq] {
		ordered := e.Key != "" && e.Key == earlier.Key && e.Topic == earlier.Topic && e.DeliverAt.IsZero() && earlier.DeliverAt.IsZero()
		if ordered && !m.accepted[earlier.Seq] && !m.skipped[earlier.Seq] {
			m.Fatalf("event %d was accepted before event %d of its key", seq, earlier.Seq)
		}
	}
	m.accepted[seq] = true
}

// decide is a person at work, with no regard for what the relay is doing.
func (m *model) decide() {
	for _, turn := range slices.Sorted(maps.Keys(m.rows)) {
		switch row := m.rows[turn]; {
		case row.State != Dead || m.rand.IntN(2) == 0:
		case m.rand.IntN(2) == 0:
			row.State, row.Attempts = Retrying, 0
		default:
			m.skipped[row.Seq] = true
			delete(m.rows, turn)
			m.promote(row.Lane)
		}
	}
}

func (m *model) restart() {
	m.table = New(m.policy, slices.Max(append(slices.Collect(maps.Keys(m.rows)), 0)))
	m.unread, m.read, m.save, m.flights = m.owed, nil, nil, nil
}

func (m *model) step() {
	m.now += time.Duration(m.rand.IntN(300)) * time.Millisecond
	switch n := m.rand.IntN(200); {
	case n < 50:
		m.stepRead()
	case n < 90:
		m.stepSave()
	case n < 170:
		m.stepSend()
	case n < 190:
		m.table.Shed(m.now, m.rand.IntN(2) == 0)
	case n < 199:
		m.decide()
	case m.faulty:
		m.restart()
	}
}

func TestNothingIsLostOrReorderedUnderAnyInterleaving(t *testing.T) {
	for seed := range uint64(400) {
		r := rand.New(rand.NewPCG(seed, 0))
		m := &model{
			T: t, rand: r, faulty: true, rows: map[int64]*Change{}, accepted: map[int64]bool{}, skipped: map[int64]bool{},
			policy: Policy{
				Route: "r", MaxAttempts: 3, Log: Budget{8, 100}, Parked: Budget{8, 100},
				Limits: transport.Limits{Sends: 1 + r.IntN(3), Events: 1 + r.IntN(4), PerKey: 1 + r.IntN(3)},
			},
		}
		for seq := range int64(60) {
			e := event.Event{Seq: seq, Topic: fmt.Sprint(r.IntN(2)), Key: []string{"", "a", "a", "a", "b"}[r.IntN(5)]}
			if r.IntN(10) == 0 {
				e.DeliverAt = time.Unix(1, 0)
			}
			m.log, m.owed = append(m.log, e), append(m.owed, seq)
		}
		m.restart()
		for steps := 0; len(m.owed)+len(m.rows) > 0; steps++ {
			if m.faulty = steps < 1000; steps > 20_000 {
				t.Fatalf("seed %d: stuck with %v owed and %d parked", seed, m.owed, len(m.rows))
			}
			m.step()
		}
		for _, e := range m.log {
			if !m.accepted[e.Seq] && !m.skipped[e.Seq] {
				t.Fatalf("seed %d: event %d is lost", seed, e.Seq)
			}
		}
		for range 8 {
			m.stepSave()
			m.stepRead()
		}
		if log, parked := m.table.Room(); log != m.policy.Log || parked != m.policy.Parked || len(m.table.lanes) > 0 {
			t.Fatalf("seed %d: %d lanes are left, with room for %v and %v", seed, len(m.table.lanes), log, parked)
		}
	}
}

func TestIDIsPartOfTheStoredFormat(t *testing.T) {
	if got := ID("route", "orders", "42"); got != 3159023515380684135 {
		t.Fatalf("the id is now %d, which would release the held keys of existing databases", got)
	}
}
