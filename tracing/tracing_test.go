package tracing_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	client "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/handofftest"
	"github.com/handoff/handoff/idempotency"
	"github.com/handoff/handoff/inbox"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/testapp"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/tracing"
	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/nats"
	"github.com/handoff/handoff/transport/webhook"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// The state has a '%', which CloudEvents would encode.
const parent, state = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "vendor=a%20b,other=1"

type traced struct {
	*testapp.App
	*tracing.Tracer
	provider *sdk.TracerProvider
	spans    *tracetest.InMemoryExporter
}

func newTraced(a *testapp.App) traced {
	spans := tracetest.NewInMemoryExporter()
	provider := sdk.NewTracerProvider(sdk.WithSyncer(spans))
	tracer := tracing.New(tracing.Options{Provider: provider})
	a.Box.ContextHeaders = tracer.Headers
	return traced{a, tracer, provider, spans}
}

func onSQLite(t *testing.T) traced {
	return newTraced(testapp.New(t, testenv.Open(t, testenv.SQLite(t))))
}

// request starts the span of a request whose caller has sent a trace and baggage.
func (a traced) request() (context.Context, trace.Span) {
	sent := propagation.MapCarrier{"traceparent": parent, "tracestate": state, "baggage": "session=hunter2"}
	ctx := propagation.Baggage{}.Extract(propagation.TraceContext{}.Extract(a.Context(), sent), sent)
	return a.provider.Tracer("server").Start(ctx, "request")
}

func (a traced) named(name string) (found []tracetest.SpanStub) {
	for _, span := range a.spans.GetSpans() {
		if span.Name == name {
			found = append(found, span)
		}
	}
	return found
}

func (a traced) enqueue(ctx context.Context, events ...handoff.Event) {
	a.Helper()
	tx := a.Begin()
	a.Must(a.Box.Enqueue(ctx, tx, events...))
	a.Must(tx.Commit(ctx))
}

func traceparent(c trace.SpanContext) string {
	return fmt.Sprintf("00-%s-%s-01", c.TraceID(), c.SpanID())
}

// A hop is a transport's two ends, and what a foreign consumer would read from the first message between them.
type hop struct {
	sink     transport.Sink
	receiver transport.Receiver
	onWire   func(name string) string
}

func overWebhook(a traced, _ string) hop {
	secrets := []string{"whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"}
	receiver, err := webhook.NewReceiver(webhook.ReceiverOptions{Secrets: secrets})
	a.Must(err)
	var first atomic.Pointer[http.Request]
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		first.CompareAndSwap(nil, r)
		receiver.ServeHTTP(w, r)
	}))
	a.Cleanup(server.Close)
	sink, err := webhook.NewSink(server.URL, webhook.SinkOptions{Secrets: secrets})
	return hop{testenv.Closing(a, sink, err), receiver, func(name string) string { return first.Load().Header.Get(name) }}
}

func overNATS(a traced, topic string) hop {
	url := testenv.NATS(a)
	conn, err := client.Connect(url)
	a.Must(err)
	a.Cleanup(conn.Close)
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(time.Minute))
	a.Must(err)
	stream, err := js.CreateStream(a.Context(), jetstream.StreamConfig{Name: topic})
	a.Must(err)
	receiver, err := nats.NewReceiver(url, nats.ReceiverOptions{Stream: topic})
	a.Must(err)
	sink, err := nats.NewSink(url, nats.SinkOptions{})
	return hop{testenv.Closing(a, sink, err), receiver, func(name string) string {
		m, err := stream.GetMsg(a.Context(), 1)
		a.Must(err)
		return m.Header.Get(name)
	}}
}

func TestOneTraceSpansRequestEventConsumerAndCausedEvent(t *testing.T) {
	testapp.OnEachDialect(t, func(app *testapp.App) {
		app.Run("webhook", func(t *testing.T) { followTrace(newTraced(testapp.Attach(t, app.Database)), overWebhook) })
		app.Run("nats", func(t *testing.T) { followTrace(newTraced(testapp.Attach(t, app.Database)), overNATS) })
	})
}

func followTrace(a traced, open func(traced, string) hop) {
	name := testenv.Name()
	way := open(a, name)
	ctx, request := a.request()
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/orders", nil)
	r.Header.Set("Idempotency-Key", name)
	idempotency.Handle(a.Box, func(*http.Request) string { return "user" }, func(_ http.ResponseWriter, r *http.Request, tx db.Tx) error {
		return a.Box.Enqueue(r.Context(), tx, handoff.JSON(name, "private-key", "Placed", "private-payload"))
	}).ServeHTTP(httptest.NewRecorder(), r)
	request.End()

	// The first call fails, so the second gets the event from the parked table.
	var calls atomic.Int64
	consumer, err := inbox.New(a.Box, name+"-inbox", func(ctx context.Context, tx db.Tx, _ handoff.Event) error {
		if calls.Add(1) == 1 {
			return errors.New("private-error")
		}
		return a.Box.Enqueue(ctx, tx, handoff.Event{Topic: name + "-caused"})
	}, inbox.Options{Around: a.Consume, Logger: a.Logger, Backoff: retry.Backoff{Initial: time.Millisecond}})
	a.Must(err)
	running, stop := context.WithCancel(a.Context())
	var both sync.WaitGroup
	defer both.Wait()
	defer stop()
	both.Go(func() { a.Must(consumer.Run(running, way.receiver)) })
	both.Go(func() {
		a.Must(relay.Run(running, a.Pool, relay.Config{
			Routes:     []relay.Route{{Name: name, Topics: []string{name}, Sink: way.sink, From: relay.Beginning}},
			Middleware: []relay.Middleware{a.Relay}, Logger: a.Logger,
		}))
	})
	a.Until("the caused event", func() bool {
		return a.Count(`handoff_events WHERE topic = '`+name+`-caused'`) == 1 && len(a.named("send "+name)) > 0
	})

	if got := way.onWire("traceparent") + " " + way.onWire("tracestate"); got != traceparent(request.SpanContext())+" "+state || way.onWire("baggage") != "" {
		a.Errorf("the message has %q and the baggage %q", got, way.onWire("baggage"))
	}
	attempts := a.named("process " + name + "-inbox")
	if len(attempts) != 2 || attempts[0].Status.Code != codes.Error || attempts[1].Status.Code != codes.Unset || attempts[1].SpanKind != trace.SpanKindConsumer {
		a.Fatalf("want a failed and a good consumer span, got %+v", attempts)
	}
	for _, span := range append(a.named("send "+name), attempts...) {
		if traceparent(span.Parent) != traceparent(request.SpanContext()) || strings.Contains(fmt.Sprint(span.Attributes, span.Status, span.Events), "private") {
			a.Errorf("%q is no child of the request, or tells too much: %+v", span.Name, span)
		}
	}
	handofftest.RequireEnqueued(a, a.Box, handoff.Event{
		Topic: name + "-caused", Headers: map[string]string{"traceparent": traceparent(attempts[1].SpanContext), "tracestate": state},
	})
}

func TestEnqueueAddsTheContextOnlyWhereItFits(t *testing.T) {
	a := onSQLite(t)
	ctx, span := a.request()
	own := []map[string]string{
		{"note": "mine"},
		{"traceparent": parent},
		{"TraceParent": parent},
		{"note": strings.Repeat("x", event.MaxHeaders-10)},
	}
	for _, headers := range own {
		a.enqueue(ctx, handoff.Event{Topic: "orders", Headers: headers})
	}
	a.enqueue(t.Context(), handoff.Event{Topic: "orders"})

	want := []map[string]string{{"note": "mine", "traceparent": traceparent(span.SpanContext()), "tracestate": state}, own[1], own[2], own[3], nil}
	for i, e := range handofftest.Enqueued(t, a.Box) {
		if !maps.Equal(e.Headers, want[i]) {
			t.Errorf("event %d has %.200q, want %.200q", i, e.Headers, want[i])
		}
	}
	if len(own[0]) != 1 || a.Count("handoff_events") != 5 {
		t.Errorf("the caller's map is now %v, and the log has %d events", own[0], a.Count("handoff_events"))
	}
}

func TestRepeatUnderAnotherSpanIsStillADuplicate(t *testing.T) {
	a := onSQLite(t)
	consumer, err := inbox.New(a.Box, "billing", func(ctx context.Context, tx db.Tx, e handoff.Event) error {
		return testapp.Effect(ctx, tx, e.ID)
	}, inbox.Options{Around: a.Consume})
	a.Must(err)
	for range 2 {
		ctx, _ := a.request()
		a.enqueue(ctx, handoff.Event{Topic: "orders", DedupeKey: "once"})
		a.Must(consumer.Apply(t.Context(), handoff.Event{Topic: "orders", ID: "a", Headers: a.Headers(ctx)}))
	}
	if a.WantEffects("a"); a.Count("handoff_events") != 1 {
		t.Error("the dedupe key let the repeat through")
	}
}

func TestBaggageTravelsWhenAskedFor(t *testing.T) {
	a := onSQLite(t)
	ctx, _ := a.request()
	tracer := tracing.New(tracing.Options{Propagator: propagation.Baggage{}})
	var got string
	a.Must(tracer.Consume(t.Context(), "billing", handoff.Event{Headers: tracer.Headers(ctx)}, func(ctx context.Context) error {
		got = baggage.FromContext(ctx).String()
		return nil
	}))
	if got != "session=hunter2" {
		t.Errorf("the handler got the baggage %q", got)
	}
}

func TestConsumerReadsForeignHeadersAndSurvivesBadOnes(t *testing.T) {
	a := onSQLite(t)
	for _, c := range []struct {
		name, value string
		joins       bool
	}{{"Traceparent", parent, true}, {"ce-traceparent", parent, true}, {"traceparent", "00-junk", false}, {"note", parent, false}} {
		a.spans.Reset()
		a.Must(a.Consume(t.Context(), "billing", handoff.Event{Headers: map[string]string{c.name: c.value}}, func(context.Context) error { return nil }))
		if spans := a.spans.GetSpans(); len(spans) != 1 || (traceparent(spans[0].Parent) == parent) != c.joins {
			t.Errorf("%+v gave %+v", c, spans)
		}
	}
}

func TestEachTracedEventOfABatchGetsItsOwnOutcome(t *testing.T) {
	a := onSQLite(t)
	events := []*handoff.Event{{ID: "confirmed"}, {ID: "rejected"}, {ID: "unreported"}, {ID: "untraced"}}
	for _, e := range events[:3] {
		e.Headers = map[string]string{"traceparent": parent}
	}
	reports := 0
	ctx, _ := a.request()
	a.Relay("bus", func(_ context.Context, batch transport.Batch) {
		batch.Report(0, nil)
		batch.Report(1, retry.Reject(errors.New("no")))
		batch.Report(3, nil)
	})(ctx, transport.Batch{Events: events, Report: func(int, error) { reports++ }})
	var got []string
	for _, span := range a.spans.GetSpans() {
		got = append(got, span.Status.Description)
	}
	if strings.Join(got, ",") != ",rejected,failed" || reports != 3 {
		t.Errorf("the spans ended as %q after %d reports", got, reports)
	}
}
