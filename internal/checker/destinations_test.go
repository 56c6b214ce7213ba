package checker

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/handoff/handoff/internal/testenv"
)

// A destination is read back with a plain client, which shares no code with the sinks.
type destination struct {
	url string
	// down takes it away, and up brings it back with its data.
	down, up func() error
	// payloads returns what it has accepted, each key's in order.
	payloads func() [][]byte
}

var destinations = map[string]func(t *testing.T, topic string) destination{
	"webhook":  webhook,
	"nats":     jetStream,
	"kafka":    kafka,
	"rabbitmq": rabbitMQ,
	"redis":    redisStream,
}

// webhook fails some requests, before or after it has accepted them.
func webhook(t *testing.T, _ string) destination {
	var (
		mu       sync.Mutex
		accepted [][]byte
		requests int
	)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		if requests++; err == nil && requests%97 != 0 {
			accepted = append(accepted, body)
		}
		if err != nil || requests%97 == 0 || requests%89 == 0 {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	t.Cleanup(server.Close)
	proxy := testenv.NewProxy(t, server.URL)
	return destination{
		url:  proxy.URL,
		down: func() error { proxy.Refuse(); return nil },
		up:   func() error { proxy.Resume(); return nil },
		payloads: func() [][]byte {
			mu.Lock()
			defer mu.Unlock()
			return slices.Clone(accepted)
		},
	}
}

func jetStream(t *testing.T, topic string) destination {
	server := testenv.OwnNATS(t)
	stream := func() (jetstream.Stream, func()) {
		conn, err := nats.Connect(server.URL)
		testenv.Require(t, err)
		js, err := jetstream.New(conn)
		testenv.Require(t, err)
		stream, err := js.CreateOrUpdateStream(t.Context(), jetstream.StreamConfig{Name: topic, Subjects: []string{topic}})
		testenv.Require(t, err)
		return stream, conn.Close
	}
	_, closeConn := stream()
	closeConn()
	return destination{url: server.URL, down: server.Stop, up: server.Start, payloads: func() (payloads [][]byte) {
		stream, closeConn := stream()
		defer closeConn()
		state := stream.CachedInfo().State
		for seq := state.FirstSeq; seq <= state.LastSeq; seq++ {
			message, err := stream.GetMsg(t.Context(), seq)
			testenv.Require(t, err)
			payloads = append(payloads, message.Data)
		}
		return payloads
	}}
}
