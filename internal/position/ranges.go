package position

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"sort"
)

// End stands for "no upper bound" in a range.
const End = math.MaxInt64

// A Range is the sequence numbers from First to Last, both included.
type Range struct{ First, Last int64 }

// Ranges are ascending and disjoint. They are shared between goroutines, so no method changes its receiver's elements.
type Ranges []Range

// add appends a range that lies above all others. The caller owns r.
func (r Ranges) add(first, last int64) Ranges {
	if first > last {
		return r
	}
	if n := len(r); n > 0 && r[n-1].Last+1 == first {
		r[n-1].Last = last
		return r
	}
	return append(r, Range{first, last})
}

// split returns the part of r up to and including at, and the rest.
func (r Ranges) split(at int64) (low, high Ranges) {
	i := sort.Search(len(r), func(i int) bool { return r[i].Last > at })
	if i == len(r) || r[i].First > at {
		return r[:i:i], r[i:]
	}
	return append(r[:i:i], Range{r[i].First, at}), append(Ranges{{at + 1, r[i].Last}}, r[i+1:]...)
}

// without returns r less the ascending seqs, all of which lie in r.
func (r Ranges) without(seqs []int64) Ranges {
	var rest Ranges
	for _, part := range r {
		for len(seqs) > 0 && seqs[0] <= part.Last {
			rest = rest.add(part.First, seqs[0]-1)
			part.First, seqs = seqs[0]+1, seqs[1:]
		}
		rest = rest.add(part.First, part.Last)
	}
	return rest
}

// with returns r and the seqs, none of which lie in r. It sorts seqs.
func (r Ranges) with(seqs []int64) Ranges {
	slices.Sort(seqs)
	all := make(Ranges, 0, len(r)+1)
	for _, seq := range seqs {
		for len(r) > 0 && r[0].First < seq {
			all, r = all.add(r[0].First, r[0].Last), r[1:]
		}
		all = all.add(seq, seq)
	}
	for _, part := range r {
		all = all.add(part.First, part.Last)
	}
	return all
}

// Encode returns r as it is stored: for each range two unsigned varints, the distance of its first number
// from the previous range's last (or from 0), and its length less one.
func (r Ranges) Encode() []byte {
	encoded := make([]byte, 0, 2*len(r)+8)
	var previous int64
	for _, part := range r {
		encoded = binary.AppendUvarint(encoded, uint64(part.First-previous))  //nolint:gosec // Ascending.
		encoded = binary.AppendUvarint(encoded, uint64(part.Last-part.First)) //nolint:gosec // Ascending.
		previous = part.Last
	}
	return encoded
}

// Decode reverses [Ranges.Encode]. No range may pass mark.
func Decode(encoded []byte, mark int64) (Ranges, error) {
	var at int64
	step := func() bool {
		distance, n := binary.Uvarint(encoded)
		if n <= 0 || mark < at || distance > uint64(mark-at) { //nolint:gosec // Checked on this line.
			return false
		}
		at, encoded = at+int64(distance), encoded[n:] //nolint:gosec // At most mark.
		return true
	}
	var r Ranges
	for len(encoded) > 0 {
		previous := at
		ok := step() && at > previous
		first := at
		if !ok || !step() {
			return nil, errors.New("the stored position is damaged")
		}
		r = r.add(first, at)
	}
	return r, nil
}

// RangesOf returns the ranges that hold just the seqs, which it sorts.
func RangesOf(seqs []int64) Ranges { return Ranges(nil).with(seqs) }

// Merge returns at most n ranges that cover r, by joining the lowest ones.
func (r Ranges) Merge(n int) Ranges {
	if len(r) <= n {
		return r
	}
	merged := slices.Clone(r[len(r)-n:])
	merged[0].First = r[0].First
	return merged
}
