package main

import (
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"
)

// idleRelays, each on its own database, share the quiet minute, so that it yields several samples.
const idleRelays = 5

func init() {
	register(scenario{
		name: "idle", rank: 35, title: "`handoff relay` through a quiet minute, 5 relays", once: true,
		columns: []string{"first event, median, ms", "first event, slowest, ms", "CPU, % of a core, highest"},
		contestants: []contestant{
			{handoffName, func(t *trial) (figures, error) { return idle(t, "poll") }},
			{cdcName, func(t *trial) (figures, error) { return idle(t, "cdc") }},
		},
		targets: []target{
			{what: "the slowest first event, ms", value: figure(1, handoffName), atMost: 100},
			{what: "an idle relay, % of a core", value: figure(2, handoffName), atMost: 1},
			{what: "the slowest first event with CDC, ms", value: figure(1, cdcName), atMost: 2},
		},
	})
}

type idleRelay struct {
	*process
	database *database
	box      outbox
}

func idle(t *trial, source string) (figures, error) {
	s, err := newStream(t, 0)
	if err != nil {
		return nil, err
	}
	// The acknowledgement goes to another process, so a subscriber notes when the server has each message.
	y := newTally(t, 2*idleRelays)
	y.at = make([]time.Time, 2*idleRelays)
	if _, err := s.client.Conn().Subscribe(topic, func(m *nats.Msg) { y.ack(m.Data) }); err != nil {
		return nil, err
	}
	if err := s.client.Conn().Flush(); err != nil {
		return nil, err
	}
	events := usualLoad.source()
	deliver := func(r idleRelay) (time.Duration, error) {
		number, began := y.arrived(), time.Now()
		if err := commit(t.ctx, r.database, r.box, events(number)); err != nil {
			return 0, err
		}
		if err := y.wait(number + 1); err != nil {
			return 0, err
		}
		return y.at[number].Sub(began), nil
	}

	relays := make([]idleRelay, idleRelays)
	for i := range relays {
		r := &relays[i]
		if r.database, r.box, err = handoffSystem.empty(t, forLatency); err != nil {
			return nil, err
		}
		if r.process, err = startBinary(t, "relay", "--db", r.database.url, "--to", t.lab.nats.URL, "--source", source); err != nil {
			return nil, err
		}
		if _, err := deliver(*r); err != nil {
			return nil, err
		}
	}
	cpu, err := busiest(t, relays, time.Duration(float64(time.Minute)*min(t.lab.size, 1)))
	if err != nil {
		return nil, err
	}
	delays := make([]time.Duration, len(relays))
	for i, r := range relays {
		// The pause keeps the event from falling in step with the relays' polls.
		if err := sleep(t.ctx, rand.N(200*time.Millisecond)); err != nil { //nolint:gosec // It needs no secrecy.
			return nil, err
		}
		if delays[i], err = deliver(r); err != nil {
			return nil, err
		}
	}
	return append(percentiles(delays, 0.5, 1), cpu), t.await("messages in the stream", 2*idleRelays, s.count)
}

// busiest waits, and returns the highest share of a core that a relay used meanwhile, in percent.
func busiest(t *trial, relays []idleRelay, quiet time.Duration) (highest float64, err error) {
	before := make([]float64, len(relays))
	for i, r := range relays {
		if before[i], err = r.cpuSeconds(); err != nil {
			return 0, err
		}
	}
	if err := sleep(t.ctx, quiet); err != nil {
		return 0, err
	}
	for i, r := range relays {
		after, err := r.cpuSeconds()
		if err != nil {
			return 0, err
		}
		highest = max(highest, 100*(after-before[i])/quiet.Seconds())
	}
	return highest, nil
}
