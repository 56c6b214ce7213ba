//go:build linux

package chaos

import (
	"encoding/binary"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/handoff/handoff/internal/testenv"
)

// An entry is what a client knows about one transfer. It takes 32 bytes, so none crosses a page and a kill cannot tear it.
type entry struct {
	ID, Amount int64
	// Receipt is a number that the handler draws each time it runs.
	Receipt int64
	Account int32
	// Status is 0 once it is asked for, then perhaps saved, and then that of the answer.
	Status int32
}

// saved says that the browser's outbox has stored the transfer.
const saved = 1

func (e entry) answered() bool { return e.Status > saved }

// A lane is a sender whose transfers are in order. An id is the lane times laneSize, plus a count.
const laneSize = 1_000_000_000

// newTransfer depends on nothing but its arguments.
func newTransfer(seed uint64, id int64, accounts int) entry {
	r := rand.New(rand.NewPCG(seed, uint64(id)))
	e := entry{ID: id, Account: r.Int32N(int32(accounts)), Amount: 1 + r.Int64N(100)}
	if r.IntN(100) == 0 {
		e.Amount += openingBalance // The bank has to refuse it.
	}
	return e
}

// A journal is a client's file of entries. The latest one for an id counts.
type journal struct {
	file *os.File

	mu      sync.Mutex
	read    int64
	entries map[int64]entry
	open    map[int64]entry
	// last is each lane's highest id.
	last map[int64]int64
}

func openJournal(t *testing.T, path string) *journal {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	testenv.Require(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return &journal{file: file, entries: map[int64]entry{}, open: map[int64]entry{}, last: map[int64]int64{}}
}

func (j *journal) write(entries ...entry) {
	must(binary.Write(j.file, binary.LittleEndian, entries))
}

// progress is how a journal stands.
type progress struct {
	answers int
	// open are the transfers without an answer, in order.
	open []entry
	last map[int64]int64
}

// progress reads what any process has added.
func (j *journal) progress() progress {
	j.mu.Lock()
	defer j.mu.Unlock()
	info, err := j.file.Stat()
	must(err)
	added := make([]entry, (info.Size()-j.read)/int64(binary.Size(entry{})))
	must(binary.Read(io.NewSectionReader(j.file, j.read, info.Size()), binary.LittleEndian, added))
	j.read += int64(binary.Size(added))
	for _, e := range added {
		j.entries[e.ID], j.open[e.ID], j.last[e.ID/laneSize] = e, e, max(j.last[e.ID/laneSize], e.ID)
		if e.answered() {
			delete(j.open, e.ID)
		}
	}
	p := progress{answers: len(j.entries) - len(j.open), last: maps.Clone(j.last)}
	for _, id := range slices.Sorted(maps.Keys(j.open)) {
		p.open = append(p.open, j.open[id])
	}
	return p
}

// resume returns a lane's open transfers, and the id of its next one.
func (p progress) resume(lane int64) (open []entry, next int64) {
	open = slices.DeleteFunc(slices.Clone(p.open), func(e entry) bool { return e.ID/laneSize != lane })
	return open, max(p.last[lane], lane*laneSize) + 1
}

// must is for where no test can be ended: in handlers and other goroutines.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
