package nats_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	client "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/nats"
)

func TestMissingStreamHoldsOnlyItsTopicAndIsNotResent(t *testing.T) {
	s := newStream(t, testenv.NATS(t), jetstream.StreamConfig{})
	sink, missing := newSink(t, s.url, nats.SinkOptions{}), testenv.Name()
	outcomes := testenv.Send(t.Context(), sink, testenv.Event(missing), testenv.Event(s.name))
	testenv.WantOutage(t, outcomes[0], false, missing, "create one")
	testenv.Require(t, outcomes[1])

	created := newStream(t, s.url, jetstream.StreamConfig{Name: missing})
	testenv.Require(t, send(t, sink, missing))
	created.wantCount(1)
}

func TestFullStreamIsAnOutageAndTheResendIsStored(t *testing.T) {
	s := newStream(t, testenv.NATS(t), jetstream.StreamConfig{MaxMsgs: 1, Discard: jetstream.DiscardNew})
	sink, e := newSink(t, s.url, nats.SinkOptions{}), testenv.Event(s.name)
	testenv.Require(t, send(t, sink, s.name))
	testenv.WantOutage(t, testenv.Send(t.Context(), sink, e)[0], false, s.name, "make room")
	testenv.Require(t, s.open().Purge(t.Context()))
	testenv.Require(t, testenv.Send(t.Context(), sink, e)[0])
	s.wantCount(1)
}

func TestOnlyJetStreamConfirms(t *testing.T) {
	url := testenv.NATS(t)
	conn := connect(t, url).Conn()
	subscribe := func(handler client.MsgHandler) string {
		subject := testenv.Name()
		_, err := conn.Subscribe(subject, handler)
		testenv.Require(t, errors.Join(err, conn.Flush()))
		return subject
	}
	silent := subscribe(func(*client.Msg) {})
	testenv.WantOutage(t, send(t, newSink(t, url, nats.SinkOptions{Timeout: time.Second}), silent), false, "did not acknowledge")

	sink := newSink(t, url, nats.SinkOptions{})
	ctx, cancel := context.WithTimeout(t.Context(), time.Second) // The route's deadline may come first.
	defer cancel()
	testenv.WantOutcome(t, testenv.Send(ctx, sink, testenv.Event(silent))[0], retry.Outage)

	for _, answer := range []string{"", "ok", "{}", `{"seq":1}`, `{"stream":"s","seq":0,"duplicate":true}`, `{"stream":"s","seq":0}`} {
		testenv.WantOutage(t, send(t, sink, subscribe(func(m *client.Msg) { _ = m.Respond([]byte(answer)) })), false)
	}
}

func TestLostConnectionFailsWhatIsPendingAndTheResendIsNoDuplicate(t *testing.T) {
	s := newStream(t, testenv.NATS(t), jetstream.StreamConfig{})
	proxy := testenv.NewProxy(t, s.url)
	sink, e := newSink(t, proxy.URL, nats.SinkOptions{Timeout: time.Hour}), testenv.Event(s.name)
	testenv.Require(t, send(t, sink, s.name))
	proxy.StallReplies()
	outcome := make(chan error)
	go func() { outcome <- testenv.Send(t.Context(), sink, e)[0] }()
	testenv.Eventually(t, "the stream to store the event", func() bool { return len(s.messages()) == 2 })
	proxy.Cut()
	testenv.WantOutage(t, <-outcome, true, "lost the connection")
	proxy.Resume()
	testenv.Require(t, testenv.Send(t.Context(), sink, e)[0])
	s.wantCount(2)
}

func TestSinkOutlastsALongOutageAndBuffersNothing(t *testing.T) {
	server := testenv.OwnNATS(t)
	s := newStream(t, server.URL, jetstream.StreamConfig{})
	testenv.Require(t, server.Stop())
	sink := newSink(t, s.url, nats.SinkOptions{})
	for range 100 { // The client by itself gives up after 60.
		testenv.WantOutage(t, send(t, sink, s.name), true, "connection refused")
	}
	testenv.Require(t, server.Start())
	testenv.Require(t, send(t, sink, s.name))
	s.wantCount(1)
	testenv.Require(t, sink.Close())
	testenv.WantOutage(t, send(t, sink, s.name), true, "closed")
}

func TestAnyServerOfTheListWillDo(t *testing.T) {
	server := testenv.OwnNATS(t, `authorization { token: "to,ken", timeout: 60 }`)
	down := testenv.NewProxy(t, server.URL)
	down.Refuse()
	s := newStream(t, testenv.WithUser(server.URL, "to%2Cken"), jetstream.StreamConfig{})
	sink := newSink(t, testenv.WithUser(down.URL, "to%2Cken")+", "+server.Addr, nats.SinkOptions{})
	testenv.Require(t, send(t, sink, s.name))
	if other := newSink(t, down.URL, nats.SinkOptions{}); other.Destination() != sink.Destination() {
		t.Errorf("a further server and a token turn %q into %q", other.Destination(), sink.Destination())
	}
}

func TestCredentialsAndPermissionsAreOutages(t *testing.T) {
	server := testenv.OwnNATS(t, `authorization { timeout: 60, users: [
		{user: admin, password: pw}
		{user: narrow, password: pw, permissions: {publish: "orders"}}
		{user: deaf, password: pw, permissions: {subscribe: {deny: ">"}}}
	]}`)
	s := newStream(t, testenv.WithUser(server.URL, "admin:pw"), jetstream.StreamConfig{Name: "orders"})
	as := func(user string) *nats.Sink {
		return newSink(t, testenv.WithUser(server.URL, user), nats.SinkOptions{Timeout: time.Hour})
	}
	err := send(t, as("admin:hunter2"), "orders")
	testenv.WantOutage(t, err, true, "Authorization Violation", "credentials")
	if strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the error holds the password: %v", err)
	}
	testenv.WantOutage(t, send(t, as("deaf:pw"), "orders"), false, "_INBOX.>")

	outcomes := testenv.Send(t.Context(), as("narrow:pw"), testenv.Event("orders.비밀"), testenv.Event("orders"))
	testenv.WantOutage(t, outcomes[0], false, `may not publish to subject "orders.비밀"`)
	testenv.Require(t, outcomes[1])
	s.wantCount(1)
}

func TestTLSAndRotation(t *testing.T) {
	files := testenv.Certificates(t)
	server := testenv.OwnNATS(t, `authorization { user: relay, password: pw, timeout: 60 }`,
		fmt.Sprintf("tls { ca_file: %q, cert_file: %q, key_file: %q, verify: true, timeout: 60 }", files.CA, files.Cert, files.Key))
	conn, err := client.Connect(testenv.WithUser(server.URL, "relay:pw"), client.Secure(testenv.ClientTLS(t, files)))
	testenv.Require(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(time.Minute))
	testenv.Require(t, err)
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "orders"})
	testenv.Require(t, err)
	testenv.CheckAccess(t, files, "pw", "orders", func(access transport.Access) transport.Sink {
		return newSink(t, "tls://relay@"+server.Addr, nats.SinkOptions{Access: access})
	})
}

func TestCredentialsFileSignsTheConnection(t *testing.T) {
	operator, account, user := newKey(t, nkeys.CreateOperator), newKey(t, nkeys.CreateAccount), newKey(t, nkeys.CreateUser)
	system := newKey(t, nkeys.CreateAccount)
	const unlimited = `"subs":-1,"data":-1,"payload":-1`
	server := testenv.OwnNATS(t,
		fmt.Sprintf("operator: %q\nsystem_account: %s\nresolver: MEMORY\nauthorization { timeout: 60 }",
			operator.issue(t, operator, `"type":"operator"`), system.public),
		fmt.Sprintf("resolver_preload: {%s: %q, %s: %q}",
			system.public, operator.issue(t, system, `"type":"account"`),
			account.public, operator.issue(t, account, `"type":"account","limits":{"conn":-1,`+unlimited+`}`)))
	seed, err := user.Seed()
	testenv.Require(t, err)
	path := filepath.Join(t.TempDir(), "relay.creds")
	testenv.Require(t, os.WriteFile(path, fmt.Appendf(nil,
		"-----BEGIN NATS USER JWT-----\r\n%s\r\n------END NATS USER JWT------\r\n\r\n"+
			"-----BEGIN USER NKEY SEED-----\r\n%s\r\n------END USER NKEY SEED------\r\n",
		account.issue(t, user, `"type":"user",`+unlimited), seed), 0o600))

	testenv.WantOutage(t, send(t, newSink(t, server.URL, nats.SinkOptions{}), "orders"), true, "Authorization Violation")
	// Only a user who is let in learns that there is no stream.
	testenv.WantOutage(t, send(t, newSink(t, server.URL, nats.SinkOptions{CredentialsFile: path}), "orders"), false, "no JetStream stream")
}

type key struct {
	nkeys.KeyPair
	public string
}

func newKey(t *testing.T, create func() (nkeys.KeyPair, error)) key {
	pair, err := create()
	testenv.Require(t, err)
	public, err := pair.PublicKey()
	testenv.Require(t, err)
	return key{pair, public}
}

// issue returns a NATS JWT about subject.
func (k key) issue(t *testing.T, subject key, claims string) string {
	encode := base64.RawURLEncoding.EncodeToString
	body := encode([]byte(`{"typ":"JWT","alg":"ed25519-nkey"}`)) + "." +
		encode(fmt.Appendf(nil, `{"iss":%q,"sub":%q,"nats":{"version":2,%s}}`, k.public, subject.public, claims))
	signature, err := k.Sign([]byte(body))
	testenv.Require(t, err)
	return body + "." + encode(signature)
}
