package main

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/testenv"
	redissink "github.com/handoff/handoff/transport/redis"
)

type redisClient struct {
	*redis.Client
	url string
}

func openRedis(t *trial) (brokerClient, error) {
	server, err := testenv.StartRedis("auto-aof-rewrite-percentage 0")
	if err != nil {
		return nil, err
	}
	t.onClose(server.Close)
	client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: patience})
	t.onClose(client.Close)
	return redisClient{client, server.URL}, nil
}

func (r redisClient) newSink() (closingSink, error) {
	return redissink.NewSink(r.url, redissink.SinkOptions{})
}

// publishAll keeps several pipelines under way, so that the server does not wait for the client.
func (r redisClient) publishAll(ctx context.Context, events []handoff.Event) error {
	if len(events) <= batchSize {
		return r.pipeline(ctx, events)
	}
	var pipelines errgroup.Group
	pipelines.SetLimit(window / batchSize)
	for some := range slices.Chunk(events, batchSize) {
		pipelines.Go(func() error { return r.pipeline(ctx, some) })
	}
	return pipelines.Wait()
}

func (r redisClient) pipeline(ctx context.Context, events []handoff.Event) error {
	pipe := r.Pipeline()
	var headers []cloudevents.Header
	for i := range events {
		e := &events[i]
		headers = cloudevents.Redis.Append(headers[:0], e)
		args := append(make([]any, 0, 5+2*len(headers)), "xadd", topic, "*", "payload", e.Payload)
		for _, h := range headers {
			args = append(args, h.Name, h.Value)
		}
		pipe.Do(ctx, args...)
	}
	_, err := pipe.Exec(ctx)
	return err
}

func (r redisClient) count(ctx context.Context) (int, error) {
	n, err := r.XLen(ctx, topic).Result()
	return int(n), err
}
