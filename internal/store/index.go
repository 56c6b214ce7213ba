package store

import (
	"context"
	"database/sql"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/position"
)

// An index on the log would tax every business transaction. So relays write one of their own behind the writers,
// for numbers that no transaction can fill any more, and a search scans only what that does not cover yet.
//
// The log is cut into segments of 256 blocks of 128 numbers. A term (an id, a key or a cause) hashes to one of 256
// shards and a tag of 24 bits. A row of handoff_index has an entry of four bytes, big-endian, for each tag of its shard
// and each block of its segment in which that tag occurs. All of this is part of the stored format.
const (
	blockBits   = 7
	segmentBits = blockBits + 8
	shards      = 256
)

// termHash is FNV-1a, mixed so that all bits depend on the last bytes too.
func termHash[T ~string | ~[]byte](term T) (shard int64, tag uint32) {
	h := uint64(14695981039346656037)
	for i := range len(term) {
		h = (h ^ uint64(term[i])) * 1099511628211
	}
	h = (h ^ h>>32) * 0x9e3779b97f4a7c15
	return int64(h >> 56), uint32(h>>24) &^ 0xff //nolint:gosec // Only the bits count.
}

// An Indexer extends the index of the log.
type Indexer struct {
	s *Store
	// Every row up to settled has committed or never will. So has every row up to noted, once the awaited have ended.
	settled, noted int64
	awaited        []position.Holder
	idleAt         [2]int64 // the sequence and index_seq when there was last nothing to do
}

// Indexer returns one for a single goroutine.
func (s *Store) Indexer() *Indexer { return &Indexer{s: s} }

// Step indexes one segment if there is a whole one, drops one that retention has deleted, or extends a [tally].
func (x *Indexer) Step(ctx context.Context) (more bool, err error) {
	var (
		s                                       = x.s
		sequence, floor, indexed, oldest, first int64
		stalled                                 bool
	)
	if err := s.pool.Run(ctx, scanning(s.statement(`SELECT ?, floor_seq, index_seq,
			coalesce((SELECT min(segment) FROM handoff_index WHERE shard = 0), -1),
			EXISTS (SELECT 1 FROM handoff_routes WHERE paused OR trouble <> '')
		FROM handoff_log WHERE id = 1`, s.sequence), &sequence, &floor, &indexed, &oldest, &stalled)); err != nil {
		return false, err
	}
	if stalled { // Routes number the rows as they read, and one that waits does not read.
		if _, more, err = s.Number(ctx); err != nil {
			return false, err
		}
	}
	if oldest >= 0 && lastOfSegment(oldest<<segmentBits) <= floor {
		return true, s.write(ctx, s.statement(`DELETE FROM handoff_index WHERE ? AND segment = ?`, in(s.dialect, "shard", everyShard()), oldest))
	}
	if more, err := s.extendTally(ctx, indexed); more || err != nil {
		return more, err
	}
	if sequence < lastOfSegment(indexed+1) || x.idleAt == [2]int64{sequence, indexed} {
		return more, nil
	}
	if err := x.settle(ctx, sequence); err != nil {
		return false, err
	}
	// Numbers can jump by far more than a segment.
	if err := s.pool.Run(ctx, scanning(s.statement(`SELECT coalesce(min(seq), ?) FROM handoff_events WHERE seq > ?`, sequence, indexed), &first)); err != nil {
		return false, err
	}
	if lastOfSegment(first) > x.settled {
		if x.settled == sequence {
			x.idleAt = [2]int64{sequence, indexed}
		}
		return more, nil
	}
	return true, s.indexSegment(ctx, indexed, first>>segmentBits)
}

func lastOfSegment(seq int64) int64 { return seq | (1<<segmentBits - 1) }

func everyShard() []int64 {
	all := make([]int64, shards)
	for i := range all {
		all[i] = int64(i)
	}
	return all
}

// settle moves x.settled up. sequence was read before the call.
func (x *Indexer) settle(ctx context.Context, sequence int64) error {
	if !x.s.LateRows() {
		x.settled = sequence
		return nil
	}
	holders, err := x.s.Holders(ctx)
	if err != nil {
		return err
	}
	if sequence < x.noted {
		*x = Indexer{s: x.s} // The database went back in time.
	}
	switch {
	case len(holders) == 0:
		x.settled, x.noted, x.awaited = sequence, sequence, nil
	case !slices.ContainsFunc(holders, func(h position.Holder) bool {
		return h.Prepared || slices.ContainsFunc(x.awaited, func(a position.Holder) bool { return a.Name == h.Name })
	}):
		x.settled, x.noted, x.awaited = x.noted, sequence, holders
	}
	return nil
}

// indexSegment stores the segment's rows, unless another relay has moved the index from indexed meanwhile.
func (s *Store) indexSegment(ctx context.Context, indexed, segment int64) error {
	var (
		entries        [shards][]uint32
		seq, moved     int64
		id, key, cause sql.RawBytes
		span           = position.Range{First: segment << segmentBits, Last: lastOfSegment(segment << segmentBits)}
	)
	if err := s.pool.Run(ctx, eachRow(s.statement(`?`,
		s.inRanges(raw(`seq, event_id, event_key, cause`), position.Ranges{span}, raw("TRUE"), position.End)),
		func() {
			for _, term := range [...]sql.RawBytes{id, key, cause} {
				if len(term) > 0 {
					shard, tag := termHash(term)
					entries[shard] = append(entries[shard], tag|uint32(seq>>blockBits&0xff))
				}
			}
		}, &seq, &id, &key, &cause)); err != nil {
		return err
	}
	rows := make([]fragment, shards)
	for shard, list := range entries {
		slices.Sort(list)
		encoded := make([]byte, 0, 4*len(list))
		for _, entry := range slices.Compact(list) {
			encoded = binary.BigEndian.AppendUint32(encoded, entry)
		}
		rows[shard] = splice(`(?, ?, ?)`, int64(shard), segment, encoded)
	}
	tx, err := s.begin(ctx, counting(s.statement(`UPDATE handoff_log SET index_seq = ? WHERE id = 1 AND index_seq = ?`, span.Last, indexed), &moved))
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if moved == 0 {
		return nil
	}
	return tx.Commit(ctx, s.statement(`INSERT INTO handoff_index (shard, segment, entries) VALUES ?`, join(", ", rows)))
}

// blocksWith returns the ranges, ascending and between after and indexed, outside which none of the terms occurs.
func (s *Store) blocksWith(ctx context.Context, terms []string, after, indexed int64) (position.Ranges, error) {
	var (
		tags           = map[int64][]uint32{}
		blocks         = map[int64]bool{}
		shard, segment int64
		entries        sql.RawBytes
	)
	for _, term := range terms {
		shard, tag := termHash(term)
		tags[shard] = append(tags[shard], tag)
	}
	err := s.read(ctx, func(conn db.Conn) error {
		return conn.Run(ctx, eachRow(s.statement(`SELECT shard, segment, entries FROM handoff_index WHERE ? AND segment BETWEEN ? AND ?`,
			in(s.dialect, "shard", slices.Collect(maps.Keys(tags))), after>>segmentBits, indexed>>segmentBits),
			func() {
				for entry := range slices.Chunk(entries[:len(entries)&^3], 4) {
					if slices.Contains(tags[shard], binary.BigEndian.Uint32(entry)&^0xff) {
						blocks[segment<<8|int64(entry[3])] = true
					}
				}
			}, &shard, &segment, &entries))
	})
	var ranges position.Ranges
	for _, block := range slices.Sorted(maps.Keys(blocks)) {
		ranges = append(ranges, position.Range{First: block << blockBits, Last: (block+1)<<blockBits - 1})
	}
	return ranges, err
}
