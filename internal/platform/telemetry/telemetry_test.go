package telemetry_test

import (
	"bytes"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.opentelemetry.io/otel"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// collect runs work in a process with the given variables, in which URL stands
// for a collector, and returns what that received at each path.
func collect(t *testing.T, variables string, work func()) map[string]string {
	var mu sync.Mutex
	received := map[string]string{}
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		received[r.URL.Path] += string(body)
	}))
	for variable := range strings.FieldsSeq(strings.ReplaceAll(variables, "URL", collector.URL)) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	exporters, err := telemetry.Start(t.Context(), "test", slog.New(slog.DiscardHandler))
	must(t, err)
	work()
	must(t, exporters.Close(t.Context()))
	collector.Close()
	return received
}

func TestVariablesChooseWhatIsSent(t *testing.T) {
	for variables, want := range map[string]string{
		"OTEL_EXPORTER_OTLP_ENDPOINT=URL":                            "/v1/metrics /v1/traces",
		"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=URL/traces":              "/traces",
		"OTEL_EXPORTER_OTLP_ENDPOINT=URL OTEL_METRICS_EXPORTER=none": "/v1/traces",
		"OTEL_EXPORTER_OTLP_ENDPOINT=URL OTEL_SDK_DISABLED=TRUE":     "",
	} {
		t.Run(variables, func(t *testing.T) {
			received := collect(t, variables, func() {
				_, span := otel.Tracer("test").Start(t.Context(), "work")
				span.End()
				counter, err := otel.Meter("test").Int64Counter("count")
				must(t, err)
				counter.Add(t.Context(), 1)
			})
			if got := strings.Join(slices.Sorted(maps.Keys(received)), " "); got != want {
				t.Errorf("sent to %q, want %q", got, want)
			}
		})
	}
}

func TestStoredTraceReachesLogsAndPollsDoNot(t *testing.T) {
	var output bytes.Buffer
	log, err := (&telemetry.LogConfig{Level: "INFO", Format: "json"}).Logger(&output)
	must(t, err)
	var traceID string
	sent := collect(t, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=URL/traces", func() {
		ctx, span := otel.Tracer("test").Start(t.Context(), "queued-work")
		defer span.End()
		traceID = span.SpanContext().TraceID().String()
		log.With("a", 1).InfoContext(telemetry.WithTraceparent(t.Context(), telemetry.Traceparent(ctx)), "resumed")
		ctx, poll := otel.Tracer("test").Start(telemetry.Untraced(ctx), "idle-poll")
		defer poll.End()
		log.InfoContext(ctx, "polled")
	})["/traces"]
	if !strings.Contains(sent, "queued-work") || strings.Contains(sent, "idle-poll") {
		t.Errorf("sent %q", sent)
	}
	resumed, polled, _ := strings.Cut(output.String(), "\n")
	if !strings.Contains(resumed, `"trace_id":"`+traceID) || !strings.Contains(polled, "polled") || strings.Contains(polled, "trace_id") {
		t.Errorf("logged %s", &output)
	}
}

func TestBadLogSettings(t *testing.T) {
	for _, config := range []telemetry.LogConfig{{Level: "loud", Format: "json"}, {Level: "info", Format: "xml"}} {
		if _, err := config.Logger(io.Discard); !fault.Is(err, fault.Validation) {
			t.Errorf("%+v gave %v", config, err)
		}
	}
}
