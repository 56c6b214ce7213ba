package idempotency

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/handoff/handoff/internal/store"
)

// A response is a handler's answer, held back or read from its claim.
type response struct {
	status           int
	header           http.Header
	body             []byte
	stored, replayed bool
}

// transient reports whether the same request may get another answer later.
func (a *response) transient() bool {
	switch a.status {
	case http.StatusUnauthorized, http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests:
		return true
	}
	return a.status >= http.StatusInternalServerError
}

func (a *response) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	for name, values := range a.header {
		switch name {
		case "Set-Cookie", "Vary", exposeHeader: // Outer middleware may have set these too.
			header[name] = append(header[name], values...)
		default:
			header[name] = values
		}
	}
	if a.stored {
		header.Set(keyHeader, r.Header.Get(keyHeader))
	}
	if a.replayed {
		header.Set(replayedHeader, "true")
	}
	if a.status != http.StatusNoContent && a.status != http.StatusNotModified {
		header.Set("Content-Length", strconv.Itoa(len(a.body)))
	}
	w.WriteHeader(a.status)
	_, _ = w.Write(a.body) //nolint:gosec // The handler's own bytes.
}

// format starts a stored response. Then come, as varints and as text after its length:
// the status, the number of header lines, and each line's name and value. The rest is the body.
const format = store.ResponseFormat

func (a *response) encode() []byte {
	var (
		lines []byte
		count uint64
	)
	for name, values := range a.header {
		if name == "Set-Cookie" || name == "Date" {
			continue
		}
		for _, value := range values {
			for _, text := range [...]string{name, value} {
				lines = append(binary.AppendUvarint(lines, uint64(len(text))), text...)
			}
			count++
		}
	}
	out := append(make([]byte, 0, 8+len(lines)+len(a.body)), format)
	out = binary.AppendUvarint(binary.AppendUvarint(out, uint64(a.status)), count) //nolint:gosec // Three digits.
	return append(append(out, lines...), a.body...)
}

var errFormat = errors.New("the stored response is damaged, or was written by a newer Handoff")

func decode(data []byte) (*response, error) {
	if len(data) == 0 || data[0] != format {
		return nil, errFormat
	}
	data, whole := data[1:], true
	number := func(most int) int {
		n, size := binary.Uvarint(data)
		if whole = whole && size > 0 && n <= uint64(max(most, 0)); !whole {
			return 0
		}
		data = data[size:]
		return int(n) //nolint:gosec // At most most.
	}
	text := func() (s string) {
		n := number(len(data))
		if whole = whole && n <= len(data); whole {
			s, data = string(data[:n]), data[n:]
		}
		return s
	}
	a := &response{status: number(999), header: http.Header{}}
	for range number(len(data)) {
		name := text()
		a.header[name] = append(a.header[name], text())
	}
	if a.body = data; !whole || a.status < http.StatusOK {
		return nil, errFormat
	}
	return a, nil
}

// A recorder is the writer that a protected handler gets.
type recorder struct {
	response
	draft http.Header
	// room is how many more bytes fit. It is negative once the response is too large.
	room int
}

func newRecorder(limit int) *recorder { return &recorder{draft: http.Header{}, room: limit} }

func (w *recorder) Header() http.Header { return w.draft }

func (w *recorder) WriteHeader(status int) {
	if status < 100 || status > 999 {
		panic(fmt.Sprintf("invalid status %d", status)) // As net/http does, but before the commit.
	}
	if w.status != 0 || status < http.StatusOK {
		return
	}
	w.status, w.header = status, make(http.Header, len(w.draft))
	for name, values := range w.draft {
		switch name = http.CanonicalHeaderKey(name); name {
		case keyHeader, replayedHeader, retentionHeader, "Content-Length", "Connection", "Keep-Alive", "Trailer", "Transfer-Encoding", "Upgrade":
			continue
		}
		w.header[name] = append(w.header[name], values...)
		for _, value := range values {
			w.room -= len(name) + len(value)
		}
	}
}

var errTooLarge = errors.New("idempotency: the response is over Options.MaxResponse")

func (w *recorder) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	if w.room -= len(p); w.room < 0 {
		return 0, errTooLarge
	}
	w.body = append(w.body, p...)
	return len(p), nil
}

// Flush sends nothing: the response waits for the commit.
func (w *recorder) Flush() { w.WriteHeader(http.StatusOK) }
