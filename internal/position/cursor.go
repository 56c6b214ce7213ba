// Package position knows how far a route has read the log. It has no clock and does no I/O.
//
// A sequence number is taken before commit, so a lower one can appear late. A number that was passed
// without a row is a hole. It is read again until no transaction can fill it; time alone never settles it.
package position

import "slices"

// A Position is what a route stores: everything up to Mark is done with, except Owed.
type Position struct {
	Mark int64
	// MarkID is the id of the event at Mark. Finding another there shows that the log moved back.
	MarkID string
	Owed   Ranges
}

// Low returns the lowest row that the route still needs: the first owed, or else the one at the mark.
func (p Position) Low() int64 {
	if len(p.Owed) > 0 {
		return p.Owed[0].First
	}
	return p.Mark
}

// Unseen returns what is owed and everything above the mark.
func (p Position) Unseen() Ranges { return append(slices.Clip(p.Owed), Range{p.Mark + 1, End}) }

// Has reports whether seq is neither owed nor above the mark.
func (p Position) Has(seq int64) bool {
	_, rest := p.Owed.split(seq - 1)
	return seq <= p.Mark && (len(rest) == 0 || rest[0].First > seq)
}

// Saw returns the position after the ascending seqs, all of them unseen so far. It leaves MarkID to the caller.
func (p Position) Saw(seqs []int64) Position {
	if last := seqs[len(seqs)-1]; last > p.Mark {
		p.Owed, p.Mark = append(slices.Clip(p.Owed), Range{p.Mark + 1, last}), last
	}
	p.Owed = p.Owed.without(seqs)
	return p
}

// A Holder is a transaction that has taken a sequence number and not yet ended.
type Holder struct {
	// Name identifies the transaction between listings.
	Name string
	// XID is its transaction id, or 0 if it has none yet.
	XID int64
	// Prepared transactions may have gone by another name before.
	Prepared bool
}

// A Guard is a long-running holder whose holes a read may skip for as long as it is still open.
type Guard struct {
	XID int64
	// Floor lies below every number that the holder took.
	Floor int64
}

// A Read says what one statement has to read, ascending and in one snapshot:
// a second snapshot could see a key's later event first.
type Read struct {
	// Holes are below the mark.
	Holes Ranges
	// Tail says whether to go on with the row at the mark and everything above it.
	Tail   bool
	Mark   int64
	MarkID string
	// Guards must all be open in the read's snapshot. Otherwise the read is void: call [Cursor.Thaw].
	Guards []Guard
}

// maxHoles bounds the ranges in one read, when that cannot keep the reader from the tail for ever.
const maxHoles = 4096

// A Cursor follows the log from a position.
type Cursor struct {
	Progress
	floors   map[string]int64 // of the holders in the last listing
	noted    int64            // the mark before the last listing
	settleTo int64            // a read that finds a hole up to here empty settles it
	chillTo  int64            // and up to here, only the veterans can fill it
	veterans []Guard          // holders seen in two listings
	guards   []Guard          // of the cold holes
}

// Progress is what a cursor has seen. A copy stays valid while the cursor moves on.
type Progress struct {
	mark   int64
	markID string
	cold   Ranges // holes that only guards can fill; all lie below hot
	hot    Ranges
}

// Position returns the position of a route that has seen p and not yet finished the given events.
func (p Progress) Position(unfinished []int64) Position {
	return Position{p.mark, p.markID, slices.Concat(p.cold, p.hot).with(unfinished)}
}

// Mark returns the highest number seen.
func (p Progress) Mark() int64 { return p.mark }

// NewCursor starts at p. lateRows says whether a lower number can appear after a higher one.
func NewCursor(p Position, lateRows bool) *Cursor {
	c := &Cursor{Progress: Progress{mark: p.Mark, markID: p.MarkID, hot: p.Owed}}
	if !lateRows {
		c.settleTo = End
	}
	return c
}

// Holes returns the number of ranges that each read has to look at again, and of those it may skip.
func (c *Cursor) Holes() (hot, cold int) { return len(c.hot), len(c.cold) }

// List takes the holders as they were listed after the last read and before the next.
func (c *Cursor) List(holders []Holder) {
	floors := make(map[string]int64, len(holders))
	settleTo, chillTo := c.mark, c.mark
	c.veterans = nil
	for _, holder := range holders {
		floor, known := c.floors[holder.Name]
		switch {
		case known:
		case holder.Prepared:
			floor = c.settleTo
		default:
			// The last listing lacked it, so it took its numbers after the mark was noted.
			floor = c.noted
		}
		floors[holder.Name] = floor
		settleTo = min(settleTo, floor)
		if known && holder.XID != 0 {
			c.veterans = append(c.veterans, Guard{holder.XID, floor})
		} else {
			chillTo = min(chillTo, floor)
		}
	}
	c.floors, c.noted, c.settleTo, c.chillTo = floors, c.mark, settleTo, chillTo
}

// Next returns what to read next.
func (c *Cursor) Next() Read {
	read := Read{Holes: c.hot, Tail: true, Mark: c.mark, MarkID: c.markID, Guards: c.guards}
	if len(c.hot) > maxHoles && c.hot[maxHoles-1].Last <= max(c.settleTo, c.chillTo) {
		read.Holes, read.Tail = c.hot[:maxHoles], false
	}
	return read
}

// Advance takes the result of the read: the ascending numbers of its rows, the id of the last row, and the
// number up to which it left nothing out ([End] if it was not cut short). It reports whether the progress changed.
func (c *Cursor) Advance(seqs []int64, lastID string, through int64) bool {
	if n := len(seqs); n > 0 {
		if seqs[n-1] > c.mark {
			c.markID = lastID
		}
		seen := Position{Mark: c.mark, Owed: c.hot}.Saw(seqs)
		c.mark, c.hot = seen.Mark, seen.Owed
	}
	var settled, chilled Ranges
	settled, c.hot = c.hot.split(min(c.settleTo, through))
	chilled, c.hot = c.hot.split(min(c.chillTo, through))
	if len(chilled) > 0 {
		c.cold = append(c.cold, chilled...)
		c.guards = slices.Clone(c.guards)
		for _, veteran := range c.veterans {
			if veteran.Floor < chilled[len(chilled)-1].Last && !slices.Contains(c.guards, veteran) {
				c.guards = append(c.guards, veteran)
			}
		}
	}
	return len(seqs)+len(settled) > 0
}

// Thaw takes the lowest floor among the guards that have ended. Their holes are read again.
func (c *Cursor) Thaw(floor int64) {
	var thawed Ranges
	c.cold, thawed = c.cold.split(floor)
	c.hot = slices.Concat(thawed, c.hot)
	c.guards = slices.DeleteFunc(slices.Clone(c.guards), func(g Guard) bool { return g.Floor >= floor })
	c.chillTo = 0 // The veterans are out of date until the next listing.
}
