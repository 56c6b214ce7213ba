package send

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/handoff/handoff/internal/pause"
	"github.com/handoff/handoff/internal/store"
)

// storeTimeout bounds one use of the database.
const storeTimeout = 40 * time.Second

// A lease is the right to send one request and to write its record.
type lease struct {
	store *store.Store
	ttl   time.Duration
	row   *store.Send
	// asked is the time from before the database last granted it.
	asked atomic.Pointer[time.Time]
}

// withLease runs work while it keeps the lease on row, and cancels it when that is lost.
// It returns [store.ErrLeaseLost] also if another run came first.
func (s *Sender) withLease(ctx context.Context, row *store.Send, work func(context.Context, *lease) error) error {
	l := &lease{store: s.store, ttl: s.options.Lease, row: row}
	l.asked.Store(new(time.Now()))
	taking, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if taken, err := s.store.LeaseSend(taking, row, rand.Text(), l.ttl); err != nil {
		return err
	} else if !taken {
		return store.ErrLeaseLost
	}
	ctx, stop := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	defer renewing.Wait()
	defer stop()
	renewing.Go(func() {
		// After any other error the next turn may succeed, and held tells the truth meanwhile.
		for pause.For(ctx, l.ttl/4) == nil && !errors.Is(l.renew(ctx), store.ErrLeaseLost) { //nolint:revive // The condition is the work.
		}
		stop()
	})
	return work(ctx, l)
}

func (l *lease) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	asked := time.Now()
	err := l.store.RenewSend(ctx, l.row, l.ttl)
	if err == nil {
		l.asked.Store(&asked)
	}
	return err
}

// held asks both clocks: the monotonic one stands still while a laptop sleeps, and the wall clock can be set back.
func (l *lease) held() bool {
	asked := *l.asked.Load()
	return time.Since(asked) < l.ttl && time.Since(asked.Round(0)) < l.ttl
}

// save also works after ctx has ended, so that an interrupted run keeps what it has learnt.
func (l *lease) save(ctx context.Context, r record, release bool) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	return l.store.SaveSend(ctx, r.into(l.row), release)
}

// replace stores the job's content in place of a rejected request.
func (l *lease) replace(ctx context.Context, r record, d *draft) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	l.row.Body = d.body
	return l.store.ReplaceSend(ctx, r.into(l.row))
}
