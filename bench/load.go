package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/handoff/handoff"
)

const (
	topic       = "orders"
	eventType   = "OrderPlaced"
	contentType = "application/json"

	// Every payload starts with its event's number, so that any contestant's delivery can be traced.
	numberPrefix = `{"order":"`
	numberDigits = 10
)

// A load describes a series of events. The same load always gives the same keys and payloads.
type load struct {
	// keys take turns. With 0 each event has its own.
	keys int
	// skewed draws the keys from a Zipf distribution.
	skewed bool
	// loner gives event 0 a key that no other event has.
	loner bool
	// keyless events have no key.
	keyless bool
	// bytes is the size of each payload.
	bytes int
}

var usualLoad = load{keys: 1000, bytes: 256}

// describe tells apart the databases that hold n events of the load in some place.
func (l load) describe(place string, n int) string { return fmt.Sprint(place, l, n) }

// A source returns the event with a number. It is safe for concurrent use.
type source func(number int) handoff.Event

func (l load) source() source {
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // Runs must be repeatable.
	payloads := make([][]byte, min(max(4<<20/l.bytes, 4), 1021))
	for i := range payloads {
		payloads[i] = order(random, l.bytes)
	}
	var draws []int
	if l.skewed {
		zipf := rand.NewZipf(random, 1.1, 1, uint64(l.keys-1)) //nolint:gosec // A skewed load has keys.
		for range 1 << 16 {
			draws = append(draws, int(zipf.Uint64())) //nolint:gosec // It is below l.keys.
		}
	}
	return func(number int) handoff.Event {
		key := number
		switch {
		case l.loner && number == 0:
			key = -1
		case l.skewed:
			key = draws[number%len(draws)]
		case l.keys > 0:
			key = number % l.keys
		}
		payload, digits := slices.Clone(payloads[number%len(payloads)]), strconv.Itoa(number)
		copy(payload[len(numberPrefix)+numberDigits-len(digits):], digits)
		e := handoff.Event{Topic: topic, Type: eventType, ContentType: contentType, Payload: payload}
		if !l.keyless {
			e.Key = "order-" + strconv.Itoa(key)
		}
		return e
	}
}

// series returns the events from first up to, and without, end.
func (s source) series(first, end int) []handoff.Event {
	events := make([]handoff.Event, end-first)
	for i := range events {
		events[i] = s(first + i)
	}
	return events
}

// order returns a JSON document of exactly size bytes, with random values.
func order(random *rand.Rand, size int) []byte {
	text := fmt.Appendf(nil, `%s%0*d","customer":"%016x","currency":"EUR","items":[`, numberPrefix, numberDigits, 0, random.Uint64())
	const roomForItemAndEnd = 90
	for separator := ""; len(text)+roomForItemAndEnd < size; separator = "," {
		text = fmt.Appendf(text, `%s{"sku":"%016x","quantity":%d,"price":%d.%02d}`,
			separator, random.Uint64(), 1+random.IntN(9), random.IntN(500), random.IntN(100))
	}
	text = append(text, `],"note":"`...)
	const letters = "abcdefghijklmnopqrstuvwxyz    "
	for len(text) < size-len(`"}`) {
		text = append(text, letters[random.IntN(len(letters))])
	}
	return append(text, `"}`...)
}

// numberOf reads an event's number from its payload, or returns -1.
func numberOf(payload []byte) int {
	if len(payload) < len(numberPrefix)+numberDigits {
		return -1
	}
	number := 0
	for _, digit := range payload[len(numberPrefix):][:numberDigits] {
		if digit < '0' || digit > '9' {
			return -1
		}
		number = 10*number + int(digit-'0')
	}
	return number
}
