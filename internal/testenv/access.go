package testenv

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

// WantOutage fails the test unless err is an outage, of the whole destination or of a topic, with the phrases.
func WantOutage(t testing.TB, err error, unreachable bool, phrases ...string) {
	t.Helper()
	WantOutcome(t, err, retry.Outage, phrases...)
	if errors.Is(err, retry.ErrUnreachable) != unreachable {
		t.Errorf("%v: unreachable = %v", err, !unreachable)
	}
}

// CheckAccess checks a sink against a server that demands the password and a client certificate from files.
// Each thing that is wrong is an outage, and the sink recovers once its files are put right.
func CheckAccess(t *testing.T, files transport.TLSFiles, password, topic string, open func(transport.Access) transport.Sink) {
	t.Helper()
	send := func(sink transport.Sink) error { return Send(t.Context(), sink, Event(topic))[0] }
	stranger := Certificates(t)
	for name, wrong := range map[string]transport.TLSFiles{
		"no client certificate": {CA: files.CA},
		"another authority":     {CA: stranger.CA, Cert: files.Cert, Key: files.Key},
		"another server name":   {CA: files.CA, Cert: files.Cert, Key: files.Key, ServerName: "other.example"},
	} {
		err := send(open(transport.Access{Password: transport.SecretText(password), TLS: ClientTLS(t, wrong)}))
		if !errors.Is(err, retry.ErrUnreachable) {
			t.Errorf("with %s: %v, want an outage of the destination", name, err)
		}
	}

	path := filepath.Join(t.TempDir(), "password")
	save := func(text string) { Require(t, os.WriteFile(path, []byte(text), 0o600)) }
	save(password)
	stranger.CA = files.CA
	sink := open(transport.Access{Password: transport.SecretFile(path), TLS: ClientTLS(t, stranger)})
	destination := sink.Destination()
	WantOutage(t, send(sink), true)

	save("outdated2")
	for from, to := range map[string]string{files.Cert: stranger.Cert, files.Key: stranger.Key} {
		Require(t, errors.Join(os.Remove(to), os.Symlink(from, to)))
	}
	err := send(sink)
	if WantOutcome(t, err, retry.Outage); strings.Contains(err.Error(), "outdated2") {
		t.Errorf("the error holds the password: %v", err)
	}
	save("\ufeff" + password + "\r\n")
	Eventually(t, "the sink to use the new password", func() bool { return send(sink) == nil })
	if sink.Destination() != destination {
		t.Errorf("the destination changed from %s to %s", destination, sink.Destination())
	}
}
