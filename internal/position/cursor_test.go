package position

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// A model is a log with open transactions, and a route that reads it through a cursor.
type model struct {
	*testing.T
	rand     *rand.Rand
	last     int64
	open     []*transaction
	names    int
	visible  map[int64]bool
	seen     map[int64]bool
	cursor   *Cursor
	unsent   []int64
	skipping bool // whether any read skipped cold holes
}

type transaction struct {
	Holder
	seqs []int64
	slow bool
}

func (m *model) write() {
	if len(m.open) == 0 || len(m.open) < 6 && m.rand.IntN(2) == 0 {
		m.names++
		m.open = append(m.open, &transaction{Holder: Holder{Name: fmt.Sprint(m.names), XID: int64(m.names)}, slow: m.rand.IntN(20) == 0})
	}
	m.last++
	tx := m.open[len(m.open)-1]
	if m.rand.IntN(5) == 0 {
		tx = m.open[m.rand.IntN(len(m.open))]
	}
	tx.seqs = append(tx.seqs, m.last)
}

func (m *model) end(force bool) {
	if len(m.open) == 0 {
		return
	}
	i := m.rand.IntN(len(m.open))
	tx := m.open[i]
	if tx.slow && !force && m.rand.IntN(30) > 0 {
		if !tx.Prepared && m.rand.IntN(20) == 0 {
			tx.Name, tx.Prepared = "prepared "+tx.Name, true
		}
		return
	}
	m.open = slices.Delete(m.open, i, i+1)
	for _, seq := range tx.seqs {
		m.visible[seq] = m.rand.IntN(4) > 0
	}
}

func (m *model) list() {
	var holders []Holder
	for _, tx := range m.open {
		holders = append(holders, tx.Holder)
	}
	m.cursor.List(holders)
}

func (m *model) read(limit int) {
	read := m.cursor.Next()
	floor := int64(End)
	for _, guard := range read.Guards {
		if !slices.ContainsFunc(m.open, func(tx *transaction) bool { return tx.XID == guard.XID }) {
			floor = min(floor, guard.Floor)
		}
	}
	if floor != End {
		m.cursor.Thaw(floor)
		return
	}
	_, cold := m.cursor.Holes()
	m.skipping = m.skipping || cold > 0
	var seqs []int64
	for _, r := range append(slices.Clone(read.Holes), Range{read.Mark + 1, m.last}) {
		for seq := r.First; seq <= r.Last; seq++ {
			if m.visible[seq] {
				seqs = append(seqs, seq)
			}
		}
	}
	through := int64(End)
	if len(seqs) >= limit {
		seqs, through = seqs[:limit], seqs[limit-1]
	}
	for _, seq := range seqs {
		if m.seen[seq] {
			m.Fatalf("%d was read twice", seq)
		}
		m.seen[seq] = true
	}
	// Order follows from this: nothing committed below a row that was read is still unread.
	for seq := int64(1); len(seqs) > 0 && seq < seqs[len(seqs)-1]; seq++ {
		if m.visible[seq] && !m.seen[seq] {
			m.Fatalf("%d was passed over", seq)
		}
	}
	m.unsent = append(m.unsent, seqs...)
	m.cursor.Advance(seqs, "", through)
}

func (m *model) restart() {
	unsent := slices.DeleteFunc(m.unsent, func(int64) bool { return m.rand.IntN(3) > 0 })
	for _, seq := range unsent {
		delete(m.seen, seq)
	}
	p := m.cursor.Position(unsent)
	owed, err := Decode(p.Owed.Encode(), p.Mark)
	if err != nil || !slices.Equal(owed, p.Owed) {
		m.Fatalf("%v was stored and came back as %v, %v", p.Owed, owed, err)
	}
	m.cursor, m.unsent = NewCursor(p, true), nil
}

func TestEveryCommittedRowIsReadOnceAndEveryHoleSettles(t *testing.T) {
	skipping := false
	for seed := range uint64(300) {
		m := &model{
			T: t, rand: rand.New(rand.NewPCG(seed, 0)), cursor: NewCursor(Position{}, true),
			visible: map[int64]bool{}, seen: map[int64]bool{},
		}
		for range 500 {
			switch n := m.rand.IntN(100); {
			case n < 30:
				m.write()
			case n < 60:
				m.end(false)
			case n < 75:
				m.list()
			case n < 99:
				m.read(1 + m.rand.IntN(6))
			default:
				m.restart()
			}
		}
		for len(m.open) > 0 {
			m.end(true)
		}
		for range 4 {
			m.list()
			m.read(1000)
		}
		for seq, visible := range m.visible {
			if visible && !m.seen[seq] {
				t.Fatalf("seed %d: %d is lost", seed, seq)
			}
		}
		if owed := m.cursor.Position(nil).Owed; len(owed) > 0 {
			t.Fatalf("seed %d: %v never settled", seed, owed)
		}
		skipping = skipping || m.skipping
	}
	if !skipping {
		t.Error("no hole ever went cold")
	}
}

func TestReadsAreBoundedAfterALongTransactionEnds(t *testing.T) {
	var owed Ranges
	for i := range int64(3 * maxHoles) {
		owed = owed.add(2*i+1, 2*i+1)
	}
	c := NewCursor(Position{Mark: 6 * maxHoles, Owed: owed}, true)
	c.List(nil)
	for range 2 {
		read := c.Next()
		if read.Tail || len(read.Holes) != maxHoles {
			t.Fatalf("a read has %d holes", len(read.Holes))
		}
		c.Advance(nil, "", read.Holes[maxHoles-1].Last)
	}
	if !c.Next().Tail {
		t.Fatal("the reader never reaches the tail")
	}
}

func FuzzDecodeTakesOnlyAscendingRangesBelowTheMark(f *testing.F) {
	f.Add(Ranges{{1, 1}, {5, 900}}.Encode(), int64(900))
	f.Add([]byte{0, 0}, int64(5))
	f.Add([]byte{3}, int64(5))
	f.Add([]byte{3, 3}, int64(5))
	f.Fuzz(func(t *testing.T, encoded []byte, mark int64) {
		ranges, _ := Decode(encoded, mark)
		var previous int64
		for _, r := range ranges {
			if r.First <= previous || r.Last < r.First || r.Last > mark {
				t.Fatalf("decoded %v under the mark %d", ranges, mark)
			}
			previous = r.Last
		}
	})
}
