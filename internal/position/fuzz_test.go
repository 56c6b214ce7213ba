package position

import (
	"slices"
	"testing"
)

func FuzzRangesSurviveBeingStored(f *testing.F) {
	f.Add([]byte{}, uint64(0))
	f.Add([]byte{0, 0, 5, 0, 200}, uint64(0))
	f.Add([]byte{255, 0, 1}, uint64(End-1<<32))
	f.Fuzz(func(t *testing.T, gaps []byte, start uint64) {
		var seqs []int64
		mark := int64(start % (End - 1<<31))
		for _, gap := range gaps {
			mark += 1 + int64(gap)
			seqs = append(seqs, mark)
		}
		want := RangesOf(seqs)
		if got, err := Decode(want.Encode(), mark); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %v, %v, want %v", got, err, want)
		}
		if got, err := Decode(want.Encode(), mark-1); err == nil && len(seqs) > 0 {
			t.Errorf("took %v, which passes the mark %d", got, mark-1)
		}
	})
}
