package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/transport/webhook"
)

const receiverDelay = 20 * time.Millisecond

// slowReceiver returns the URL of a server that tallies each request and answers after receiverDelay.
func slowReceiver(t *trial, received *tally) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		payload, err := io.ReadAll(r.Body)
		if err != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		time.Sleep(receiverDelay)
		received.ack(payload)
		w.WriteHeader(http.StatusNoContent)
	}))
	t.onClose(func() error { server.Close(); return nil })
	return server.URL
}

func toWebhook(t *trial, y *tally) (*destination, error) {
	received := newTally(t, len(y.seen))
	url := slowReceiver(t, received)
	sink, err := webhook.NewSink(url, webhook.SinkOptions{})
	if err != nil {
		return nil, err
	}
	t.onClose(sink.Close)
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: riverWorkers}, Timeout: patience}
	t.onClose(func() error { client.CloseIdleConnections(); return nil })
	send := func(ctx context.Context, e *handoff.Event) error {
		if err := post(ctx, client, url, e); err != nil {
			return err
		}
		y.ack(e.Payload)
		return nil
	}
	return &destination{
		tally: y, sink: tallied{sink, y}, send: send,
		sendAll: func(ctx context.Context, events []handoff.Event) error {
			var posts errgroup.Group
			for i := range events {
				posts.Go(func() error { return send(ctx, &events[i]) })
			}
			return posts.Wait()
		},
		holds: func(n int) error { return expect("events at the receiver", received.arrived(), n) },
	}, nil
}

func post(ctx context.Context, client *http.Client, url string, e *handoff.Event) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(e.Payload))
	if err != nil {
		return err
	}
	for _, h := range cloudevents.HTTP.Append(nil, e) {
		request.Header.Set(h.Name, h.Value)
	}
	request.Header.Set("Idempotency-Key", e.ID)
	request.Header.Set("Webhook-Id", e.ID)
	request.Header.Set("Webhook-Timestamp", strconv.FormatInt(time.Now().Unix(), 10))
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusNoContent {
		return fmt.Errorf("the receiver answered %s", response.Status)
	}
	return nil
}
