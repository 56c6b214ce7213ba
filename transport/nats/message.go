package nats

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"

	client "github.com/nats-io/nats.go"

	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/template"
)

const (
	// steering starts the names of the headers that the server obeys. Server 2.9 looks only at a name's
	// first occurrence in the header block, so one inside another name or value can hide the real header.
	steering        = "Nats-"
	steeringEscaped = "%4Eats-"

	// maxSubject keeps a publish well within the server's control line, past which it drops the connection.
	maxSubject = 1024
)

// rules are what the server does not check.
var rules = template.Rules{
	CheckTarget: checkSubject, EscapeTarget: template.OneWord, EscapeHeader: template.TextLine,
	Reserved: func(name string) bool {
		return strings.Contains(name, steering) || len(name) >= len(steering) && strings.EqualFold(name[:len(steering)], steering)
	},
}

func checkSubject(subject string) error {
	if !isSubject(subject) {
		return errors.New("a NATS subject is words between single dots, without spaces, '*' or '>'")
	}
	if subject[0] == '$' || strings.HasPrefix(subject, client.InboxPrefix) {
		return errors.New("it is among NATS's own subjects")
	}
	return nil
}

func isSubject(s string) bool {
	previous := '.'
	for _, r := range s {
		if r == '*' || r == '>' || r == '.' && previous == '.' || unicode.IsSpace(r) || unicode.IsControl(r) {
			return false
		}
		previous = r
	}
	return previous != '.' && len(s) <= maxSubject
}

// A message is storage for one publish after another. The client copies it before PublishMsg returns.
type message struct {
	msg     client.Msg
	text    []byte
	headers []cloudevents.Header
	// names are the keys of msg.Header, whose slices point into values.
	names, values []string
}

var messages = sync.Pool{New: func() any { return &message{msg: client.Msg{Header: client.Header{}}} }}

func (m *message) release() {
	m.msg.Data = nil
	messages.Put(m)
}

func (m *message) fill(f *flight, i int) *client.Msg {
	e := f.batch.Events[i]
	m.text = strconv.AppendInt(append(m.text[:0], f.replyPrefix...), int64(i), replyBase)
	replyEnd := len(m.text)
	m.text = strconv.AppendInt(append(m.text, f.idPrefix...), e.Seq, 10)
	m.text = append(append(m.text, ':'), cloudevents.Escape(e.ID)...)
	text := string(m.text)

	m.headers = append(m.headers[:0], cloudevents.Header{Name: client.MsgIdHdr, Value: text[replyEnd:]})
	m.headers = f.mapping.AppendHeaders(cloudevents.NATS.Append(m.headers, e), e)
	if !slices.EqualFunc(m.names, m.headers, func(name string, h cloudevents.Header) bool { return name == h.Name }) {
		m.layOut()
	}
	for j, h := range m.headers {
		if m.values[j] = h.Value; strings.Contains(h.Value, steering) {
			m.values[j] = strings.ReplaceAll(h.Value, steering, steeringEscaped)
		}
	}
	m.msg.Subject, m.msg.Reply, m.msg.Data = f.subjects[i], text[:replyEnd], e.Payload
	return &m.msg
}

func (m *message) layOut() {
	clear(m.msg.Header)
	m.names = m.names[:0]
	m.values = slices.Grow(m.values[:0], len(m.headers))[:len(m.headers)]
	for j, h := range m.headers {
		m.names = append(m.names, h.Name)
		m.msg.Header[h.Name] = m.values[j : j+1]
	}
}
