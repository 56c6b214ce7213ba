package redis

import (
	"context"
	"errors"
	"fmt"
	"strings"

	client "github.com/redis/go-redis/v9"

	"github.com/handoff/handoff/internal/broker"
	"github.com/handoff/handoff/transport"
)

// Check implements [transport.Checker]. It looks at persistence, eviction, replicas and each stream.
func (s *Sink) Check(ctx context.Context, topics []string) ([]transport.Finding, error) {
	return s.clients.Check(ctx, s.mapping, topics, func(c *client.Client, link *broker.Link, streams []string, found *broker.Findings) error {
		for _, stream := range streams {
			// No entry can have the id 0-0. Redis says so only after it has looked at permissions and memory.
			err := c.Do(ctx, "xadd", stream, "0-0", s.payloadField, "").Err()
			if err != nil && !strings.Contains(err.Error(), "greater than 0-0") {
				found.AddOutcome(transport.Error, outcome(ctx, link, stream, err))
			} else if kind := c.Type(ctx, stream).Val(); kind != "" && kind != "none" && kind != "stream" {
				found.Add(transport.Error, fmt.Sprintf("the Redis key %q is a %s, not a stream", stream, kind), "rename that key, or give the topic another target")
			}
		}
		return errors.Join(s.checkInfo(ctx, c, found), checkFsync(ctx, c, found))
	})
}

// unlessRefused turns the server's refusal of a command into a finding. Hosted servers forbid some to everyone.
func unlessRefused(err error, command, subject string, found *broker.Findings) error {
	if _, refused := errors.AsType[client.Error](err); !refused {
		return err
	}
	found.Add(transport.Unchecked, "Redis refuses "+command+", so "+subject+" could not be checked", "check with a user who may run it, or in the provider's settings")
	return nil
}

func (s *Sink) checkInfo(ctx context.Context, c *client.Client, found *broker.Findings) error {
	info := c.InfoMap(ctx)
	if info.Err() != nil {
		return unlessRefused(info.Err(), "INFO", "persistence and eviction", found)
	}
	if info.Item("Persistence", "aof_enabled") == "0" {
		found.Add(transport.Error, "Redis has no append-only file, so a crash loses every event since its last snapshot",
			"CONFIG SET appendonly yes, CONFIG SET appendfsync always, then CONFIG REWRITE")
	}
	// The other policies evict only keys that expire, and the sink sets no expiry.
	if policy := info.Item("Memory", "maxmemory_policy"); strings.HasPrefix(policy, "allkeys") && info.Item("Memory", "maxmemory") != "0" {
		found.Add(transport.Error, "maxmemory-policy is "+policy+", so a full Redis deletes whole streams",
			"CONFIG SET maxmemory-policy noeviction, then CONFIG REWRITE")
	}
	var replicas int
	_, _ = fmt.Sscan(info.Item("Replication", "connected_slaves"), &replicas) // Without the field there are none.
	switch {
	case replicas < s.replicas:
		found.Add(transport.Error, fmt.Sprintf("the route waits for %d Redis replicas and %d are connected, so nothing is confirmed", s.replicas, replicas),
			"start the replicas, or lower the route's replicas")
	case replicas > 0 && s.replicas == 0:
		found.Add(transport.Note, "the route waits for no Redis replica, so a failover can lose confirmed events", "set the route's replicas to 1 or more")
	}
	return nil
}

func checkFsync(ctx context.Context, c *client.Client, found *broker.Findings) error {
	config, err := c.ConfigGet(ctx, "append*").Result()
	if config["appendonly"] == "yes" && config["appendfsync"] != "always" {
		found.Add(transport.Warning, "appendfsync is "+config["appendfsync"]+", so a power failure can lose the last confirmed events",
			"CONFIG SET appendfsync always, then CONFIG REWRITE")
	}
	return unlessRefused(err, "CONFIG GET", "appendfsync", found)
}
