package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"encoding/hex"
	"maps"
	"slices"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/event"
)

// DefaultClaimRetention is how long a claim is kept unless configured otherwise.
const DefaultClaimRetention = 30 * 24 * time.Hour

// A ClaimID names a claim. How it is made is part of the stored format.
type ClaimID struct{ high, low int64 }

// RequestClaim names the claim of a caller's idempotency key. Its first 48 bits come from the key alone,
// so that an operator can find a request without knowing its scope. The other 80 keep the scopes apart.
func RequestClaim(scope, key string) ClaimID {
	id := hash(nil, "request", scope, key)
	id.high = keyPrefix(key) | id.high&scopeBits
	return id
}

const scopeBits = 1<<16 - 1

func keyPrefix(key string) int64 { return hash(nil, "request", key).high &^ scopeBits }

// hash takes 128 bits from the parts, each after its length so that none can pass for another, and a body.
func hash(body []byte, parts ...string) ClaimID {
	head := binary.AppendUvarint(make([]byte, 0, 256), uint64(len(parts)))
	for _, part := range parts {
		head = append(binary.AppendUvarint(head, uint64(len(part))), part...)
	}
	h := sha256.New()
	h.Write(head)
	h.Write(body)
	sum := h.Sum(head[:0])
	return ClaimID{int64(binary.BigEndian.Uint64(sum)), int64(binary.BigEndian.Uint64(sum[8:]))} //nolint:gosec // Only the bits count.
}

// Fingerprint stands for the content under a claim.
func Fingerprint(body []byte, parts ...string) int64 { return hash(body, parts...).high }

// Cause is the cause of the events that are enqueued under the claim.
func (id ClaimID) Cause() string {
	raw := binary.BigEndian.AppendUint64(make([]byte, 0, 16), uint64(id.high))    //nolint:gosec // Only the bits count.
	return hex.EncodeToString(binary.BigEndian.AppendUint64(raw, uint64(id.low))) //nolint:gosec // Likewise.
}

// claimBehind reverses [ClaimID.Cause].
func claimBehind(cause string) (id ClaimID, ok bool) {
	raw, err := hex.DecodeString(cause)
	if err != nil || len(raw) != 16 {
		return id, false
	}
	return ClaimID{int64(binary.BigEndian.Uint64(raw)), int64(binary.BigEndian.Uint64(raw[8:]))}, true //nolint:gosec // Only the bits count.
}

// A Claim says that something has been done.
type Claim struct {
	ID          ClaimID
	Fingerprint int64
	// Result is what a duplicate is answered with, if anything.
	Result    []byte
	CreatedAt time.Time
}

const (
	claimColumns = `high, low, fingerprint, created_at, result`
	intoClaims   = `INTO handoff_claims (high, low, fingerprint, created_at, expires_at, result) `
	insertClaim  = `INSERT ` + intoClaims
)

func (id ClaimID) test() fragment { return splice(`high = ? AND low = ?`, id.high, id.low) }

// selectClaims reads the claims that pass the test into found.
func (s *Store) selectClaims(test fragment, found map[ClaimID]*Claim) db.Statement {
	statement := s.statement(`SELECT `+claimColumns+` FROM `+s.claims+` WHERE ?`, test)
	statement.Row = func(row db.Row) error {
		var (
			c         Claim
			createdAt int64
		)
		err := row.Scan(&c.ID.high, &c.ID.low, &c.Fingerprint, &createdAt, &c.Result)
		c.CreatedAt, found[c.ID] = timeOf(createdAt), &c
		return err
	}
	return statement
}

// amongClaims tests for the ids. The sum keeps the planner from trying every pair of halves.
func (s *Store) amongClaims(ids []ClaimID) fragment {
	highs, lows := make([]int64, len(ids)), make([]int64, len(ids))
	for i, id := range ids {
		highs[i], lows[i] = id.high, id.low
	}
	return splice(`? AND ?`, in(s.dialect, "high", highs), in(s.dialect, "low + 0", lows))
}

// byIndex has the statements planned without table scans, in a transaction that users' queries share.
func (s *Store) byIndex(statements ...db.Statement) []db.Statement {
	if s.indexesOnly == "" {
		return statements
	}
	return slices.Concat([]db.Statement{{SQL: `SELECT ` + s.indexesOnly}}, statements, []db.Statement{{SQL: `SELECT ` + s.anyPlan}})
}

// FindClaim returns the committed claim, or nil. It waits for no lock.
func (s *Store) FindClaim(ctx context.Context, id ClaimID) (*Claim, error) {
	found := map[ClaimID]*Claim{}
	err := s.read(ctx, func(conn db.Conn) error {
		return conn.Run(ctx, s.selectClaims(id.test(), found))
	})
	return found[id], explainMissing(err)
}

// BeginClaim opens the transaction for a claim that [Store.CommitClaim] is to store. It opens none if the
// claim exists, and returns that, or if another transaction is at work on it, and returns nothing.
// The lock only saves work: the primary key is the guarantee.
func (s *Store) BeginClaim(ctx context.Context, isolation sql.IsolationLevel, id ClaimID) (db.Tx, *Claim, error) {
	var (
		first  []db.Statement
		found  = map[ClaimID]*Claim{}
		locked = true
		test   = id.test()
	)
	if s.tryLock != "" {
		// This is byIndex folded into the two statements. The look-up comes second, to see what the last holder committed.
		first = append(first, scanning(s.statement(`SELECT `+s.tryLock+` WHERE `+cmp.Or(s.indexesOnly, "TRUE"), id.low), &locked))
		if s.unlock != "" {
			first[0].Undo = new(s.statement(s.unlock, id.low))
		}
		test.sql += ` AND ` + cmp.Or(s.anyPlan, "TRUE")
	}
	tx, err := s.beginLent(ctx, isolation, append(first, s.selectClaims(test, found))...)
	if err != nil {
		return nil, nil, err
	}
	if found[id] != nil || !locked {
		tx.Rollback()
		return nil, found[id], nil
	}
	return tx, nil, nil
}

// CommitClaim stores the claim for keep and commits. If the claim exists by now, nothing commits.
// It records the keys that were enqueued under ctx, by which erasing finds the result after their events are gone.
func (s *Store) CommitClaim(ctx context.Context, tx db.Tx, c Claim, keep time.Duration) error {
	var keys []byte
	for topic, key := range event.KeysOf(ctx) {
		keys = append(append(keys, keyTie("", key)...), keyTie(topic, key)...)
	}
	return s.CommitLent(ctx, tx, s.statement(`INSERT INTO handoff_claims (high, low, fingerprint, created_at, expires_at, event_keys, result)
		VALUES (?, ?, ?, ?, ? + ?, ?, ?)`, c.ID.high, c.ID.low, c.Fingerprint, s.now, s.now, keep.Microseconds(), keys, c.Result))
}

// keyTie stands for a key in a topic, or in any if that is empty.
func keyTie(topic, key string) []byte {
	return binary.BigEndian.AppendUint64(nil, uint64(hash(nil, "event key", topic, key).high)) //nolint:gosec // Only the bits count.
}

// A Verdict is what came of taking a claim.
type Verdict int

const (
	// Won means that the claim is new, and stands or falls with the transaction.
	Won Verdict = iota
	// Duplicate means that the claim exists with the same fingerprint.
	Duplicate
	// Conflict means that the claim exists with another fingerprint.
	Conflict
)

// TakeClaims stores in tx, for keep, those of the claims that do not exist. Of several with one id the first counts.
// It waits for other transactions that have taken one of them.
func (s *Store) TakeClaims(ctx context.Context, tx db.Conn, claims []Claim, keep time.Duration) ([]Verdict, error) {
	var (
		open   = make(map[ClaimID]*Claim, len(claims))
		stored = make(map[ClaimID]*Claim, len(claims))
		take   = s.takeReturning
	)
	if s.newClaims == "" {
		take = s.takeMarked
	}
	for i := range slices.Backward(claims) {
		open[claims[i].ID] = &claims[i]
	}
	// A claim that was in the way can expire before it is read, and is then taken after all.
	for len(open) > 0 {
		// In one order, so that transactions that take the same claims cannot deadlock.
		rows := slices.SortedFunc(maps.Values(open), func(a, b *Claim) int { return cmp.Compare(a.ID.high, b.ID.high) })
		if err := take(ctx, tx, rows, keep, stored); err != nil {
			return nil, explainMissing(err)
		}
		maps.DeleteFunc(open, func(id ClaimID, _ *Claim) bool { return stored[id] != nil })
	}
	verdicts := make([]Verdict, len(claims))
	for i := range claims {
		switch first := stored[claims[i].ID]; {
		case first == &claims[i]:
		case first.Fingerprint == claims[i].Fingerprint:
			verdicts[i] = Duplicate
		default:
			verdicts[i] = Conflict
		}
	}
	return verdicts, nil
}

// takeReturning is one round of [Store.TakeClaims]. It puts into stored each claim that it added, and for the others the one in its way.
func (s *Store) takeReturning(ctx context.Context, tx db.Conn, claims []*Claim, keep time.Duration, stored map[ClaimID]*Claim) error {
	var (
		id     ClaimID
		added  = make(map[ClaimID]bool, len(claims))
		others []ClaimID
	)
	if err := tx.Run(ctx, eachRow(s.statement(insertClaim+`SELECT v.high, v.low, v.fingerprint, ?, ? + ?, NULL FROM ? WHERE TRUE `+s.newClaims,
		s.now, s.now, keep.Microseconds(), s.table(
			columnOf("high", claims, func(c *Claim) int64 { return c.ID.high }),
			columnOf("low", claims, func(c *Claim) int64 { return c.ID.low }),
			columnOf("fingerprint", claims, func(c *Claim) int64 { return c.Fingerprint }))),
		func() { added[id] = true }, &id.high, &id.low)); err != nil {
		return err
	}
	for _, c := range claims {
		if added[c.ID] {
			stored[c.ID] = c
		} else {
			others = append(others, c.ID)
		}
	}
	if len(others) == 0 {
		return nil
	}
	return tx.Run(ctx, s.byIndex(s.selectClaims(s.amongClaims(others), stored))...)
}

const (
	// ExpireRows bounds one step of [Store.ExpireClaims], and expireTimeout its time.
	ExpireRows    = 1000
	expireTimeout = 10 * time.Second
)

// ExpireClaims deletes a few claims whose time is over, and reports whether there may be more.
// Until it is deleted, a claim counts.
func (s *Store) ExpireClaims(ctx context.Context) (more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, expireTimeout)
	defer cancel()
	if s.name == db.MySQL {
		return s.expireUnlocked(ctx)
	}
	var deleted int64
	expired := s.deleteFirst(`handoff_claims`, splice(`expires_at < ?`, s.now), `expires_at`, ExpireRows)
	err = s.write(ctx, counting(s.statement(`?`, expired), &deleted))
	return err == nil && deleted == ExpireRows, err
}
