// Package telemetry sets up a process's traces, metrics and logs from the
// standard OTEL_* variables. Nothing leaves the process unless they name a
// place for it. Spans hold names and counts, never content.
package telemetry

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/contrib/exporters/autoexport"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/version"
)

// Telemetry is the process's exporters.
type Telemetry struct {
	// Metrics serves them in Prometheus's format.
	Metrics http.Handler
	closers []func(context.Context) error
}

// Start installs the global providers. OTEL_SERVICE_NAME overrides service.
func Start(ctx context.Context, service string, log *slog.Logger) (*Telemetry, error) {
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("telemetry failed", "error", err) }))
	otel.SetTextMapPropagator(propagation.TraceContext{})
	res, err := resource.New(ctx, resource.WithTelemetrySDK(), resource.WithAttributes(
		attribute.String("service.name", service),
		attribute.String("service.version", version.String()),
		attribute.String("service.instance.id", rpc.NewID()),
	), resource.WithFromEnv())
	if err != nil {
		return nil, err
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	scraped, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return nil, err
	}
	meterOptions := []metric.Option{metric.WithResource(res), metric.WithReader(scraped)}
	if exported("METRICS") {
		pushed, err := autoexport.NewMetricReader(ctx)
		if err != nil {
			return nil, err
		}
		meterOptions = append(meterOptions, metric.WithReader(pushed))
	}
	// Without an exporter spans are still made, for the trace IDs in logs.
	tracerOptions := []trace.TracerProviderOption{trace.WithResource(res)}
	if exported("TRACES") {
		exporter, err := autoexport.NewSpanExporter(ctx)
		if err != nil {
			return nil, err
		}
		tracerOptions = append(tracerOptions, trace.WithBatcher(exporter))
	}
	meters, tracers := metric.NewMeterProvider(meterOptions...), trace.NewTracerProvider(tracerOptions...)
	otel.SetMeterProvider(meters)
	otel.SetTracerProvider(tracers)
	return &Telemetry{
		Metrics: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		closers: []func(context.Context) error{tracers.Shutdown, meters.Shutdown},
	}, nil
}

func exported(signal string) bool {
	return !strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") &&
		os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT")+os.Getenv("OTEL_EXPORTER_OTLP_"+signal+"_ENDPOINT")+os.Getenv("OTEL_"+signal+"_EXPORTER") != ""
}

// Close sends what is still buffered, for as long as ctx allows.
func (t *Telemetry) Close(ctx context.Context) error {
	var errs []error
	for _, closer := range t.closers {
		errs = append(errs, closer(ctx))
	}
	return errors.Join(errs...)
}

// Flush is Close for a process that is exiting, which a dead collector must not hold up.
func (t *Telemetry) Flush() {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	if err := t.Close(ctx); err != nil {
		otel.Handle(err)
	}
}
