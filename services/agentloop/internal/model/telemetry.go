package model

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
)

const scope = "github.com/trestle-run/trestle/services/agentloop"

// meters follows the GenAI semantic conventions. It records no content, and no
// error text, since a provider's may quote the prompt.
type meters struct {
	tracer   trace.Tracer
	tokens   metric.Int64Histogram
	duration metric.Float64Histogram
	cost     metric.Float64Counter
}

func newMeters() (*meters, error) {
	meter := otel.Meter(scope)
	tokens, err1 := meter.Int64Histogram("gen_ai.client.token.usage", metric.WithUnit("{token}"),
		metric.WithDescription("Tokens of a model call."),
		metric.WithExplicitBucketBoundaries(1, 4, 16, 64, 256, 1024, 4096, 16384, 65536, 262144, 1048576, 4194304))
	duration, err2 := meter.Float64Histogram("gen_ai.client.operation.duration", metric.WithUnit("s"),
		metric.WithDescription("Duration of a model call, with its retries."),
		metric.WithExplicitBucketBoundaries(0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92))
	cost, err3 := meter.Float64Counter("trestle.model.cost", metric.WithUnit("{USD}"),
		metric.WithDescription("Cost of model calls, by the price table."))
	return &meters{otel.Tracer(scope), tokens, duration, cost}, errors.Join(err1, err2, err3)
}

// observed is a model call in progress.
type observed struct {
	*meters
	span     trace.Span
	labels   []attribute.KeyValue
	began    time.Time
	attempts int
}

func (m *meters) start(ctx context.Context, providerName, model string) (context.Context, *observed) {
	o := &observed{meters: m, began: time.Now(), labels: []attribute.KeyValue{
		attribute.String("gen_ai.operation.name", "chat"),
		attribute.String("gen_ai.provider.name", providerName),
		attribute.String("gen_ai.request.model", model),
	}}
	ctx, o.span = m.tracer.Start(ctx, "chat "+model, trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(o.labels...))
	return ctx, o
}

func (o *observed) end(ctx context.Context, usage *apiv1.Usage, finish string, err error) {
	defer o.span.End()
	o.span.SetAttributes(attribute.Int("trestle.model.attempts", o.attempts))
	labels, seconds := metric.WithAttributes(o.labels...), time.Since(o.began).Seconds()
	if err != nil {
		kind := attribute.String("error.type", fault.From(err).Code)
		if failure, ok := errors.AsType[*provider.Failure](err); ok {
			kind = kind.Key.String(failure.Kind)
		}
		o.span.SetAttributes(kind)
		o.span.SetStatus(codes.Error, kind.Value.AsString())
		o.duration.Record(ctx, seconds, labels, metric.WithAttributes(kind))
		return
	}
	o.span.SetAttributes(
		attribute.Int64("gen_ai.usage.input_tokens", usage.GetInputTokens()),
		attribute.Int64("gen_ai.usage.output_tokens", usage.GetOutputTokens()),
		attribute.Int64("gen_ai.usage.cache_read.input_tokens", usage.GetCacheReadTokens()),
		attribute.Int64("gen_ai.usage.cache_creation.input_tokens", usage.GetCacheWriteTokens()),
		attribute.StringSlice("gen_ai.response.finish_reasons", []string{finish}),
	)
	o.duration.Record(ctx, seconds, labels)
	o.tokens.Record(ctx, usage.GetInputTokens(), labels, metric.WithAttributes(attribute.String("gen_ai.token.type", "input")))
	o.tokens.Record(ctx, usage.GetOutputTokens(), labels, metric.WithAttributes(attribute.String("gen_ai.token.type", "output")))
	o.cost.Add(ctx, usage.GetCostUsd(), labels)
}
