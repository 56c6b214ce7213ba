package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/kafka"
	"github.com/handoff/handoff/transport/nats"
	"github.com/handoff/handoff/transport/rabbitmq"
	"github.com/handoff/handoff/transport/redis"
	"github.com/handoff/handoff/transport/webhook"
)

// The kinds of destination.
const (
	toWebhook  = "webhooks"
	toNATS     = "NATS"
	toKafka    = "Kafka"
	toRabbitMQ = "RabbitMQ"
	toRedis    = "Redis"
	toNothing  = "discard:"
)

var kinds = map[string]string{
	"http": toWebhook, "https": toWebhook, "nats": toNATS, "tls": toNATS, "kafka": toKafka, "kafkas": toKafka,
	"amqp": toRabbitMQ, "amqps": toRabbitMQ, "redis": toRedis, "rediss": toRedis, "discard": toNothing,
}

func kindOf(r routeConfig) string {
	to, _ := r.To.read() // Its error is reported when the sink is opened.
	scheme, _, _ := strings.Cut(strings.TrimSpace(to), ":")
	return kinds[strings.ToLower(scheme)]
}

func isWebhook(r routeConfig) bool { return kindOf(r) == toWebhook }

// openSink returns the sink for a route's URL. It makes no connection.
func openSink(r routeConfig) (transport.Sink, error) {
	to, err := r.To.read()
	if err != nil {
		return nil, err
	}
	kind := kindOf(r)
	if kind == "" {
		return nil, errors.New("the destination must start with http(s)://, nats://, kafka(s)://, amqp(s)://, redis(s):// or discard: as its scheme")
	}
	if err := r.checkSettings(kind); err != nil {
		return nil, err
	}
	access, err := r.access()
	if err != nil {
		return nil, err
	}
	m, timeout := transport.Mapping{Target: string(r.Target), Targets: r.Targets.strings(), Headers: map[string]string{}}, time.Duration(r.Timeout)
	secretHeaders := map[string]transport.Secret{}
	for name, value := range r.Headers {
		if kind == toWebhook && value.rotates() {
			secretHeaders[name] = value.read
		} else if m.Headers[name], err = value.read(); err != nil {
			return nil, err
		}
	}
	switch kind {
	case toWebhook:
		options := webhook.SinkOptions{Headers: m.Headers, SecretHeaders: secretHeaders, Access: access, Concurrency: r.Concurrency, Timeout: timeout}
		for _, s := range r.Secret {
			options.RotatingSecrets = append(options.RotatingSecrets, s.read)
		}
		return webhook.NewSink(to, options)
	case toNATS:
		return nats.NewSink(to, nats.SinkOptions{Mapping: m, Access: access, CredentialsFile: string(r.CredentialsFile), Timeout: timeout})
	case toKafka:
		return kafka.NewSink(to, kafka.SinkOptions{Mapping: m, Access: access, Timeout: timeout})
	case toRabbitMQ:
		return rabbitmq.NewSink(to, rabbitmq.SinkOptions{Mapping: m, Access: access, Timeout: timeout})
	case toRedis:
		return redis.NewSink(to, redis.SinkOptions{Mapping: m, Access: access, PayloadField: string(r.PayloadField), Replicas: r.Replicas, Timeout: timeout})
	}
	return transport.Discard, nil
}

// checkSettings refuses a setting that the kind of destination would ignore.
func (r routeConfig) checkSettings(kind string) error {
	for _, setting := range []struct {
		name  string
		given bool
		kinds []string
	}{
		{"secret", len(r.Secret) > 0, []string{toWebhook}},
		{"concurrency", r.Concurrency != 0, []string{toWebhook}},
		{"target", r.Target != "" || len(r.Targets) > 0, []string{toNATS, toKafka, toRabbitMQ, toRedis}},
		{"credentials_file", r.CredentialsFile != "", []string{toNATS}},
		{"payload_field", r.PayloadField != "", []string{toRedis}},
		{"replicas", r.Replicas != 0, []string{toRedis}},
	} {
		if setting.given && !slices.Contains(setting.kinds, kind) {
			return fmt.Errorf("%s is for %s, not for %s; remove it", setting.name, strings.Join(setting.kinds, ", "), kind)
		}
	}
	return nil
}

func (r routeConfig) access() (access transport.Access, err error) {
	access.User, access.Password = r.User.source(), r.Password.source()
	// A login that reaches the URL from a file rotates too.
	if r.To.loginRotates() {
		part := func(pick func(*url.Userinfo) string) transport.Secret {
			return func() (string, error) {
				login, err := r.To.login()
				return pick(login), err
			}
		}
		if access.User == nil {
			access.User = part((*url.Userinfo).Username)
		}
		if access.Password == nil {
			access.Password = part(func(login *url.Userinfo) string { password, _ := login.Password(); return password })
		}
	}
	if f := r.TLS; f != nil {
		access.TLS, err = transport.TLSFiles{CA: string(f.CA), Cert: string(f.Cert), Key: string(f.Key), ServerName: string(f.ServerName)}.Config()
	}
	return access, err
}

func closeSink(sink transport.Sink) {
	if closer, ok := sink.(io.Closer); ok {
		_ = closer.Close() // Whatever it has not confirmed is still owed.
	}
}

func isBroker(r routeConfig) bool { return kindOf(r) != toWebhook && kindOf(r) != toNothing }

// withPreset fills in what the route's preset sets and the route does not.
func (r routeConfig) withPreset() (routeConfig, error) {
	if r.Preset == "" {
		return r, nil
	}
	if !strings.EqualFold(string(r.Preset), "debezium") {
		return r, errors.New("the only preset is debezium")
	}
	if !isBroker(r) {
		return r, fmt.Errorf("preset is for brokers, not for %s; remove it", kindOf(r))
	}
	preset, headers := transport.Debezium(), map[string]secret{}
	for name, value := range preset.Headers {
		headers[name] = literally(value)
	}
	maps.Copy(headers, r.Headers)
	r.Target, r.Headers = cmp.Or(r.Target, expanded(preset.Target)), headers
	return r, nil
}
