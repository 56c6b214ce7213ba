package handofftest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

func (r *sinkRun) eventsArriveUnchanged() {
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	const awkward = " 주문\r\nX-Injected: 1\t\"100%\" %41+. "
	events := []*transport.Event{
		r.event("json", []byte(`{"b": 1.0,  "a": "\u0000"}`)),
		r.event("binary", everyByte),
		r.event("empty", nil),
		r.event("large", bytes.Repeat(everyByte, event.DefaultMaxPayload/len(everyByte))),
		r.event("", []byte("keyless")),
		r.event(strings.Repeat("한", event.MaxName/len("한")), []byte("the longest key")),
		r.event(awkward, []byte("awkward text")),
	}
	last := events[len(events)-1]
	last.ID, last.Type, last.ContentType = awkward, awkward, `text/csv; header="present"`
	last.Headers = map[string]string{"Note": awkward, "empty": "", "ce-tenant": awkward}
	r.confirm(events...)

	received := r.Received()
	if len(received) != len(events) {
		r.t.Fatalf("the destination has %d events, want %d", len(received), len(events))
	}
	for _, want := range events {
		i := slices.IndexFunc(received, func(got transport.Event) bool { return got.ID == want.ID })
		if i < 0 {
			r.t.Errorf("the event with id %q and key %q did not arrive", want.ID, want.Key)
			continue
		}
		got := &received[i]
		if got, want := describeForSink(got), describeForSink(want); got != want {
			r.t.Errorf("an event changed:\n got %s\nwant %s", got, want)
		}
		if !bytes.Equal(got.Payload, want.Payload) {
			r.t.Errorf("the payload of key %q changed: %d bytes, want %d", want.Key, len(got.Payload), len(want.Payload))
		}
	}
}

func describeForSink(e *transport.Event) string {
	headers := map[string]string{}
	for name, value := range e.Headers {
		headers[strings.ToLower(name)] = value
	}
	return fmt.Sprintf("topic %q, key %q, type %q, seq %d, time %v, content type %q, headers %q",
		e.Topic, e.Key, e.Type, e.Seq, e.Time.UTC(), event.MediaType(e), headers)
}

// keysStayInOrder uses the sink up to each of its limits, as the relay does.
func (r *sinkRun) keysStayInOrder() {
	const rounds = 10
	limits := r.Sink.Limits()
	size := min(max(limits.Events, 1), 64)
	perKey := min(max(limits.PerKey, 1), size)
	var senders sync.WaitGroup
	for sender := range min(max(limits.Sends, 1), 8) {
		var events []*transport.Event
		for i := range rounds * size {
			events = append(events, r.event(fmt.Sprint(sender, "-", i%size/perKey), []byte("ordered")))
		}
		senders.Go(func() {
			for batch := range slices.Chunk(events, size) {
				r.confirm(batch...)
			}
		})
	}
	senders.Wait()
	seen, latest := map[int64]bool{}, map[string]int64{}
	for _, e := range r.Received() {
		if !seen[e.Seq] && e.Seq < latest[e.Key] {
			r.t.Errorf("key %q: event %d first arrived after event %d", e.Key, e.Seq, latest[e.Key])
		}
		seen[e.Seq], latest[e.Key] = true, max(e.Seq, latest[e.Key])
	}
	if int64(len(seen)) != r.seq {
		r.t.Errorf("%d events arrived, of %d confirmed", len(seen), r.seq)
	}
}

func (r *sinkRun) newEpochIsNotSwallowed() {
	e := r.event("key", []byte("again"))
	r.confirm(e)
	r.epoch = "second"
	r.confirm(e)
	r.route, r.epoch = "another", "third"
	r.confirm(e)
	if n := r.copies(e); n != 3 {
		r.t.Errorf("the event arrived %d times, want once for each of 3 epochs", n)
	}
}

func (r *sinkRun) oversizeIsRejectedAlone() {
	if r.Oversize == 0 {
		r.t.Skip("the fixture sets no Oversize")
	}
	events := []*transport.Event{r.event("before", nil), r.event("oversize", make([]byte, r.Oversize)), r.event("after", nil)}
	for i, err := range r.sendAll(events...) {
		want, copies := retry.Confirmed, 1
		if events[i].Key == "oversize" {
			want, copies = retry.Rejected, 0
		}
		if got, _ := retry.Classify(err); got != want || r.copies(events[i]) != copies {
			r.t.Errorf("key %q: %v (%v) and stored %d times, want %v and %d", events[i].Key, got, err, r.copies(events[i]), want, copies)
		}
	}
}

func (r *sinkRun) outageSpendsNoAttemptAndEnds() {
	if r.Stop == nil {
		r.t.Skip("the fixture has no Stop")
	}
	r.confirm(r.event("key", []byte("before")))
	start := r.Stop()
	e := r.event("key", []byte("during"))
	for try := range 3 {
		err := r.sendAll(e)[0]
		// The first try may meet a connection that breaks under it, and cannot know why.
		if got, _ := retry.Classify(err); got != retry.Outage && (try > 0 || got != retry.Failed) {
			r.t.Errorf("try %d while the destination is down: %v (%v), want an outage", try, got, err)
		}
	}
	start()
	r.confirmAtLast(e)
}

func (r *sinkRun) cancellationEndsAHungSend() {
	if r.Hang == nil {
		r.t.Skip("the fixture has no Hang")
	}
	r.confirm(r.event("key", []byte("before")))
	resume := sync.OnceFunc(r.Hang())
	defer resume()
	// The small batch waits for an answer. The large one fills the socket, and waits in a write.
	for _, size := range []int{1, event.DefaultMaxPayload} {
		events := r.spread(make([]byte, size), 32)
		ctx, cancel := context.WithCancel(r.t.Context())
		time.AfterFunc(200*time.Millisecond, cancel)
		done := make(chan []error, 1)
		go func() { done <- r.send(ctx, events...) }()
		select {
		case outcomes := <-done:
			for _, err := range outcomes {
				if got, _ := retry.Classify(err); !errors.Is(err, context.Canceled) && got != retry.Outage {
					r.t.Fatalf("a cancelled send to a hung destination came to %v (%v), want the context's error", got, err)
				}
			}
		case <-time.After(sinkPatience / 4):
			resume()
			<-done
			r.t.Fatalf("Send of %d-byte payloads did not return when its context was cancelled", size)
		}
	}
	resume()
	r.confirmAtLast(r.event("key", []byte("after")))
}

// confirmAtLast sends e until it is confirmed.
func (r *sinkRun) confirmAtLast(e *transport.Event) {
	var err error
	if !sinkSoon(func() bool { err = r.sendAll(e)[0]; return err == nil }) || r.copies(e) == 0 {
		r.t.Errorf("the sink did not recover: %v", cmp.Or(err, errors.New("the event is confirmed, but not stored")))
	}
}
