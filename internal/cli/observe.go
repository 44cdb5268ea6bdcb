package cli

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/urfave/cli/v3"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"golang.org/x/time/rate"

	"github.com/outbox/outbox/internal/support/urls"
)

func logFlags() []cli.Flag {
	return []cli.Flag{
		stringFlag("log-level", "info", "least `LEVEL` to log: debug, info, warn or error"),
		stringFlag("log-format", "text", "`FORMAT` of the log: text or json"),
	}
}

// newLogger returns the logger that the flags describe. It also sends OpenTelemetry's own errors there, at most
// one a minute, since during an outage that library would print an error for every scrape.
func newLogger(command *cli.Command) (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(command.String("log-level"))); err != nil {
		return nil, usagef("--log-level %q is unknown; use debug, info, warn or error", command.String("log-level"))
	}
	var logger *slog.Logger
	out, options := command.Root().ErrWriter, &slog.HandlerOptions{Level: level}
	switch format := command.String("log-format"); strings.ToLower(format) {
	case "text":
		logger = slog.New(slog.NewTextHandler(out, options))
	case "json":
		logger = slog.New(slog.NewJSONHandler(jsonOutput{out}, options))
	default:
		return nil, usagef("--log-format %q is unknown; use text or json", format)
	}
	seldom := &rate.Sometimes{Interval: time.Minute}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		seldom.Do(func() { logger.Warn("outbox: telemetry failed", "cause", err) })
	}))
	return logger, nil
}

// newTracing returns a provider that exports spans to a collector, and a function that sends the last spans at exit.
func newTracing(ctx context.Context, endpoint string) (_ *sdktrace.TracerProvider, flush func(), _ error) {
	u, err := urls.Parse(endpoint, "http", "https")
	if err != nil {
		return nil, nil, usagef("--otlp-url: %w", err)
	}
	if u.User != nil {
		return nil, nil, usagef("--otlp-url takes no user or password; put credentials in OTEL_EXPORTER_OTLP_HEADERS")
	}
	if strings.Trim(u.Path, "/") == "" {
		u.Path = "/v1/traces"
	}
	exporter, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(u.String()))
	if err != nil {
		return nil, nil, err
	}
	service, err := resource.New(ctx, resource.WithAttributes(semconv.ServiceName("outbox-relay")), resource.WithFromEnv())
	if err != nil {
		return nil, nil, err
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service))
	return provider, func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			otel.Handle(err)
		}
	}, nil
}
