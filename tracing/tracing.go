// Package tracing carries OpenTelemetry context from a request through its events to their consumers, and on to
// the events that those enqueue. It travels in each event's headers, as W3C's traceparent and tracestate.
//
// The methods of a [Tracer] are the hooks of the outbox, the relay and the inbox. Each works without the others.
// No span holds a key, payload or error text.
package tracing

import (
	"context"
	"maps"
	"slices"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

// Options configure a tracer. Zero values are the defaults.
type Options struct {
	// Provider makes the spans. The default is the global one.
	Provider trace.TracerProvider
	// Propagator writes and reads an event's headers. The default is W3C Trace Context alone. It is not the
	// global one, whose baggage may hold secrets, and would be stored and sent to every destination.
	Propagator propagation.TextMapPropagator
}

// A Tracer is safe for concurrent use.
type Tracer struct {
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
}

// New returns a tracer.
func New(options Options) *Tracer {
	if options.Provider == nil {
		options.Provider = otel.GetTracerProvider()
	}
	if options.Propagator == nil {
		options.Propagator = propagation.TraceContext{}
	}
	return &Tracer{options.Provider.Tracer("github.com/handoff/handoff/tracing"), options.Propagator}
}

// Headers is for [handoff.Outbox.ContextHeaders]. It returns the context of the span in ctx, if there is one.
func (t *Tracer) Headers(ctx context.Context) map[string]string {
	headers := propagation.MapCarrier{}
	t.propagator.Inject(ctx, headers)
	return headers
}

// Consume is for the Around of an inbox's options. Each call of the handler gets a span, whose parent is the one
// that enqueued the event. The span ends before the commit, which other events share.
func (t *Tracer) Consume(ctx context.Context, consumer string, e handoff.Event, handle func(context.Context) error) error {
	ctx, span := t.tracer.Start(t.propagator.Extract(ctx, carrier{&e}), "process "+consumer, trace.WithSpanKind(trace.SpanKindConsumer),
		describe("process", &e, attribute.String("messaging.consumer.group.name", consumer)))
	outcome := retry.Failed // Unless the handler returns.
	defer func() { end(span, outcome) }()
	err := handle(ctx)
	outcome, _ = retry.Classify(err)
	return err
}

// Relay is a [relay.Middleware]. Each attempt at an event that carries a trace gets a span in that trace.
// The event is sent as it is stored, so that its consumer's span is a sibling.
func (t *Tracer) Relay(route string, next relay.SendFunc) relay.SendFunc {
	name, routeName := "send "+route, attribute.String("handoff.route", route)
	return func(ctx context.Context, batch transport.Batch) {
		spans := make([]trace.Span, len(batch.Events))
		for i, e := range batch.Events {
			// Not from ctx, whose own span would adopt the events that have none.
			if parent := t.propagator.Extract(context.Background(), carrier{e}); trace.SpanContextFromContext(parent).IsValid() {
				_, spans[i] = t.tracer.Start(parent, name, trace.WithSpanKind(trace.SpanKindClient), describe("send", e, routeName))
			}
		}
		if len(spans) == 1 && spans[0] != nil {
			ctx = trace.ContextWithSpan(ctx, spans[0]) // What a function does with the event belongs to its trace.
		}
		report := batch.Report
		batch.Report = func(i int, err error) {
			outcome, _ := retry.Classify(err)
			end(spans[i], outcome)
			report(i, err)
		}
		defer func() {
			for _, span := range spans {
				end(span, retry.Failed) // It changes only those without a report.
			}
		}()
		next(ctx, batch)
	}
}

// describe follows OpenTelemetry's conventions for messaging.
func describe(operation string, e *handoff.Event, who attribute.KeyValue) trace.SpanStartOption {
	return trace.WithAttributes(who,
		attribute.String("messaging.system", "handoff"),
		attribute.String("messaging.operation.name", operation),
		attribute.String("messaging.operation.type", operation),
		attribute.String("messaging.destination.name", e.Topic),
		attribute.String("messaging.message.id", e.ID),
		attribute.String("cloudevents.event_type", e.Type))
}

// end leaves the error's text out, since it may quote a payload, and nothing can erase a span.
func end(span trace.Span, outcome retry.Outcome) {
	if span == nil {
		return
	}
	if outcome != retry.Confirmed && span.IsRecording() {
		span.SetAttributes(attribute.String("error.type", outcome.String()))
		span.SetStatus(codes.Error, outcome.String())
	}
	span.End()
}

// A carrier lets a propagator read an event's headers.
type carrier struct{ *handoff.Event }

// Get also looks where CloudEvents' extension for distributed tracing puts the value.
func (c carrier) Get(name string) string {
	value, found := event.Header(c.Event, name)
	if !found {
		value, _ = event.Header(c.Event, "ce-"+name)
	}
	return value
}

func (c carrier) Keys() []string { return slices.Collect(maps.Keys(c.Headers)) }

// Set is not called when extracting.
func (carrier) Set(_, _ string) {}
