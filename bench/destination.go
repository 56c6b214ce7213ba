package main

import (
	"context"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/transport"
)

// A destination is where a trial's events go. Every way into it waits for the acknowledgement and tallies it.
type destination struct {
	*tally
	// sink is Handoff's way in.
	sink transport.Sink
	// send is for a peer that hands over one event, and sendAll for one that hands over a batch.
	send    func(context.Context, *handoff.Event) error
	sendAll func(context.Context, []handoff.Event) error
	// holds, if set, asks the destination itself whether it has n events.
	holds func(n int) error
}

// An opener makes a destination for the event numbers that the tally covers.
type opener func(*trial, *tally) (*destination, error)

func (open opener) forEvents(t *trial, n int) (*destination, error) { return open(t, newTally(t, n)) }

// verify waits for n events, and fails unless exactly those arrived.
func (d *destination) verify(n int) error {
	if err := d.wait(n); err != nil {
		return err
	}
	if err := expect("events acknowledged", d.arrived(), n); err != nil || d.holds == nil {
		return err
	}
	return d.holds(n)
}

// tallied passes a sink's confirmations to a tally.
type tallied struct {
	transport.Sink
	tally *tally
}

func (s tallied) Send(ctx context.Context, batch transport.Batch) {
	events, report := batch.Events, batch.Report
	batch.Report = func(i int, err error) {
		if err == nil {
			s.tally.ack(events[i].Payload)
		}
		report(i, err)
	}
	s.Sink.Send(ctx, batch)
}

// toNothing acknowledges at once. Handoff sends to transport.Discard.
func toNothing(_ *trial, y *tally) (*destination, error) {
	return &destination{
		tally: y, sink: tallied{transport.Discard, y},
		send: func(_ context.Context, e *handoff.Event) error {
			y.ack(e.Payload)
			return nil
		},
		sendAll: func(_ context.Context, events []handoff.Event) error {
			for i := range events {
				y.ack(events[i].Payload)
			}
			return nil
		},
	}, nil
}

// toFunc is a transport.Func that only tallies. It is for Handoff alone.
func toFunc(_ *trial, y *tally) (*destination, error) {
	return &destination{tally: y, sink: transport.Func(func(_ context.Context, e transport.Event) error {
		y.ack(e.Payload)
		return nil
	})}, nil
}
