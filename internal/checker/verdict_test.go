package checker

import "testing"

// A fact is one committed change of an account, and the payload of its event.
type fact struct {
	ID      string
	Account int64
	Version int64
}

type verdict struct{ lost, phantom, outOfOrder, duplicates int }

// judge compares the arrivals, in their order, with the facts that committed.
func judge(committed map[fact]bool, arrivals []fact) verdict {
	var v verdict
	seen, last := map[fact]bool{}, map[int64]int64{}
	for _, f := range arrivals {
		switch {
		case !committed[f]:
			v.phantom++
			continue
		case seen[f]:
			v.duplicates++
			continue
		case f.Version < last[f.Account]:
			v.outOfOrder++
		}
		seen[f], last[f.Account] = true, max(last[f.Account], f.Version)
	}
	v.lost = len(committed) - len(seen)
	return v
}

func TestJudgeSeesEachKindOfFault(t *testing.T) {
	a1, a2, a3, b1 := fact{"a1", 1, 1}, fact{"a2", 1, 2}, fact{"a3", 1, 3}, fact{"b1", 2, 1}
	committed := map[fact]bool{a1: true, a2: true, a3: true, b1: true}
	if got := judge(committed, []fact{a1, a2, b1, a1, a3}); got != (verdict{duplicates: 1}) {
		t.Errorf("a late duplicate is judged %+v", got)
	}
	if got := judge(committed, []fact{a2, a1, {"rolled back", 1, 3}, b1}); got != (verdict{lost: 1, phantom: 1, outOfOrder: 1}) {
		t.Errorf("the faults are judged %+v", got)
	}
}
