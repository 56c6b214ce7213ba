package send

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aymanbagabas/go-udiff"

	"github.com/handoff/handoff/internal/redact"
	"github.com/handoff/handoff/internal/store"
)

// A State is how far a request has come.
type State string

// The states.
const (
	// Queued means that the request is stored, and not known to have arrived.
	Queued State = "queued"
	// Delivered means that the server confirmed the request, or that a check found its item.
	Delivered State = "delivered"
	// Rejected means that the server refused the request, or that a person gave it up.
	Rejected State = "rejected"
)

// A Verdict is what verification came to. It is empty if none was asked for, and until delivery.
type Verdict string

// The verdicts.
const (
	// Pass means that everything was read, and is as it was sent.
	Pass Verdict = "PASS"
	// Fail means that at the deadline the server showed something else.
	Fail Verdict = "FAIL"
	// Unverified means that a read failed or was not finished.
	Unverified Verdict = "UNVERIFIED"
)

// A Result is what is known of a request.
type Result struct {
	Key string `json:"key"`
	// Destination is the URL without anything that might be a secret.
	Destination string  `json:"destination"`
	State       State   `json:"state"`
	Verdict     Verdict `json:"verdict,omitempty"`
	// Detail is the latest answer, or why the request is not further.
	Detail string `json:"detail,omitempty"`
	// Mismatches are the reasons for [Fail].
	Mismatches []Mismatch `json:"mismatches,omitempty"`
	// InDoubt says that an attempt may have taken effect although it was not confirmed.
	InDoubt bool `json:"in_doubt"`
	// Attempts counts the tries to write, over all runs. Sent is this call's share.
	Attempts int `json:"attempts"`
	Sent     int `json:"sent"`
	// ID is the server's name for the item, if it told.
	ID          string    `json:"id,omitempty"`
	StoredAt    time.Time `json:"stored_at"`
	DeliveredAt time.Time `json:"delivered_at,omitzero"`
}

// A Mismatch is one difference between the request and what the server shows. Long values are cut.
type Mismatch struct {
	Field    string `json:"field"`
	Expected string `json:"expected"`
	Actual   string `json:"actual"`
}

// format is the version of a stored record.
const format = 1

// A record is all that is stored of a request but its body.
type record struct {
	Format int `json:"format"`
	Result
	// Pattern is the key before its slot was filled in.
	Pattern string  `json:"pattern"`
	Request request `json:"request"`
	Proof   Proof   `json:"proof,omitzero"`
	// Sources has an entry, perhaps empty, for each credential that the request needs.
	Sources map[string]string `json:"sources"`
	// Replaced counts the rejected requests that had this key before.
	Replaced int `json:"replaced,omitempty"`
	// NotBefore is when the server asked to be tried again.
	NotBefore time.Time `json:"not_before,omitzero"`
}

type request struct {
	Method string      `json:"method"`
	URL    string      `json:"url"`
	Header http.Header `json:"header"`
}

func decodeRecord(row *store.Send) (r record, err error) {
	if err := json.Unmarshal(row.Record, &r); err != nil || r.Format != format {
		return r, fmt.Errorf("a stored request is damaged or has a format other than %d; upgrade Handoff", format)
	}
	r.StoredAt, r.Destination = row.CreatedAt, r.Request.destination()
	return r, nil
}

func (r request) destination() string {
	u, err := url.Parse(r.URL)
	if err != nil {
		return origin(r.URL)
	}
	return redact.URL(u)
}

// into writes the record to its row.
func (r record) into(row *store.Send) *store.Send {
	r.Sent = 0
	row.Record, _ = json.Marshal(r) // Nothing in it can fail to encode.
	row.Pending = r.State == Queued || r.Verdict == Unverified
	return row
}

func (d *draft) row() *store.Send {
	return d.into(&store.Send{ID: store.SendClaim(d.Key), Body: d.body})
}

// idempotencyKey is new after a replacement, since a server may have stored its refusal under the old one.
func (r record) idempotencyKey() string {
	key := r.Key
	if strings.ContainsFunc(key, func(c rune) bool { return c <= ' ' || c > '~' || c == '"' }) {
		key = store.SendClaim(key).Cause()
	}
	if r.Replaced > 0 {
		key += fmt.Sprintf("~%d", r.Replaced+1)
	}
	return key
}

func (r request) head() string {
	head := r.Method + " " + r.URL + "\n"
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		head += name + ": " + r.Header.Get(name) + "\n"
	}
	return head
}

// A ConflictError says that the key belongs to a request with other content. Nothing was changed or sent.
type ConflictError struct {
	// Stored is the request that has the key.
	Stored Result
	// Difference leads from the stored request to the new one. It is for people, and is cut if long.
	Difference string
}

func (e *ConflictError) Error() string {
	way := "only a request that was definitely rejected can be replaced, so use another key"
	if e.Stored.replaceable() {
		way = "it can be replaced"
	}
	return fmt.Sprintf("the key %q belongs to a %s request with other content; %s", e.Stored.Key, e.Stored.State, way)
}

func (r Result) replaceable() bool { return r.State == Rejected && !r.InDoubt }

func difference(stored request, storedBody []byte, given request, givenBody []byte) string {
	const mostLines = 60
	readable := func(r request, body []byte) string {
		var indented bytes.Buffer
		if len(body) > 1<<20 {
			body = nil
		} else if json.Indent(&indented, body, "", " ") == nil {
			body = indented.Bytes()
		}
		return r.head() + "\n" + strings.TrimSpace(string(body)) + "\n"
	}
	var lines []string
	for line := range strings.Lines(udiff.Unified("stored", "given", readable(stored, storedBody), readable(given, givenBody))) {
		if len(lines) == mostLines {
			lines = append(lines, "…")
			break
		}
		lines = append(lines, clip(strings.TrimSuffix(line, "\n")))
	}
	// The lines above hide white space, and what lies far into a long line.
	if !bytes.Equal(storedBody, givenBody) {
		a, b := fromDifference(string(storedBody), string(givenBody))
		lines = append(lines, fmt.Sprintf("the bodies first differ at: stored %.60q, given %.60q", a, b))
	}
	return strings.Join(lines, "\n")
}

// fromDifference drops most of a long beginning that two texts share.
func fromDifference(a, b string) (string, string) {
	const lead = 30
	same := 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	if same <= lead {
		return a, b
	}
	return "…" + strings.ToValidUTF8(a[same-lead:], ""), "…" + strings.ToValidUTF8(b[same-lead:], "")
}

func clip(text string) string {
	const most = 240
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}
