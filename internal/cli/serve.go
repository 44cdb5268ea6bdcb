package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/urfave/cli/v3"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/telemetry"
	"github.com/outbox/outbox/transports"
)

func listenFlag() cli.Flag {
	return stringFlag("listen", "", "serve /metrics, /healthz and /readyz on `ADDRESS`, such as :9464 or 127.0.0.1:9464")
}

func monitorCommand() *cli.Command {
	return &cli.Command{
		Name:  "monitor",
		Usage: "serve the backlog's metrics without relaying",
		Description: `It keeps reporting when every relay has stopped, which is when the numbers matter most.
With --broker-url it also reports the lag of consumers that have stopped.

Examples:
  outbox monitor --listen :9464`,
		Flags: append(logFlags(), listenFlag(), brokerURLFlag(), schemasFlag()),
		Action: withStore(func(ctx context.Context, command *cli.Command, events *store.Store) error {
			if command.String("listen") == "" {
				return usagef("give --listen an address, such as :9464")
			}
			logger, err := newLogger(command)
			if err != nil {
				return err
			}
			ready := events.CheckSchema
			if hasTenants(command) {
				ready = func(ctx context.Context) error {
					_, err := tenantStores(ctx, command, events)
					return err
				}
			}
			if err := ready(ctx); err != nil {
				return err
			}
			broker, closeBroker := openLagBrokerOrWarn(command)
			defer closeBroker()
			metrics, err := newMetrics(command, events, broker)
			if err != nil {
				return err
			}
			stop, err := serve(ctx, command.String("listen"), logger, metrics, ready)
			if err != nil {
				return err
			}
			<-ctx.Done()
			return stop()
		}),
	}
}

// metrics collects OpenTelemetry metrics for Prometheus to scrape.
type metrics struct {
	*sdkmetric.MeterProvider
	registry *prometheus.Registry
}

// newMetrics starts with the metrics of the Go runtime, the process and the backlog of the outbox or the tenants.
// The broker, which may be nil, tells the lag of consumers that have stopped.
func newMetrics(command *cli.Command, events *store.Store, broker transports.Transport) (*metrics, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	exporter, err := otelprometheus.New(
		otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo(), otelprometheus.WithoutTargetInfo())
	if err != nil {
		return nil, err
	}
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))
	options := telemetry.BacklogOptions{Broker: broker}
	if !hasTenants(command) {
		_, err = telemetry.ObserveBacklogWith(events, provider, options)
		return &metrics{provider, registry}, err
	}
	tenants, err := openTenants(command, events)
	if err == nil {
		_, err = telemetry.ObserveTenants(tenants, provider, options)
	}
	return &metrics{provider, registry}, err
}

// serve answers /metrics, /healthz and /readyz in the background, until stop is called.
// /readyz answers 503 whenever the function ready returns an error.
func serve(
	ctx context.Context, address string, logger *slog.Logger, metrics *metrics, ready func(context.Context) error,
) (stop func() error, _ error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--listen needs a free address, such as :9464: %w", err)
	}
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(metrics.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, request *http.Request) {
		ctx, cancel := context.WithTimeout(request.Context(), 3*time.Second)
		defer cancel()
		if err := ready(ctx); err != nil {
			http.Error(w, printable(err.Error()), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 5 * time.Second, IdleTimeout: 2 * time.Minute}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			logger.ErrorContext(ctx, "outbox: stopped serving metrics", "cause", err)
		}
	}()
	logger.InfoContext(ctx, "outbox: serving metrics", "address", listener.Addr().String())
	return server.Close, nil
}
