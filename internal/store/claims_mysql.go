package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"time"

	"github.com/handoff/handoff/db"
)

// takeMarked is one round of [Store.TakeClaims] where an insert cannot tell which rows it added:
// it marks them with a random result, and reads them back if any was in the way.
func (s *Store) takeMarked(ctx context.Context, tx db.Conn, claims []*Claim, keep time.Duration, stored map[ClaimID]*Claim) error {
	mark := []byte(rand.Text()[:12])
	for claims := range slices.Chunk(claims, 1000) {
		var added int64
		rows, tests := make([]fragment, len(claims)), make([]fragment, len(claims))
		for i, c := range claims {
			rows[i] = splice(`(?, ?, ?, ?, ? + ?, ?)`, c.ID.high, c.ID.low, c.Fingerprint, s.now, s.now, keep.Microseconds(), mark)
			tests[i] = c.ID.test()
		}
		if err := tx.Run(ctx, counting(s.statement(`INSERT IGNORE `+intoClaims+`VALUES ?`, join(", ", rows)), &added)); err != nil {
			return err
		}
		found := map[ClaimID]*Claim{}
		if added < int64(len(claims)) {
			// A locking read sees past the transaction's snapshot. Whole keys keep it from locking gaps.
			read := s.selectClaims(splice(`? LOCK IN SHARE MODE`, join(" OR ", tests)), found)
			if err := tx.Run(ctx, read); err != nil {
				return err
			}
		}
		for _, c := range claims {
			if added == int64(len(claims)) || found[c.ID] != nil && bytes.Equal(found[c.ID].Result, mark) {
				found[c.ID] = c
			}
		}
		maps.Copy(stored, found)
	}
	return nil
}

// expireUnlocked is [Store.ExpireClaims] where meeting a claim locks it. A plain delete would wait
// for an application's transaction, and meanwhile hold up others with the rows that it has.
func (s *Store) expireUnlocked(ctx context.Context) (more bool, err error) {
	var (
		id  ClaimID
		ids []ClaimID
	)
	tx, err := s.begin(ctx, eachRow(s.statement(`SELECT high, low FROM handoff_claims FORCE INDEX (handoff_claims_expiry)
		WHERE expires_at < ? ORDER BY expires_at LIMIT ? FOR UPDATE SKIP LOCKED`, s.now, int64(ExpireRows)),
		func() { ids = append(ids, id) }, &id.high, &id.low))
	if err != nil {
		return false, err
	}
	defer tx.Rollback()
	if len(ids) == 0 {
		return false, nil
	}
	// With a list of keys a delete scans the table, whatever index is forced.
	err = tx.Commit(ctx, s.statement(`DELETE handoff_claims FROM ? STRAIGHT_JOIN `+s.claims+` WHERE high = v.h AND low = v.l`, s.table(
		columnOf("h", ids, func(id ClaimID) int64 { return id.high }), columnOf("l", ids, func(id ClaimID) int64 { return id.low }))))
	return err == nil && len(ids) == ExpireRows, err
}
