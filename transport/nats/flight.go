package nats

import (
	"bytes"
	"encoding/json"
	"fmt"
	"sync"

	client "github.com/nats-io/nats.go"

	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/template"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

// A flight is a batch on its way. It reports each event once, whoever learns the outcome first.
type flight struct {
	batch   transport.Batch
	mapping *template.Mapping
	// subjects is empty for an event that is rejected.
	subjects []string
	// idPrefix starts Nats-Msg-Id. A stream drops a repeated id, and must not drop another route or epoch.
	idPrefix string
	// replyPrefix and an event's index make the subject of its acknowledgement.
	replyPrefix string
	// done is closed when all is reported.
	done chan struct{}

	mu       sync.Mutex
	reported []bool
	open     int
}

func newFlight(batch transport.Batch, mapping *template.Mapping) *flight {
	n := len(batch.Events)
	f := &flight{
		batch: batch, mapping: mapping, subjects: make([]string, n), reported: make([]bool, n), open: n, done: make(chan struct{}),
		idPrefix: cloudevents.Escape(batch.Route + ":" + batch.Epoch + ":"),
	}
	for i, e := range batch.Events {
		if subject, err := mapping.Target(e); err != nil {
			f.reportLocked(i, err)
		} else {
			f.subjects[i] = subject
		}
	}
	return f
}

func (f *flight) report(i int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reportLocked(i, err)
}

// reportLocked calls Report under the lock, so that Send cannot return during the call.
func (f *flight) reportLocked(i int, err error) {
	if f.reported[i] {
		return
	}
	f.reported[i] = true
	f.batch.Report(i, err)
	if f.open--; f.open == 0 {
		close(f.done)
	}
}

// failRest reports each open event for whose subject reason gives an error.
func (f *flight) failRest(reason func(subject string) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, subject := range f.subjects {
		if f.reported[i] {
			continue
		}
		if err := reason(subject); err != nil {
			f.reportLocked(i, err)
		}
	}
}

// JetStream's error codes for a message that no stream of this configuration will take.
const (
	codeMessageTooLarge = 10054
	codeHeadersTooLarge = 10097
)

// outcome reads the answer to a publish.
func outcome(subject string, answer *client.Msg) error {
	if isPlainAck(answer.Data) {
		return nil
	}
	if len(answer.Data) == 0 && answer.Header.Get("Status") == "503" {
		return noStream(subject)
	}
	var ack struct {
		Stream string `json:"stream"`
		Seq    uint64 `json:"seq"`
		Error  *struct {
			Code        int    `json:"err_code"`
			Description string `json:"description"`
		} `json:"error"`
	}
	switch err := json.Unmarshal(answer.Data, &ack); {
	case err != nil || ack.Stream == "" && (ack.Error == nil || ack.Error.Code == 0):
		return retry.Down(fmt.Errorf(
			"a subscriber that is not JetStream answers on subject %q; give the stream a subject of its own", subject))
	case ack.Error == nil && ack.Seq > 0:
		return nil
	case ack.Error == nil:
		// A cluster says "duplicate" with no sequence while the first copy may yet fail.
		return retry.Down(fmt.Errorf("the stream %q has not stored the message yet; check that its replicas are healthy", ack.Stream))
	case ack.Error.Code == codeMessageTooLarge || ack.Error.Code == codeHeadersTooLarge:
		return retry.Reject(fmt.Errorf("the stream %q refuses the message: %.200s; raise its max_msg_size", ack.Stream, ack.Error.Description))
	default:
		return retry.Down(fmt.Errorf("the stream %q takes nothing on subject %q: %.200s; make room in it, or check its limits and state",
			ack.Stream, subject, ack.Error.Description))
	}
}

func noStream(subject string) error {
	return retry.Down(fmt.Errorf("no JetStream stream takes subject %q; create one, or give the topic another target", subject))
}

// isPlainAck recognises {"stream":"NAME","seq":N}, which nearly every answer is, without decoding it.
func isPlainAck(data []byte) bool {
	data, ok := bytes.CutPrefix(data, []byte(`{"stream":"`))
	end := bytes.IndexByte(data, '"')
	if !ok || end < 1 {
		return false
	}
	if data, ok = bytes.CutPrefix(data[end:], []byte(`",`)); !ok {
		return false
	}
	seq, ok := bytes.CutPrefix(bytes.TrimPrefix(data, []byte(" ")), []byte(`"seq":`))
	if !ok || len(seq) < 2 || seq[0] == '0' || seq[len(seq)-1] != '}' {
		return false
	}
	for _, c := range seq[:len(seq)-1] {
		if c < '0' || c > '9' {
			return false
		}
	}
	return true
}
