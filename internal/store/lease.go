package store

import (
	"context"
	"errors"
	"time"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/position"
)

// ErrLeaseLost says that another relay, or a person, has taken the route from under its owner.
var ErrLeaseLost = errors.New("the lease on the route is lost")

// A Lease is the right to send a route's events and to write its position and parked events.
type Lease struct {
	Definition
	Epoch string
	// Position is the stored one when the lease was taken.
	Position position.Position
	// LastTurn is at least the turn of every parked row of the route.
	LastTurn int64

	owner   string
	fence   int64 // changes with every owner
	version int64 // changes with every save, which shows a database that went back in time
}

// held is the condition under which the lease's owner may write.
func (l *Lease) held() fragment {
	return splice(`name = ? AND owner = ? AND fence = ?`, l.Name, l.owner, l.fence)
}

// Acquire takes the lease on a route for ttl, on the database's clock. It returns nil if the route is paused,
// differs from want, or belongs or is promised to another relay.
func (s *Store) Acquire(ctx context.Context, want Definition, owner string, ttl time.Duration) (*Lease, error) {
	var taken int64
	l := &Lease{Definition: want, owner: owner}
	tx, err := s.begin(ctx,
		counting(s.statement(`UPDATE handoff_routes SET owner = ?, fence = fence + 1, lease_until = ? + ?, successor_until = 0
			WHERE name = ? AND kind = ? AND topics = ? AND destination = ? AND NOT paused
				AND (lease_until <= ? OR owner = ?) AND (successor_until <= ? OR successor = ?)`,
			owner, s.now, ttl.Microseconds(), want.Name, string(want.Kind), want.Topics, want.Destination,
			s.now, owner, s.now, owner), &taken),
		scanning(s.statement(`SELECT epoch, fence, version, ? FROM handoff_routes WHERE name = ?`, lastTurn, want.Name),
			&l.Epoch, &l.fence, &l.version, &l.LastTurn),
		s.selectPosition(want.Name, &l.Position))
	if err != nil {
		return nil, err
	}
	if err := tx.Commit(ctx); err != nil || taken == 0 {
		return nil, err
	}
	return l, nil
}

// Renew extends the lease to ttl from now, and records why the route is stuck, or "" if it is not.
func (s *Store) Renew(ctx context.Context, l *Lease, ttl time.Duration, trouble string) error {
	return s.writeHeld(ctx, s.statement(`UPDATE handoff_routes SET lease_until = ? + ?,
			trouble_since = CASE WHEN trouble = '' THEN ? ELSE trouble_since END, trouble = ?
		WHERE ?`, s.now, ttl.Microseconds(), s.now, trouble, l.held()))
}

// Release frees the lease of an owner who has stopped sending, also after a person has fenced it off.
func (s *Store) Release(ctx context.Context, l *Lease, trouble string) error {
	return s.write(ctx, s.statement(`UPDATE handoff_routes SET lease_until = 0, trouble = ?, trouble_since = ?
		WHERE name = ? AND owner = ?`, trouble, s.now, l.Name, l.owner))
}

// Bid asks a route's owner to hand it over to successor, unless another relay has asked.
func (s *Store) Bid(ctx context.Context, name, successor string, ttl time.Duration) error {
	return s.write(ctx, s.statement(`UPDATE handoff_routes SET successor = ?, successor_until = ? + ?
		WHERE name = ? AND successor_until <= ?`, successor, s.now, ttl.Microseconds(), name, s.now))
}

func (s *Store) writeHeld(ctx context.Context, update db.Statement) error {
	var held int64
	err := s.write(ctx, counting(update, &held))
	if err == nil && held == 0 {
		return ErrLeaseLost
	}
	return err
}
