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

const instrumentation = "github.com/outbox/outbox/forwarder"

// errorTypes are the values of the error.type attribute.
var errorTypes = map[outcomeKind]string{
	notSent: "not_sent", unavailable: "unavailable", partitionUnavailable: "partition_unavailable",
	topicRefused: "topic_refused", rejected: "rejected", unclassified: "_OTHER",
}

// meters is the forwarder's OpenTelemetry, by the conventions for messaging.
type meters struct {
	tracer trace.Tracer
	// operation describes a send to this broker.
	operation                 []attribute.KeyValue
	sent                      messagingconv.ClientSentMessages
	duration                  messagingconv.ClientOperationDuration
	lag                       metric.Float64Histogram
	read, deadLetters, pruned metric.Int64Counter
}

func newMeters(config Config, traits transports.Traits) (*meters, error) {
	meter := config.MeterProvider.Meter(instrumentation)
	m := &meters{
		tracer: config.TracerProvider.Tracer(instrumentation),
		operation: []attribute.KeyValue{
			semconv.MessagingSystemKey.String(cmp.Or(traits.System, "other")), semconv.MessagingOperationName("send"), semconv.MessagingOperationTypeSend,
		},
	}
	var errs [6]error
	m.sent, errs[0] = messagingconv.NewClientSentMessages(meter)
	m.duration, errs[1] = messagingconv.NewClientOperationDuration(meter,
		metric.WithExplicitBucketBoundaries(0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10))
	m.lag, errs[2] = meter.Float64Histogram("outbox.lag", metric.WithUnit("s"),
		metric.WithDescription("Time from enqueue to the broker's acknowledgement."),
		metric.WithExplicitBucketBoundaries(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 300, 3600))
	m.deadLetters, errs[3] = meter.Int64Counter("outbox.dead_lettered", metric.WithUnit("{event}"),
		metric.WithDescription("Events that became dead letters."))
	m.pruned, errs[4] = meter.Int64Counter("outbox.pruned", metric.WithUnit("{event}"),
		metric.WithDescription("Events deleted from history."))
	m.read, errs[5] = meter.Int64Counter("outbox.read", metric.WithUnit("{event}"),
		metric.WithDescription("Events read, by whether from the table or the WAL."))
	return m, errors.Join(errs[:]...)
}

// beginSend starts a span for each message that carries a trace, and puts that span
// in its headers. The returned function takes the outcomes.
func (m *meters) beginSend(ctx context.Context, messages []transports.Message) (finish func([]error)) {
	spans := map[int]trace.Span{}
	for i, message := range messages {
		if message.Message.Metadata[outbox.HeaderTraceParent] != "" {
			spans[i] = m.startSpan(message)
		}
	}
	began := time.Now()
	return func(outcomes []error) {
		type result struct {
			topic string
			kind  outcomeKind
		}
		counts := map[result]int64{}
		for i, outcome := range outcomes {
			kind := classify(outcome)
			counts[result{messages[i].Topic, kind}]++
			if span := spans[i]; span != nil {
				if outcome != nil {
					span.SetAttributes(semconv.ErrorTypeKey.String(errorTypes[kind]))
					span.SetStatus(codes.Error, retry.Reason(outcome))
				}
				span.End()
			}
		}
		var failure []attribute.KeyValue
		for r, count := range counts {
			if r.kind == notSent {
				continue // The conventions count attempts to send, failed ones too, and no message that was only created.
			}
			attributes := []attribute.KeyValue{semconv.MessagingDestinationName(r.topic)}
			if r.kind != acknowledged {
				failure = []attribute.KeyValue{semconv.ErrorTypeKey.String(errorTypes[r.kind])}
				attributes = append(attributes, failure...)
			}
			m.sent.AddSet(ctx, count, attribute.NewSet(append(attributes, m.operation...)...))
		}
		m.duration.RecordSet(ctx, time.Since(began).Seconds(), attribute.NewSet(append(failure, m.operation...)...))
	}
}

func (m *meters) startSpan(message transports.Message) trace.Span {
	headers := propagation.MapCarrier(message.Message.Metadata)
	ctx, span := m.tracer.Start(propagation.TraceContext{}.Extract(context.Background(), headers), "send "+message.Topic,
		trace.WithSpanKind(trace.SpanKindProducer), trace.WithAttributes(m.operation...),
		trace.WithAttributes(semconv.MessagingDestinationName(message.Topic), semconv.MessagingMessageID(message.Message.UUID)))
	if span.IsRecording() {
		propagation.TraceContext{}.Inject(ctx, headers)
	}
	message.Message.SetContext(ctx)
	return span
}

func topicAttribute(topic string) metric.MeasurementOption {
	return metric.WithAttributeSet(attribute.NewSet(attribute.String("outbox.topic", topic)))
}

func (m *meters) recordLags(ctx context.Context, b *batch, outcomes []error) {
	if !m.lag.Enabled(ctx) {
		return
	}
	now, options := time.Now(), map[string][]metric.RecordOption{}
	for i, e := range b.events {
		if outcomes[i] != nil {
			continue
		}
		if options[e.Topic] == nil {
			options[e.Topic] = []metric.RecordOption{topicAttribute(e.Topic)}
		}
		m.lag.Record(ctx, max(0, now.Sub(e.queuedAt).Seconds()), options[e.Topic]...)
	}
}

func (m *meters) countDeadLetter(ctx context.Context, topic string) {
	m.deadLetters.Add(ctx, 1, topicAttribute(topic))
}

var sourceAttributes = map[bool]metric.AddOption{
	false: metric.WithAttributes(attribute.String("outbox.source", "table")),
	true:  metric.WithAttributes(attribute.String("outbox.source", "wal")),
}

func (m *meters) countRead(ctx context.Context, page driver.Page) {
	if len(page.Records) > 0 {
		m.read.Add(ctx, int64(len(page.Records)), sourceAttributes[page.FromLog])
	}
}
