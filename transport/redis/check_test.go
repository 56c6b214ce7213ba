package redis_test

import (
	"strings"
	"testing"

	client "github.com/redis/go-redis/v9"

	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/redis"
)

func TestCheck(t *testing.T) {
	server := testenv.OwnRedis(t, "appendfsync always", "user app on >pw ~orders +xadd +multi +exec +hello")
	admin := client.NewClient(&client.Options{Addr: server.Addr})
	defer func() { _ = admin.Close() }()
	do := func(args ...any) { t.Helper(); testenv.Require(t, admin.Do(t.Context(), args...).Err()) }
	sink := newSink(t, server.URL, redis.SinkOptions{})
	testenv.WantFindings(t, sink, "orders")
	if keys := admin.DBSize(t.Context()).Val(); keys != 0 {
		t.Errorf("the check made %d keys", keys)
	}
	testenv.WantFindings(t, newSink(t, server.URL, redis.SinkOptions{Replicas: 1}), "orders", "error: waits for 1 Redis replicas")
	testenv.WantFindings(t, newSink(t, server.URL, redis.SinkOptions{Mapping: transport.Mapping{Target: "{topic}.{key}"}}), "orders", "unchecked: more than the topic")
	testenv.WantFindings(t, newSink(t, testenv.WithUser(server.URL, "app:pw"), redis.SinkOptions{}), "other",
		"error: NOPERM", "unchecked: INFO", "unchecked: CONFIG GET")
	do("set", "text", "x")
	testenv.WantFindings(t, sink, "text", "error: is a string")
	do("config", "set", "appendfsync", "everysec")
	testenv.WantFindings(t, sink, "orders", "warning: appendfsync is everysec")
	do("config", "set", "appendonly", "no", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
	testenv.WantFindings(t, sink, "orders", "error: no append-only file", "error: allkeys-lru")
	do("config", "set", "appendonly", "yes", "appendfsync", "always", "maxmemory", "0")
	testenv.OwnRedis(t, "replicaof "+strings.Replace(server.Addr, ":", " ", 1))
	testenv.Eventually(t, "the replica", func() bool { return admin.InfoMap(t.Context()).Item("Replication", "connected_slaves") == "1" })
	testenv.WantFindings(t, sink, "orders", "note: waits for no Redis replica")
}
