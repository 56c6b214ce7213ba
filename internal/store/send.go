package store

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/handoff/handoff/db"
)

// forGood keeps a claim for some three centuries.
const forGood = time.Duration(math.MaxInt64)

// SendClaim names the claim of a key of package send.
func SendClaim(key string) ClaimID { return hash(nil, "send", key) }

// A Send is a stored request of package send.
type Send struct {
	ID        ClaimID
	Record    []byte
	Body      []byte
	Pending   bool
	CreatedAt time.Time
	// Owner is the run that took the lease and has not given it back. Leased says that it has yet to run out.
	Owner  string
	Leased bool

	version int64
}

func (r *Send) pending() int64 {
	if r.Pending {
		return 1
	}
	return 0
}

func (r *Send) held() fragment { return splice(`? AND owner = ?`, r.ID.test(), r.Owner) }

// AddSend stores the request together with its claim, unless the claim exists.
func (s *Store) AddSend(ctx context.Context, r *Send) error {
	tx, err := s.begin(ctx)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	verdicts, err := s.TakeClaims(ctx, tx, []Claim{{ID: r.ID}}, forGood)
	if err != nil || verdicts[0] != Won {
		return err
	}
	return tx.Commit(ctx, s.statement(`INSERT INTO handoff_sends (high, low, version, created_at, pending, lease_until, owner, record, body)
		VALUES (?, ?, 1, ?, 1, 0, '', ?, ?)`, r.ID.high, r.ID.low, s.now, r.Record, r.Body))
}

func (s *Store) selectSends(ctx context.Context, body string, rest fragment) (found []*Send, err error) {
	statement := s.statement(`SELECT high, low, version, created_at, pending = 1, lease_until > ?, owner, record, `+body+` FROM handoff_sends ?`, s.now, rest)
	statement.Row = func(row db.Row) error {
		var (
			r         Send
			createdAt int64
		)
		err := row.Scan(&r.ID.high, &r.ID.low, &r.version, &createdAt, &r.Pending, &r.Leased, &r.Owner, &r.Record, &r.Body)
		r.CreatedAt, found = timeOf(createdAt), append(found, &r)
		return err
	}
	err = s.pool.Run(ctx, statement)
	return found, explainMissing(err)
}

// FindSend returns the request, or nil.
func (s *Store) FindSend(ctx context.Context, id ClaimID) (*Send, error) {
	found, err := s.selectSends(ctx, `body`, splice(`WHERE ?`, id.test()))
	if err != nil || len(found) == 0 {
		return nil, err
	}
	return found[0], nil
}

// LatestSends returns the newest requests first, without their bodies.
func (s *Store) LatestSends(ctx context.Context, limit int64) ([]*Send, error) {
	return s.selectSends(ctx, `NULL`, splice(`ORDER BY created_at DESC LIMIT ?`, limit))
}

// PendingSends returns the pending requests that follow after, which may be nil, oldest first and without their bodies.
func (s *Store) PendingSends(ctx context.Context, after *Send, limit int64) ([]*Send, error) {
	test := raw(`TRUE`)
	if after != nil {
		// MySQL finds no range in the pair alone.
		at := after.CreatedAt.UnixMicro()
		test = splice(`created_at >= ? AND (created_at, high) > (?, ?)`, at, at, after.ID.high)
	}
	return s.selectSends(ctx, `NULL`, splice(`WHERE pending = 1 AND ? ORDER BY created_at, high LIMIT ?`, test, limit))
}

// LeaseSend gives owner the request for ttl, if nobody has it and it has not changed since it was read.
func (s *Store) LeaseSend(ctx context.Context, r *Send, owner string, ttl time.Duration) (bool, error) {
	err := s.writeHeld(ctx, s.statement(`UPDATE handoff_sends SET owner = ?, lease_until = ? + ?, version = version + 1
		WHERE ? AND version = ? AND lease_until <= ?`, owner, s.now, ttl.Microseconds(), r.ID.test(), r.version, s.now))
	if errors.Is(err, ErrLeaseLost) {
		return false, nil
	}
	r.Owner = owner
	return err == nil, err
}

// RenewSend extends the lease to ttl from now. Like the other writes, it returns [ErrLeaseLost] if another run has taken over.
func (s *Store) RenewSend(ctx context.Context, r *Send, ttl time.Duration) error {
	return s.updateSend(ctx, r, splice(`lease_until = ? + ?`, s.now, ttl.Microseconds()))
}

// SaveSend writes the record, and with release gives the lease back.
func (s *Store) SaveSend(ctx context.Context, r *Send, release bool) error {
	set := splice(`record = ?, pending = ?`, r.Record, r.pending())
	if release {
		set.sql += `, owner = '', lease_until = 0`
	}
	return s.updateSend(ctx, r, set)
}

// ReplaceSend puts other content under the claim.
func (s *Store) ReplaceSend(ctx context.Context, r *Send) error {
	return s.updateSend(ctx, r, splice(`record = ?, pending = 1, body = ?`, r.Record, r.Body))
}

func (s *Store) updateSend(ctx context.Context, r *Send, set fragment) error {
	return s.writeHeld(ctx, s.statement(`UPDATE handoff_sends SET ?, version = version + 1 WHERE ?`, set, r.held()))
}
