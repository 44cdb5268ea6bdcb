package forwarder

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/semconv/v1.43.0/messagingconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
	"github.com/outbox/outbox/transports"
)

// instrumentation is the name of the meter and the tracer.
const instrumentation = "github.com/outbox/outbox/forwarder"

// errorTypes gives the value of the error.type attribute for each kind of failure.
var errorTypes = map[outcomeKind]string{
	notSent: "not_sent", unavailable: "unavailable", partitionUnavailable: "partition_unavailable",
	topicRefused: "topic_refused", rejected: "rejected", unclassified: "_OTHER",
}

// telemetry makes the forwarder's metrics and spans, following OpenTelemetry's semantic conventions for messaging.
type telemetry struct {
	tracer trace.Tracer
	// operation is the attributes that every send to this broker has.
	operation                 []attribute.KeyValue
	sent                      messagingconv.ClientSentMessages
	duration                  messagingconv.ClientOperationDuration
	lag                       metric.Float64Histogram
	read, deadLetters, pruned metric.Int64Counter
}

func newTelemetry(config Config, traits transports.Traits) (*telemetry, error) {
	meter := config.MeterProvider.Meter(instrumentation)
	t := &telemetry{
		tracer: config.TracerProvider.Tracer(instrumentation),
		operation: []attribute.KeyValue{
			semconv.MessagingSystemKey.String(cmp.Or(traits.System, "other")),
			semconv.MessagingOperationName("send"),
			semconv.MessagingOperationTypeSend,
		},
	}
	var errs [6]error
	t.sent, errs[0] = messagingconv.NewClientSentMessages(meter)
	t.duration, errs[1] = messagingconv.NewClientOperationDuration(meter,
		metric.WithExplicitBucketBoundaries(0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10))
	t.lag, errs[2] = meter.Float64Histogram("outbox.lag", metric.WithUnit("s"),
		metric.WithDescription("Time from enqueue to the broker's acknowledgement."),
		metric.WithExplicitBucketBoundaries(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 300, 3600))
	t.deadLetters, errs[3] = meter.Int64Counter("outbox.dead_lettered", metric.WithUnit("{event}"),
		metric.WithDescription("Events that became dead letters."))
	t.pruned, errs[4] = meter.Int64Counter("outbox.pruned", metric.WithUnit("{event}"),
		metric.WithDescription("Events deleted from history."))
	t.read, errs[5] = meter.Int64Counter("outbox.read", metric.WithUnit("{event}"),
		metric.WithDescription("Events read, by whether from the table or the WAL."))
	return t, errors.Join(errs[:]...)
}

// beginSend starts a span for each message that carries a trace. The caller must pass the messages' outcomes to the
// returned function, which ends the spans and records the metrics of the send.
func (t *telemetry) beginSend(ctx context.Context, messages []transports.Message) (finish func(outcomes []error)) {
	spans := map[int]trace.Span{}
	for i, message := range messages {
		if message.Message.Metadata[outbox.HeaderTraceParent] != "" {
			spans[i] = t.startSpan(message)
		}
	}
	began := time.Now()
	return func(outcomes []error) {
		for i, outcome := range outcomes {
			if span := spans[i]; span != nil {
				endSpan(span, outcome)
			}
		}
		t.recordSend(ctx, messages, outcomes, began)
	}
}

// startSpan starts a child of the span in a message's headers. If the child is recorded, it replaces its parent in the
// headers, so that the consumer's span follows from the send.
func (t *telemetry) startSpan(message transports.Message) trace.Span {
	headers := propagation.MapCarrier(message.Message.Metadata)
	parent := propagation.TraceContext{}.Extract(context.Background(), headers)
	ctx, span := t.tracer.Start(parent, "send "+message.Topic,
		trace.WithSpanKind(trace.SpanKindProducer), trace.WithAttributes(t.operation...),
		trace.WithAttributes(semconv.MessagingDestinationName(message.Topic), semconv.MessagingMessageID(message.Message.UUID)))
	if span.IsRecording() {
		propagation.TraceContext{}.Inject(ctx, headers)
	}
	message.Message.SetContext(ctx)
	return span
}

func endSpan(span trace.Span, outcome error) {
	if outcome != nil {
		span.SetAttributes(semconv.ErrorTypeKey.String(errorTypes[classify(outcome)]))
		span.SetStatus(codes.Error, retry.Reason(outcome))
	}
	span.End()
}

// recordSend counts a batch's messages by topic and outcome, and records how long the batch took. If messages failed
// in several ways, the duration carries the error.type of any one of them.
func (t *telemetry) recordSend(ctx context.Context, messages []transports.Message, outcomes []error, began time.Time) {
	type result struct {
		topic string
		kind  outcomeKind
	}
	counts := map[result]int64{}
	for i, outcome := range outcomes {
		counts[result{messages[i].Topic, classify(outcome)}]++
	}
	var failure []attribute.KeyValue
	for r, count := range counts {
		if r.kind == notSent {
			continue // OpenTelemetry's conventions count attempts to send, even failed ones, and these had no attempt.
		}
		attributes := []attribute.KeyValue{semconv.MessagingDestinationName(r.topic)}
		if r.kind != published {
			failure = []attribute.KeyValue{semconv.ErrorTypeKey.String(errorTypes[r.kind])}
			attributes = append(attributes, failure...)
		}
		t.sent.AddSet(ctx, count, attribute.NewSet(append(attributes, t.operation...)...))
	}
	t.duration.RecordSet(ctx, time.Since(began).Seconds(), attribute.NewSet(append(failure, t.operation...)...))
}

func topicAttribute(topic string) metric.MeasurementOption {
	return metric.WithAttributeSet(attribute.NewSet(attribute.String("outbox.topic", topic)))
}

// recordLags records the time from enqueue to now for each event of the batch that was published.
func (t *telemetry) recordLags(ctx context.Context, b *batch, outcomes []error) {
	if !t.lag.Enabled(ctx) {
		return
	}
	now := time.Now()
	options := map[string][]metric.RecordOption{} // Building a topic's attributes once saves allocations for each event.
	for i, e := range b.events {
		if outcomes[i] != nil {
			continue
		}
		if options[e.Topic] == nil {
			options[e.Topic] = []metric.RecordOption{topicAttribute(e.Topic)}
		}
		t.lag.Record(ctx, max(0, now.Sub(e.queuedAt).Seconds()), options[e.Topic]...)
	}
}

func (t *telemetry) countDeadLetter(ctx context.Context, topic string) {
	t.deadLetters.Add(ctx, 1, topicAttribute(topic))
}

func (t *telemetry) countPruned(ctx context.Context, events int64) { t.pruned.Add(ctx, events) }

// sourceAttributes holds the outbox.source attribute for events decoded from the database's write-ahead log
// (true), and for events read from the table (false).
var sourceAttributes = map[bool]metric.AddOption{
	false: metric.WithAttributes(attribute.String("outbox.source", "table")),
	true:  metric.WithAttributes(attribute.String("outbox.source", "wal")),
}

func (t *telemetry) countRead(ctx context.Context, page driver.Page) {
	if len(page.Records) > 0 {
		t.read.Add(ctx, int64(len(page.Records)), sourceAttributes[page.FromLog])
	}
}
