package main

import (
	"errors"
	"io"
	"strings"
	"time"

	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/nats"
	"github.com/handoff/handoff/transport/webhook"
)

func schemeOf(r routeConfig) string {
	scheme, _, _ := strings.Cut(strings.TrimSpace(string(r.To)), ":")
	return strings.ToLower(scheme)
}

func isWebhook(r routeConfig) bool { return schemeOf(r) == "http" || schemeOf(r) == "https" }

// openSink returns the sink for a route's URL. It makes no connection.
func openSink(r routeConfig) (transport.Sink, error) {
	to, scheme := strings.TrimSpace(string(r.To)), schemeOf(r)
	isNATS := scheme == "nats" || scheme == "tls"
	switch {
	case !isWebhook(r) && len(r.Secret)+len(r.Headers)+r.Concurrency > 0:
		return nil, errors.New("secret, headers and concurrency are for webhooks")
	case !isNATS && len(r.Subjects)+len(r.SubjectPrefix)+len(r.CredentialsFile) > 0:
		return nil, errors.New("subjects, subject_prefix and credentials_file are for NATS")
	case isWebhook(r):
		return webhook.NewSink(to, webhook.SinkOptions{
			Secrets: r.Secret.strings(), Headers: r.Headers.strings(), Concurrency: r.Concurrency, Timeout: time.Duration(r.Timeout),
		})
	case isNATS:
		return nats.NewSink(to, nats.SinkOptions{
			Subjects: r.Subjects.strings(), SubjectPrefix: string(r.SubjectPrefix), CredentialsFile: string(r.CredentialsFile),
		})
	case scheme == "discard":
		return transport.Discard, nil
	}
	return nil, errors.New("the destination must start with http://, https:// or nats://, or be discard:")
}

func closeSink(sink transport.Sink) {
	if closer, ok := sink.(io.Closer); ok {
		_ = closer.Close() // Whatever it has not confirmed is still owed.
	}
}
