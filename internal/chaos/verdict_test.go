//go:build linux

package chaos

import (
	"net/http"
	"testing"
)

// books are one service's final rows.
type books struct {
	// moves are in the order in which they were made.
	moves []move
	// changes are each account's balance, less what it opened with.
	changes map[int64]int64
}

// findings are what must not happen.
type findings struct {
	// Lost are confirmed and not debited, or debited and not credited.
	Lost                        int
	DebitedTwice, CreditedTwice int
	// OutOfOrder are debits against their sender's order, and credits against that of the account's debits.
	OutOfOrder int
	// Phantom are debited though refused or never asked for, or credited and not debited.
	Phantom int
	// WrongAnswers are missing, of an unexpected status, or not what the debit's row says.
	WrongAnswers int
	// WrongBalances are accounts that did not change by the sum of their confirmed transfers.
	WrongBalances int
	// MoneyMade is the change of all balances together.
	MoneyMade int64
}

type verdict struct {
	writes, fromBrowser, refused int
	findings
}

// judge compares what the clients were told with the rows. It uses nothing of Handoff's.
func judge(told map[int64]entry, bank, ledger books) (v verdict) {
	debits, twice, late := firsts(bank.moves, func(m move) ([2]int64, int64) { return [2]int64{m.Account, m.ID / laneSize}, m.ID })
	v.DebitedTwice, v.OutOfOrder = twice, late
	credits, twice, late := firsts(ledger.moves, func(m move) ([2]int64, int64) { return [2]int64{m.Account}, m.Version })
	v.CreditedTwice, v.OutOfOrder = twice, v.OutOfOrder+late

	confirmed := map[int64]int64{}
	for id, e := range told {
		if v.writes++; id/laneSize >= firstBrowserLane {
			v.fromBrowser++
		}
		d, debited := debits[id]
		switch {
		case e.Status == http.StatusUnprocessableEntity && e.Amount > openingBalance:
			v.refused++
		case e.Status != http.StatusCreated:
			v.WrongAnswers++
		default:
			if confirmed[int64(e.Account)] += e.Amount; !debited {
				v.Lost++
			} else if d != (move{id, int64(e.Account), d.Version, e.Amount, e.Receipt}) {
				v.WrongAnswers++
			}
		}
	}
	for id, d := range debits {
		if e, ok := told[id]; !ok || e.Status == http.StatusUnprocessableEntity {
			v.Phantom++
		}
		if c, ok := credits[id]; !ok {
			v.Lost++
		} else if c != d {
			v.Phantom++
		}
	}
	for id := range credits {
		if _, ok := debits[id]; !ok {
			v.Phantom++
		}
	}
	for account, change := range bank.changes {
		if v.MoneyMade += change + ledger.changes[account]; change != -confirmed[account] || ledger.changes[account] != confirmed[account] {
			v.WrongBalances++
		}
	}
	return v
}

// firsts returns each id's first move. It counts the repeats, and the first moves that came after a later one of their queue.
func firsts(moves []move, place func(move) (queue [2]int64, rank int64)) (byID map[int64]move, twice, late int) {
	byID = make(map[int64]move, len(moves))
	highest := map[[2]int64]int64{}
	for _, m := range moves {
		if _, seen := byID[m.ID]; seen {
			twice++
			continue
		}
		queue, rank := place(m)
		if rank < highest[queue] {
			late++
		}
		byID[m.ID], highest[queue] = m, max(highest[queue], rank)
	}
	return byID, twice, late
}

func TestJudgeSeesEachKindOfFault(t *testing.T) {
	a, b := move{ID: 1, Version: 1, Amount: 10, Receipt: 7}, move{ID: 2, Version: 2, Amount: 20, Receipt: 8}
	refused, rerun := move{ID: 3, Version: 3, Amount: openingBalance + 1}, move{ID: 2, Version: 2, Amount: 20, Receipt: 9}
	told := map[int64]entry{
		1: {ID: 1, Amount: 10, Receipt: 7, Status: http.StatusCreated},
		2: {ID: 2, Amount: 20, Receipt: 8, Status: http.StatusCreated},
		3: {ID: 3, Amount: refused.Amount, Status: http.StatusUnprocessableEntity},
	}
	booked := func(sign int64, moves []move) books {
		changes := map[int64]int64{0: 0}
		for _, m := range moves {
			changes[0] += sign * m.Amount
		}
		return books{moves, changes}
	}
	for name, c := range map[string]struct {
		debits, credits []move
		want            findings
	}{
		"sound":            {[]move{a, b}, []move{a, b}, findings{}},
		"not debited":      {[]move{a}, []move{a}, findings{Lost: 1, WrongBalances: 1}},
		"not credited":     {[]move{a, b}, []move{b}, findings{Lost: 1, WrongBalances: 1, MoneyMade: -10}},
		"debited twice":    {[]move{a, b, a}, []move{a, b}, findings{DebitedTwice: 1, WrongBalances: 1, MoneyMade: -10}},
		"credited twice":   {[]move{a, b}, []move{a, b, a}, findings{CreditedTwice: 1, WrongBalances: 1, MoneyMade: 10}},
		"debits swapped":   {[]move{b, a}, []move{a, b}, findings{OutOfOrder: 1}},
		"credits swapped":  {[]move{a, b}, []move{b, a}, findings{OutOfOrder: 1}},
		"refusal applied":  {[]move{a, b, refused}, []move{a, b, refused}, findings{Phantom: 1, WrongBalances: 1}},
		"rollback sent":    {[]move{a, b}, []move{a, b, refused}, findings{Phantom: 1, WrongBalances: 1, MoneyMade: refused.Amount}},
		"another's answer": {[]move{a, rerun}, []move{a, rerun}, findings{WrongAnswers: 1}},
	} {
		if got := judge(told, booked(-1, c.debits), booked(1, c.credits)).findings; got != c.want {
			t.Errorf("%s: found %+v, want %+v", name, got, c.want)
		}
	}
}
