package broker

import (
	"cmp"
	"container/list"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/handoff/handoff/transport"
)

// A Reception is one call of a receiver's Receive.
type Reception struct {
	transport.Intake
	Link *Link
	// Describe, if set, can change each event.
	Describe func(*transport.Event)
	// Finish, if set, sends the last acknowledgements, once every message is done. One that is lost costs a repeat.
	Finish func(context.Context)

	taken sync.WaitGroup
}

// Receive connects and calls run, whose context also ends with the link. The link outlives it, for Finish.
func Receive[C any](ctx context.Context, servers *Servers, r *Reception, open func(*Link) (C, error), run func(context.Context, C) error) error {
	keeper := NewKeeper(servers, open)
	defer keeper.Close()
	client, link, err := keeper.Get(ctx)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	r.Link = link
	running, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(link, func() { cancel(context.Cause(link)) })()
	err = run(running, client)
	err = cmp.Or(context.Cause(ctx), context.Cause(link), err)
	r.taken.Wait()
	if r.Finish != nil {
		_ = link.Within(link, func(ctx context.Context) error { r.Finish(ctx); return nil })
	}
	return err
}

// Within runs a call to the server under a deadline, even one that ignores its context.
func (l *Link) Within(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 2*ConnectTimeout)
	defer cancel()
	defer l.Guard(ctx)()
	return call(ctx)
}

// Pass hands an event to the inbox, and calls acknowledge, which must not block, once it is committed there.
// The event's topic and time default to those of its message.
func (r *Reception) Pass(ctx context.Context, e transport.Event, topic string, stored time.Time, acknowledge func()) error {
	if e.Topic = cmp.Or(e.Topic, topic); e.Time.IsZero() {
		e.Time = stored
	}
	fault := r.describe(&e)
	r.taken.Add(1)
	err := r.Take(ctx, transport.Message{Event: e, Fault: fault, Done: func(err error) {
		if err == nil {
			acknowledge()
		}
		r.taken.Done()
	}})
	if err != nil {
		r.taken.Done()
	}
	return err
}

// describe survives a panic, or one message would crash every process that takes over.
func (r *Reception) describe(e *transport.Event) (fault error) {
	defer func() {
		if reason := recover(); reason != nil {
			fault = fmt.Errorf("the receiver's Describe panicked: %v", reason)
		}
	}()
	if r.Describe != nil {
		r.Describe(e)
	}
	return nil
}

// A Watermark is the place in a log up to which every message is done, while they are done in any order.
// It holds only those that are not. It is safe for concurrent use.
type Watermark[P any] struct {
	mu   sync.Mutex
	open list.List
	end  P
}

// Add notes the next message, which lies between two places. It returns what marks that message as done.
func (w *Watermark[P]) Add(before, after P) (done func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.end = after
	element := w.open.PushBack(before)
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.open.Remove(element)
	}
}

// Place returns where to resume, or the zero value before the first Add.
func (w *Watermark[P]) Place() P {
	w.mu.Lock()
	defer w.mu.Unlock()
	if first := w.open.Front(); first != nil {
		return first.Value.(P)
	}
	return w.end
}
