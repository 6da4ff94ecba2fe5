package telemetry

import (
	"context"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

var unsampled = trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{15: 1}, SpanID: trace.SpanID{7: 1}})

// Untraced keeps calls under ctx out of traces, in every service they reach.
// It is for polls, which would otherwise bury the traces of runs.
func Untraced(ctx context.Context) context.Context {
	return trace.ContextWithSpanContext(ctx, unsampled)
}

// Traceparent returns ctx's span in W3C form, to be stored with queued work.
func Traceparent(ctx context.Context) string {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier["traceparent"]
}

// WithTraceparent makes a stored span the parent of those started under ctx.
func WithTraceparent(ctx context.Context, traceparent string) context.Context {
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": traceparent})
}
