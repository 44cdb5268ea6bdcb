package telemetry

import (
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/trace"
)

// TraceHandler returns Watermill router middleware that runs each handler in a
// consumer span, in the trace of the request that enqueued the event. The span is in
// the message's context. The argument system names the broker, such as "kafka".
func TraceHandler(provider trace.TracerProvider, system string) message.HandlerMiddleware {
	tracer := provider.Tracer(instrumentation)
	return func(next message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			outer := msg.Context()
			topic := message.SubscribeTopicFromCtx(outer)
			enqueuer := propagation.TraceContext{}.Extract(outer, propagation.MapCarrier(msg.Metadata))
			name := strings.TrimSpace("process " + topic) // Outside a router the topic is unknown.
			ctx, span := tracer.Start(enqueuer, name, trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(
				semconv.MessagingSystemKey.String(system),
				semconv.MessagingOperationName("process"),
				semconv.MessagingOperationTypeProcess,
				semconv.MessagingDestinationName(topic),
				semconv.MessagingMessageID(msg.UUID),
			))
			defer span.End()
			msg.SetContext(ctx)
			defer msg.SetContext(outer)
			produced, err := next(msg)
			if err != nil {
				span.SetAttributes(semconv.ErrorType(err))
				span.SetStatus(codes.Error, err.Error())
			}
			return produced, err
		}
	}
}
