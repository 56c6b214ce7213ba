package shop

import (
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
)

// newLogs returns the loggers for the story and for warnings, which take turns at out.
func newLogs(out io.Writer) (*log.Logger, *slog.Logger) {
	story := log.New(out, "", log.Ltime)
	return story, slog.New(slog.NewTextHandler(storyWriter{story}, &slog.HandlerOptions{
		Level: slog.LevelWarn,
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		},
	}))
}

type storyWriter struct{ story *log.Logger }

func (w storyWriter) Write(line []byte) (int, error) {
	return len(line), w.story.Output(0, string(line))
}

func (s *shop) say(who, format string, args ...any) {
	s.story.Printf("%-9s  %s", who, fmt.Sprintf(format, args...))
}

// narrate tells how an idempotent handler has answered.
func (s *shop) narrate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(onStatus{w, func(status int) {
			outcome := "nothing is stored"
			switch {
			case w.Header().Get("Idempotent-Replayed") != "":
				outcome = "a duplicate, so the stored response is replayed and nothing runs"
			case w.Header().Get("Idempotency-Key") == "":
			case status < http.StatusBadRequest:
				outcome = "committed, with the response"
			default:
				outcome = "refused; only the refusal is stored"
			}
			s.say("shop", "%s %s with key %.40q: %d, %s", r.Method, r.URL.EscapedPath(), r.Header.Get("Idempotency-Key"), status, outcome)
		}}, r)
	})
}

type onStatus struct {
	http.ResponseWriter
	tell func(status int)
}

func (w onStatus) WriteHeader(status int) {
	w.tell(status)
	w.ResponseWriter.WriteHeader(status)
}

// Unwrap serves [http.ResponseController].
func (w onStatus) Unwrap() http.ResponseWriter { return w.ResponseWriter }
