package nats_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cloudevents/sdk-go/v2/binding"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"
	client "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/handoff/handoff/handofftest"
	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/nats"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func newSink(t *testing.T, url string, options nats.SinkOptions) *nats.Sink {
	t.Helper()
	sink, err := nats.NewSink(url, options)
	testenv.Require(t, err)
	t.Cleanup(func() { testenv.Require(t, sink.Close()) })
	return sink
}

func connect(t *testing.T, url string) jetstream.JetStream {
	t.Helper()
	conn, err := client.Connect(url, client.NoReconnect())
	testenv.Require(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(time.Minute))
	testenv.Require(t, err)
	return js
}

// A stream takes the subject of its name, and all below it.
type stream struct {
	t         *testing.T
	url, name string
}

func newStream(t *testing.T, url string, config jetstream.StreamConfig) stream {
	t.Helper()
	if config.Name == "" {
		config.Name = testenv.Name()
	}
	config.Subjects = []string{config.Name, config.Name + ".>"}
	js := connect(t, url)
	_, err := js.CreateStream(t.Context(), config)
	testenv.Require(t, err)
	t.Cleanup(func() { _ = js.DeleteStream(context.Background(), config.Name) })
	return stream{t, url, config.Name}
}

func (s stream) open() jetstream.Stream {
	opened, err := connect(s.t, s.url).Stream(s.t.Context(), s.name)
	testenv.Require(s.t, err)
	return opened
}

func (s stream) messages() (messages []*jetstream.RawStreamMsg) {
	opened := s.open()
	state := opened.CachedInfo().State
	for seq := state.FirstSeq; state.Msgs > 0 && seq <= state.LastSeq; seq++ {
		message, err := opened.GetMsg(s.t.Context(), seq)
		testenv.Require(s.t, err)
		messages = append(messages, message)
	}
	return messages
}

func (s stream) events() (events []transport.Event) {
	for _, message := range s.messages() {
		e, _ := cloudevents.Decode(message.Header, message.Data, func(name string) bool { return name == "nats-msg-id" })
		events = append(events, e)
	}
	return events
}

func (s stream) wantCount(want uint64) {
	s.t.Helper()
	if got := s.open().CachedInfo().State.Msgs; got != want {
		s.t.Errorf("the stream has %d messages, want %d", got, want)
	}
}

func send(t *testing.T, sink transport.Sink, topic string) error {
	return testenv.Send(t.Context(), sink, testenv.Event(topic))[0]
}

func TestSinkSuite(t *testing.T) {
	handofftest.TestSink(t, func(t *testing.T) handofftest.SinkFixture {
		server := testenv.OwnNATS(t, "max_payload: 2MB", `authorization { user: relay, password: "hunter2secret", timeout: 60 }`)
		url := testenv.WithUser(server.URL, "relay:hunter2secret")
		s := newStream(t, url, jetstream.StreamConfig{})
		return handofftest.SinkFixture{
			// The long timeout leaves it to cancellation to end a hung send.
			Sink: newSink(t, url, nats.SinkOptions{Timeout: time.Hour}), Topic: s.name, Received: s.events,
			Stop:     func() func() { _ = server.Stop(); return func() { _ = server.Start() } },
			Hang:     func() func() { _ = server.Pause(); return func() { _ = server.Resume() } },
			Oversize: 2 << 20, Secrets: []string{"hunter2secret"},
		}
	})
}

// The SDK's core has no NATS binding. Its HTTP one has the same attributes but for the content type.
func TestCloudEventsSDKReadsTheMessage(t *testing.T) {
	s := newStream(t, testenv.NATS(t), jetstream.StreamConfig{})
	e := testenv.Event(s.name)
	testenv.Require(t, testenv.Send(t.Context(), newSink(t, s.url, nats.SinkOptions{}), e)[0])
	message := s.messages()[0]
	if got, want := message.Header.Get(client.MsgIdHdr), "billing:e1:42:"+e.ID; got != want {
		t.Errorf("Nats-Msg-Id = %q, want %q", got, want)
	}
	header := http.Header{}
	for name := range message.Header {
		header.Set(strings.Replace(name, "ce-datacontenttype", "content-type", 1), message.Header.Get(name))
	}
	got, err := binding.ToEvent(t.Context(), cehttp.NewMessage(header, nil))
	testenv.Require(t, err)
	testenv.Require(t, got.Validate())
	if got.ID() != e.ID || got.Source() != "/"+s.name || got.Type() != e.Type || got.Subject() != e.Key ||
		!got.Time().Equal(e.Time) || got.DataContentType() != "application/json" {
		t.Errorf("the SDK read %v", got)
	}
}

func TestResendIsStoredOnceButAnotherEventWithItsIDIsStoredToo(t *testing.T) {
	s := newStream(t, testenv.NATS(t), jetstream.StreamConfig{})
	sink, e := newSink(t, s.url, nats.SinkOptions{}), testenv.Event(s.name)
	for range 2 {
		testenv.Require(t, testenv.Send(t.Context(), sink, e)[0])
	}
	s.wantCount(1)
	e.Seq++
	testenv.Require(t, testenv.Send(t.Context(), sink, e)[0])
	s.wantCount(2)
}

func TestTopicsMapToSubjects(t *testing.T) {
	s := newStream(t, testenv.NATS(t), jetstream.StreamConfig{})
	sink := newSink(t, s.url, nats.SinkOptions{Mapping: transport.Mapping{
		Target: s.name + ".{topic}", Targets: map[string]string{"big orders": s.name + ".big"},
	}})
	testenv.Require(t, errors.Join(testenv.Send(t.Context(), sink, testenv.Event("big orders"), testenv.Event("주문"))...))
	if m := s.messages(); m[0].Subject != s.name+".big" || m[1].Subject != s.name+".주문" {
		t.Errorf("the subjects are %q and %q", m[0].Subject, m[1].Subject)
	}
	if e := s.events(); e[0].Topic != "big orders" || e[1].Topic != "주문" {
		t.Errorf("the topics are %q and %q", e[0].Topic, e[1].Topic)
	}
}

func TestKeyIsOneTokenAndHeadersAreFilledIn(t *testing.T) {
	s := newStream(t, testenv.NATS(t), jetstream.StreamConfig{})
	sink := newSink(t, s.url, nats.SinkOptions{Mapping: transport.Mapping{Target: "{topic}.{key}", Headers: map[string]string{"X-Key": "is {key}"}}})
	e := testenv.Event(s.name)
	e.Key = "a.>\r\nb"
	testenv.Require(t, testenv.Send(t.Context(), sink, e)[0])
	if m := s.messages()[0]; m.Subject != s.name+".a%2E%3E%0D%0Ab" || m.Header.Get("X-Key") != "is a.>%0D%0Ab" {
		t.Errorf("the subject is %q, and the headers %v", m.Subject, m.Header)
	}
}

func TestUnsendableEventIsRejectedAlone(t *testing.T) {
	s := newStream(t, testenv.NATS(t), jetstream.StreamConfig{MaxMsgSize: 1024})
	var events []*transport.Event
	for _, topic := range []string{s.name + ".*", s.name + ".>", s.name + "..a", s.name + ".", ".a", s.name + " a", "a\r\nb", "$JS.API.INFO", "_INBOX.a"} {
		events = append(events, testenv.Event(topic))
	}
	for _, name := range []string{"Nats-Rollup", "nats-msg-id", "X-Nats-Expected-Stream"} {
		e := testenv.Event(s.name)
		e.Headers = map[string]string{name: "all"}
		events = append(events, e)
	}
	large := testenv.Event(s.name)
	large.Payload = make([]byte, 1024)
	outcomes := testenv.Send(t.Context(), newSink(t, s.url, nats.SinkOptions{}), append(events, large, testenv.Event(s.name))...)
	for _, err := range outcomes[:len(events)] {
		testenv.WantOutcome(t, err, retry.Rejected)
	}
	testenv.WantOutcome(t, outcomes[len(events)], retry.Rejected, "max_msg_size")
	testenv.Require(t, outcomes[len(events)+1])
	s.wantCount(1)
}

func TestHeaderNamesInValuesDoNotConfuseTheServer(t *testing.T) {
	s := newStream(t, testenv.NATS(t), jetstream.StreamConfig{})
	sink := newSink(t, s.url, nats.SinkOptions{})
	keys := []string{"Nats-Expected-Stream:other", "Nats-Rollup:all"}
	for range 30 { // The order of headers is random, and a match before the real header hides it.
		keys = append(keys, "Nats-Msg-Id:same")
	}
	for _, key := range keys {
		e := testenv.Event(s.name)
		e.Key = key
		testenv.Require(t, errors.Join(testenv.Send(t.Context(), sink, e, e)...))
	}
	s.wantCount(uint64(len(keys)))
	if got := s.events()[0].Key; got != keys[0] {
		t.Errorf("the key arrived as %q", got)
	}
}

func TestBadConfigurationIsRefusedWithoutItsSecret(t *testing.T) {
	for _, url := range []string{
		"", "localhost:4222", "http://u:hunter2@localhost", "nats://u:hunter2%zz@localhost", "nats://u:hunter2/x@localhost",
		"nats://localhost/hunter2", "nats://localhost?token=hunter2", "nats://localhost,",
	} {
		if _, err := nats.NewSink(url, nats.SinkOptions{}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", url, err)
		}
	}
	for _, options := range []nats.SinkOptions{
		{Mapping: transport.Mapping{Target: "a.*.{topic}"}}, {Mapping: transport.Mapping{Target: ".{topic}"}},
		{Mapping: transport.Mapping{Targets: map[string]string{"a": ""}}}, {Timeout: -1},
		{CredentialsFile: t.TempDir() + "/missing.creds"},
	} {
		if _, err := nats.NewSink("nats://localhost", options); err == nil {
			t.Errorf("%+v was accepted", options)
		}
	}
}
