package demo

import (
	"encoding/json"
	"log"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/handoff/handoff/examples/shop"
)

const (
	writesKept  = 2000
	writesShown = 20
)

// A step is the latest news of a write at one stage: api, outbox, relay or consumer.
type step struct {
	Done  bool   `json:"done"`
	Text  string `json:"text"`
	Tries int    `json:"tries"`
}

// A write is the requests under one key, and what follows from them.
type write struct {
	Key     string          `json:"key"`
	Request string          `json:"request"`
	Steps   map[string]step `json:"steps"`

	user, cause string
	// answering is held from a request's start until its steps are told, so that the relay's come after.
	answering sync.RWMutex
	// poison makes the warehouse reject its event.
	poison atomic.Bool
}

// A story tells each step in the terminal, and keeps the latest writes for the page.
type story struct {
	terminal *log.Logger
	mu       sync.Mutex
	writes   []*write
}

// find returns the write with this cause. If there is none, it is the given one from now on.
func (s *story) find(w *write) *write {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, known := range slices.Backward(s.writes) {
		if known.cause == w.cause {
			return known
		}
	}
	w.Steps = map[string]step{}
	s.writes = append(s.writes[max(0, len(s.writes)-writesKept):], w)
	return w
}

func (s *story) tell(w *write, stage string, done bool, subject, text string) {
	s.mu.Lock()
	w.Steps[stage] = step{done, text, w.Steps[stage].Tries + 1}
	s.mu.Unlock()
	s.say(stage, subject+": "+text)
}

func (s *story) say(stage, text string) { s.terminal.Printf("%-8s  %s", stage, text) }

func (s *story) tries(w *write, stage string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return w.Steps[stage].Tries
}

// serveWrites lists the caller's latest writes, newest first. The page polls it, since a stream for each tab
// would use up the browser's six connections.
func (s *story) serveWrites(w http.ResponseWriter, r *http.Request) {
	latest := []*write{}
	s.mu.Lock()
	for _, one := range slices.Backward(s.writes) {
		if one.user == shop.UserOf(r) && len(latest) < writesShown {
			latest = append(latest, one)
		}
	}
	body, _ := json.Marshal(latest) // Strings and numbers always encode.
	s.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	_, _ = w.Write(body)
}

// Write adds a line of the log to the story.
func (s *story) Write(line []byte) (int, error) { return len(line), s.terminal.Output(0, string(line)) }

// warnings returns a logger for what goes wrong unplanned.
func (s *story) warnings() *slog.Logger {
	return slog.New(slog.NewTextHandler(s, &slog.HandlerOptions{
		Level: slog.LevelWarn,
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		},
	}))
}
