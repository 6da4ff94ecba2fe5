package telemetry

import (
	"context"
	"io"
	"log/slog"

	"github.com/spf13/pflag"
	"go.opentelemetry.io/otel/trace"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// LogConfig is how a process logs. Its values before Flags are the defaults.
type LogConfig struct {
	Level, Format string
}

// Flags adds the log settings.
func (c *LogConfig) Flags(flags *pflag.FlagSet) {
	flags.StringVar(&c.Level, "log-level", c.Level, "least severe log record to write: debug, info, warn or error")
	flags.StringVar(&c.Format, "log-format", c.Format, "log as json or text")
}

// Logger returns a logger whose records carry the trace of their context.
func (c *LogConfig) Logger(w io.Writer) (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(c.Level)); err != nil {
		return nil, fault.New(fault.Validation, "%q is not a log level", c.Level).WithHint("use debug, info, warn or error")
	}
	options := &slog.HandlerOptions{Level: level}
	switch c.Format {
	case "json":
		return slog.New(traced{slog.NewJSONHandler(w, options)}), nil
	case "text":
		return slog.New(traced{slog.NewTextHandler(w, options)}), nil
	}
	return nil, fault.New(fault.Validation, "%q is not a log format", c.Format).WithHint("use json or text")
}

type traced struct{ slog.Handler }

func (h traced) Handle(ctx context.Context, record slog.Record) error {
	if span := trace.SpanContextFromContext(ctx); span.IsValid() && span.TraceID() != unsampled.TraceID() {
		record.AddAttrs(slog.String("trace_id", span.TraceID().String()), slog.String("span_id", span.SpanID().String()))
	}
	return h.Handler.Handle(ctx, record)
}

func (h traced) WithAttrs(attrs []slog.Attr) slog.Handler { return traced{h.Handler.WithAttrs(attrs)} }
func (h traced) WithGroup(name string) slog.Handler       { return traced{h.Handler.WithGroup(name)} }
