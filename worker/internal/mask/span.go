package mask

import (
	"context"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Scope is the name under which a worker's spans and metrics are recorded.
const Scope = "github.com/trestle-run/trestle/services/runner/worker"

const maxAttributeBytes = 256

// Span is a span whose name and attributes pass the mask.
type Span struct {
	mask Mask
	span trace.Span
}

// Span starts a span under ctx, named for a fixed operation and what it acts on, if anything.
func (k Mask) Span(ctx context.Context, operation, subject string, attributes ...attribute.KeyValue) (context.Context, Span) {
	ctx, span := otel.Tracer(Scope).Start(ctx, operation)
	if subject != "" && span.IsRecording() {
		span.SetName(operation + " " + Head(k.Text(subject), maxAttributeBytes))
	}
	s := Span{k, span}
	s.Set(attributes...)
	return ctx, s
}

// Set adds attributes that are numbers, booleans or strings. Empty ones are left out.
func (s Span) Set(attributes ...attribute.KeyValue) {
	if !s.span.IsRecording() {
		return
	}
	for _, a := range attributes {
		if a.Value.Type() != attribute.STRING {
			s.span.SetAttributes(a)
		} else if text := a.Value.AsString(); text != "" {
			s.span.SetAttributes(a.Key.String(Head(s.mask.Text(text), maxAttributeBytes)))
		}
	}
}

// End ends the span. Of an error it keeps only the code, as a message is content.
func (s Span) End(err error) {
	if err != nil {
		s.Set(attribute.String("error.type", fault.From(err).Code))
		s.span.SetStatus(codes.Error, "")
	}
	s.span.End()
}
