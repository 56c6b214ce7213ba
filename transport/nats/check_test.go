package nats_test

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/transport/nats"
)

func TestCheck(t *testing.T) {
	url := testenv.NATS(t)
	sink := newSink(t, url, nats.SinkOptions{})
	healthy := newStream(t, url, jetstream.StreamConfig{MaxMsgs: 10, Discard: jetstream.DiscardNew})
	testenv.WantFindings(t, sink, healthy.name)
	if stream, err := connect(t, url).Stream(t.Context(), healthy.name); err != nil || stream.CachedInfo().State.LastSeq != 0 {
		t.Errorf("the check has published, or %v", err)
	}
	testenv.WantFindings(t, sink, testenv.Name(), "error: no JetStream stream takes")
	for want, config := range map[string]jetstream.StreamConfig{
		"error: in memory":           {Storage: jetstream.MemoryStorage},
		"error: no acknowledgements": {NoAck: true},
		"error: has none":            {Retention: jetstream.InterestPolicy},
		"warning: drops its oldest":  {MaxMsgs: 10},
		"warning: only the last 5":   {MaxMsgsPerSubject: 5},
		"note: after 1h":             {MaxAge: time.Hour},
	} {
		testenv.WantFindings(t, sink, newStream(t, url, config).name, want)
	}
}

func TestCheckWithoutAccessToJetStream(t *testing.T) {
	server := testenv.OwnNATS(t, `accounts { A { jetstream: enabled, users: [{user: app, password: pw, permissions: {publish: orders}}] }`,
		`B { users: [{user: plain, password: pw}] } }`)
	testenv.WantFindings(t, newSink(t, testenv.WithUser(server.URL, "app:pw"), nats.SinkOptions{Timeout: time.Second}), "orders", "unchecked: did not answer")
	testenv.WantFindings(t, newSink(t, testenv.WithUser(server.URL, "plain:pw"), nats.SinkOptions{}), "orders", "error: not enabled")
}
