package admin

import (
	"context"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/lanes"
	"github.com/handoff/handoff/internal/store"
)

// A Content is an event's headers and payload. A payload is in Payload if it is text, and otherwise in PayloadBytes.
type Content struct {
	ContentType  string            `json:"content_type,omitempty"`
	Headers      map[string]string `json:"headers,omitempty"`
	Payload      string            `json:"payload,omitempty"`
	PayloadBytes []byte            `json:"payload_base64,omitempty"`
	// Cut says that this is only the beginning of the payload.
	Cut bool `json:"payload_cut,omitempty"`
}

func contentOf(e *event.Event, size int64) Content {
	c := Content{ContentType: e.ContentType, Headers: e.Headers, Cut: int64(len(e.Payload)) < size}
	text := e.Payload
	for trimmed := 1; c.Cut && trimmed < utf8.UTFMax && len(text) > 0 && !utf8.Valid(text); trimmed++ {
		text = text[:len(text)-1] // The cut may have gone through a character.
	}
	if utf8.Valid(text) {
		c.Payload = string(text)
	} else {
		c.PayloadBytes = e.Payload
	}
	return c
}

// An Event is an event with what has become of it.
type Event struct {
	ID        string    `json:"id"`
	Topic     string    `json:"topic"`
	Key       string    `json:"key"`
	Type      string    `json:"type"`
	Cause     string    `json:"cause,omitempty"`
	Seq       int64     `json:"seq"`
	Time      time.Time `json:"time"`
	DeliverAt time.Time `json:"deliver_at,omitzero"`
	Size      int64     `json:"size"`
	Erased    bool      `json:"erased,omitempty"`
	// InLog is false for an event that only a route or consumer has kept. If that is just a claim, it has no topic.
	InLog bool `json:"in_log"`
	// Fates has the routes that take the event, and the consumers in this database that have got it.
	Fates []Fate `json:"routes"`
	// Only [ShowEvent] sets this.
	Content
}

// The states of an event on a route, beside those of a parked one: queued, retrying, delayed, dead and skipped.
const (
	Waiting     = "waiting"
	Delivered   = "delivered"
	Applied     = "applied"
	BeforeStart = "before start"
	Erased      = "erased"
)

// A Fate is what has become of an event on one route or consumer.
type Fate struct {
	Route    string `json:"route"`
	Consumer bool   `json:"consumer,omitempty"`
	State    string `json:"state"`
	// At is when the state began, or when a retrying or delayed event is due. With About, it began up to a few seconds sooner.
	At    time.Time `json:"at,omitzero"`
	About bool      `json:"about,omitempty"`
	// Attempts counts the failures since the event was enqueued or last retried by a person. Error is the last one's.
	Attempts int64  `json:"attempts,omitempty"`
	Error    string `json:"error,omitempty"`
	// WaitsFor is the id of the event that holds the key of a queued one.
	WaitsFor string `json:"waits_for,omitempty"`
	// Earlier are the errors that are over, the earliest first.
	Earlier []EarlierError `json:"earlier_errors,omitempty"`
}

// An EarlierError ended at a time, after a number of attempts.
type EarlierError struct {
	At       time.Time `json:"at"`
	Attempts int64     `json:"attempts"`
	Error    string    `json:"error"`
}

// Words tells the state in a few words, without its time.
func (f Fate) Words() string {
	attempts := Count(f.Attempts, "attempt", "attempts")
	switch f.State {
	case Waiting:
		return "waiting in the log"
	case BeforeStart:
		return "not sent from here: the route was started or moved after it"
	case Erased:
		return "erased, and not sent after that"
	case string(lanes.Queued):
		return "waiting for event " + f.WaitsFor + ", which holds its key"
	case string(lanes.Delayed):
		return "waiting for its delivery time"
	case string(lanes.Retrying):
		if f.Attempts == 0 {
			return "about to be sent"
		}
		return fmt.Sprintf("to be tried again after %s: %s", attempts, f.Error)
	case string(lanes.Dead):
		if f.Attempts == 0 {
			return "dead: " + f.Error
		}
		return fmt.Sprintf("dead after %s: %s", attempts, f.Error)
	case string(lanes.Skipped):
		return "skipped by a person"
	}
	return f.State
}

func eventOf(e store.Entry, inLog bool) Event {
	return Event{
		ID: e.ID, Topic: e.Topic, Key: e.Key, Type: e.Type, Cause: e.Cause, Seq: e.Seq, Time: e.Time, DeliverAt: e.DeliverAt,
		Size: e.Size, Erased: e.ContentType == store.ErasedType, InLog: inLog, Fates: []Fate{},
	}
}

// fate returns the event's fate on the route, which it adds if there is none.
func (e *Event) fate(route string, routes []store.Route) *Fate {
	i := slices.IndexFunc(e.Fates, func(f Fate) bool { return f.Route == route })
	if i < 0 {
		stored, _ := store.Find(routes, route)
		i, e.Fates = len(e.Fates), append(e.Fates, Fate{Route: route, Consumer: stored.Kind == store.InboxRoute})
	}
	return &e.Fates[i]
}

// is reports whether the parked row is of this event. A consumer knows an event by its id alone.
func (e *Event) is(c store.Copy, routes []store.Route) bool {
	route, _ := store.Find(routes, c.Route)
	return e.ID == c.ID && (e.Seq == c.Seq || route.Kind == store.InboxRoute)
}

// mostRows bounds the parked rows and the earlier errors that are read for each event.
const mostRows = 50

// addFates fills in what has become of the events.
func addFates(ctx context.Context, s *store.Store, events []Event) error {
	routes, err := s.Routes(ctx)
	if err != nil || len(events) == 0 {
		return err
	}
	var ids []string
	for _, e := range events {
		ids = append(ids, e.ID)
	}
	// Positions first, then parked rows, then what outlasts those: an event that moves on meanwhile is found further along.
	for _, route := range routes {
		if err := addPosition(ctx, s, route, events); err != nil {
			return err
		}
	}
	copies, err := s.SearchParked(ctx, store.Query{IDs: ids, Limit: mostRows * len(ids)})
	if err != nil {
		return err
	}
	past, err := s.PastErrors(ctx, ids, mostRows*len(ids))
	if err != nil {
		return err
	}
	consumers := consumersOf(routes)
	applied, err := s.Applied(ctx, consumers, ids)
	for i := range events {
		e := &events[i]
		e.addPast(past, routes)
		for _, consumer := range consumers {
			if at, done := applied[[2]string{consumer, e.ID}]; done {
				f := e.fate(consumer, routes)
				f.State, f.At = Applied, at
			}
		}
		for _, c := range copies {
			if e.is(c, routes) {
				f := e.fate(c.Route, routes)
				f.State, f.At, f.About, f.Attempts, f.Error, f.WaitsFor = string(c.State), c.At, false, c.Attempts, c.Error, c.First
			}
		}
		e.Fates = slices.DeleteFunc(e.Fates, func(f Fate) bool { return f.State == "" })
	}
	return err
}

// addPosition gives each event that the route takes the fate that its position tells.
func addPosition(ctx context.Context, s *store.Store, route store.Route, events []Event) error {
	if route.Kind != store.LogRoute {
		return nil
	}
	entries := make([]store.Entry, len(events))
	for i, e := range events {
		entries[i].Topic, entries[i].Seq, entries[i].Time = e.Topic, e.Seq, e.Time
	}
	reading, err := s.ReadingOf(ctx, route.Definition, entries)
	if err != nil {
		return err
	}
	var (
		delivered []store.Entry
		fates     []*Fate
	)
	for i := range events {
		e := &events[i]
		if !e.InLog || !reading.Takes[e.Topic] {
			continue
		}
		f := e.fate(route.Name, nil)
		switch passed := e.Seq > 0 && reading.Has(e.Seq); {
		case e.Erased: // A route passes over such an event, so its position does not tell whether it was sent before.
			f.State = Erased
		case !passed:
			f.State = Waiting
		case e.Seq <= route.StartSeq:
			f.State = BeforeStart
		default:
			// The route is done with a delayed event when it parks it, which says nothing of its delivery.
			if f.State = Delivered; e.DeliverAt.IsZero() {
				delivered, fates = append(delivered, entries[i]), append(fates, f)
			}
		}
	}
	times, err := s.DoneBy(ctx, route.Name, delivered)
	for i, at := range times {
		fates[i].At, fates[i].About = at, !at.IsZero()
	}
	return err
}

func (e *Event) addPast(past []store.PastError, routes []store.Route) {
	for _, p := range past {
		if p.EventID != e.ID {
			continue
		}
		f := e.fate(p.Route, routes)
		if p.Attempts > 0 || !p.Delivered {
			f.Earlier = append(f.Earlier, EarlierError{p.EndedAt, p.Attempts, p.Error})
		}
		if p.Delivered && f.State != Waiting {
			if f.State, f.At, f.About = Delivered, p.EndedAt, false; f.Consumer {
				f.State = Applied
			}
		}
	}
}
