package nats_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	client "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/handoff/handoff/handofftest"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/nats"
)

func newReceiver(t *testing.T, url string, options nats.ReceiverOptions) *nats.Receiver {
	t.Helper()
	receiver, err := nats.NewReceiver(url, options)
	testenv.Require(t, err)
	return receiver
}

func TestReceiverSuite(t *testing.T) {
	for name, retention := range map[string]jetstream.RetentionPolicy{"limits": jetstream.LimitsPolicy, "work queue": jetstream.WorkQueuePolicy} {
		t.Run(name, func(t *testing.T) {
			handofftest.TestReceiver(t, func(t *testing.T) handofftest.ReceiverFixture { return receiverFixture(t, retention) })
		})
	}
}

func receiverFixture(t *testing.T, retention jetstream.RetentionPolicy) handofftest.ReceiverFixture {
	server := testenv.OwnNATS(t, "max_payload: 2MB", `authorization { user: inbox, password: "hunter2secret", timeout: 60 }`)
	url := testenv.WithUser(server.URL, "inbox:hunter2secret")
	s, js := newStream(t, url, jetstream.StreamConfig{Retention: retention}), connect(t, url)
	return handofftest.ReceiverFixture{
		Open:    func() transport.Receiver { return newReceiver(t, url, nats.ReceiverOptions{Stream: s.name}) },
		Sink:    newSink(t, url, nats.SinkOptions{}),
		Topic:   s.name,
		Foreign: func(ctx context.Context, payload []byte) { _, _ = js.Publish(ctx, s.name+".foreign", payload) },
		Unacknowledged: func() int {
			consumer, err := js.Consumer(t.Context(), s.name, "suite~consumer")
			testenv.Require(t, err)
			return consumer.CachedInfo().NumAckPending
		},
		Stop:    func() func() { _ = server.Stop(); return func() { _ = server.Start() } },
		Secrets: []string{"hunter2secret"},
	}
}

var errEnough = errors.New("enough")

// receive acknowledges each message for which more returns true, and ends with the first other.
func receive(t *testing.T, receiver *nats.Receiver, more func(transport.Event) bool) error {
	return receiver.Receive(t.Context(), transport.Intake{Consumer: "billing", Take: func(_ context.Context, m transport.Message) error {
		if !more(m.Event) {
			return errEnough
		}
		m.Done(nil)
		return nil
	}})
}

func TestMessagesThatWentToAnotherProcessComeFirst(t *testing.T) {
	s := newStream(t, testenv.NATS(t), jetstream.StreamConfig{})
	js := connect(t, s.url)
	publish := func(subject, id string) {
		_, err := js.PublishMsg(t.Context(), &client.Msg{Subject: s.name + subject, Header: client.Header{client.MsgIdHdr: {id}}})
		testenv.Require(t, err)
	}
	publish(".wanted", "start")
	var got []string
	err := receive(t, newReceiver(t, s.url, nats.ReceiverOptions{Stream: s.name, Subject: s.name + ".wanted"}), func(e transport.Event) bool {
		if got = append(got, e.ID); e.ID != "start" {
			return e.ID != "end"
		}
		// Waiting pulls take turns, so this rival gets one of the next messages and never answers.
		consumer, err := js.Consumer(t.Context(), s.name, "billing")
		testenv.Require(t, err)
		stolen, err := consumer.Fetch(1)
		testenv.Require(t, err)
		for _, id := range []string{"a", "b", "c"} {
			publish(".wanted", id)
			publish(".other", "other-"+id)
		}
		if <-stolen.Messages() == nil {
			t.Error("the rival got no message")
		}
		publish(".wanted", "end")
		return true
	})
	if all := strings.Join(got, " "); all != "start a b c end" || !errors.Is(err, errEnough) {
		t.Errorf("got %s, then %v", all, err)
	}
}

// For each repeat that finds nobody to go to, nats-server 2.9 forgets that it sent its latest message.
// Here it sends c as a repeat, and then b and c as first deliveries.
func TestOrderHoldsWhenTheServerStepsBack(t *testing.T) {
	s := newStream(t, testenv.NATS(t), jetstream.StreamConfig{})
	js := connect(t, s.url)
	publish := func(id string) {
		_, err := js.Publish(t.Context(), s.name, nil, jetstream.WithMsgID(id))
		testenv.Require(t, err)
	}
	publish("a")
	publish("b")
	publish("c")
	rival, err := s.open().CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "billing"})
	testenv.Require(t, err)
	stolen, err := rival.Fetch(3)
	testenv.Require(t, err)
	for m := range stolen.Messages() {
		_, err := js.Conn().Request(m.Reply(), []byte("-NAK"), time.Minute)
		testenv.Require(t, err)
	}
	for range 2 {
		tooSmall, err := rival.FetchBytes(1)
		testenv.Require(t, err)
		<-tooSmall.Messages()
	}
	publish("end")

	var got []string
	err = receive(t, newReceiver(t, s.url, nats.ReceiverOptions{Stream: s.name}), func(e transport.Event) bool {
		if !slices.Contains(got, e.ID) {
			got = append(got, e.ID)
		}
		return e.ID != "end"
	})
	if all := strings.Join(got, " "); all != "a b c end" || !errors.Is(err, errEnough) {
		t.Errorf("got %s, then %v", all, err)
	}
}

func TestWhatWentToAnotherProcessIsReadManyAtOnce(t *testing.T) {
	const total, stallAt = 300, 100
	s := newStream(t, testenv.NATS(t), jetstream.StreamConfig{})
	js, wanted := connect(t, s.url), s.name+".wanted"
	for i := range total {
		if i > 2*stallAt { // From here on the subject's messages have gaps.
			_, err := js.Publish(t.Context(), s.name+".other", nil)
			testenv.Require(t, err)
		}
		_, err := js.Publish(t.Context(), wanted, nil, jetstream.WithMsgID(strconv.Itoa(i)))
		testenv.Require(t, err)
	}
	rival, err := s.open().CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "billing", FilterSubject: wanted})
	testenv.Require(t, err)
	stolen, err := rival.Fetch(total)
	testenv.Require(t, err)
	for range total {
		<-stolen.Messages()
	}
	var requests, taken atomic.Int64
	_, err = js.Conn().Subscribe("$JS.API.STREAM.MSG.GET."+s.name, func(*client.Msg) { requests.Add(1) })
	testenv.Require(t, errors.Join(err, js.Conn().Flush()))

	proxy, ended := testenv.NewProxy(t, s.url), make(chan error, 1)
	receiver := newReceiver(t, proxy.URL, nats.ReceiverOptions{Stream: s.name, Subject: wanted})
	go func() {
		ended <- receive(t, receiver, func(e transport.Event) bool {
			n := taken.Add(1)
			if want := strconv.FormatInt(n-1, 10); e.ID != want {
				t.Errorf("got message %s, want %s", e.ID, want)
			}
			if n == stallAt {
				proxy.StallReplies()
			}
			return n < total
		})
	}()
	testenv.Eventually(t, "many requests without an answer", func() bool {
		return len(ended) > 0 || taken.Load() >= stallAt && requests.Load() > taken.Load()+10
	})
	proxy.Resume()
	if err := <-ended; !errors.Is(err, errEnough) {
		t.Errorf("after %d messages: %v", taken.Load(), err)
	}
}

func TestReceiverSaysWhatToChange(t *testing.T) {
	s := newStream(t, testenv.NATS(t), jetstream.StreamConfig{})
	for _, config := range []jetstream.ConsumerConfig{{Durable: "limited", MaxDeliver: 3}, {Durable: "narrow", FilterSubject: s.name}} {
		_, err := s.open().CreateConsumer(t.Context(), config)
		testenv.Require(t, err)
	}
	for phrase, options := range map[string]nats.ReceiverOptions{
		"create it":         {Stream: testenv.Name()},
		"could lose events": {Stream: s.name, Durable: "limited"},
		"other subjects":    {Stream: s.name, Durable: "narrow"},
	} {
		if err := receive(t, newReceiver(t, s.url, options), nil); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got %v, want %q", err, phrase)
		}
	}
	for _, options := range []nats.ReceiverOptions{{}, {Stream: "a.b"}, {Stream: "a", Durable: "b c"}} {
		if _, err := nats.NewReceiver(s.url, options); err == nil {
			t.Errorf("%+v is accepted", options)
		}
	}
}
