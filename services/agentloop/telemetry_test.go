package agentloop_test

import (
	"fmt"
	"strings"
	"testing"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
)

// Not parallel: the providers are global.
func TestTelemetryHasCountsAndNoContent(t *testing.T) {
	spans, metrics := tracetest.NewSpanRecorder(), metric.NewManualReader()
	tracers, meters := trace.NewTracerProvider(trace.WithSpanProcessor(spans)), metric.NewMeterProvider(metric.WithReader(metrics))
	otel.SetTracerProvider(tracers)
	otel.SetMeterProvider(meters)
	defer func() { _, _ = tracers.Shutdown(t.Context()), meters.Shutdown(t.Context()) }()

	r, a := serve(t, fakemodel.OpenAI, fakemodel.Sequence(
		fakemodel.Reply{Status: 503}, fakemodel.Call("echo", `{"private":1}`), fakemodel.Reply{Status: 400, Error: "you said: private"})), newAgent()
	a.transcript[0] = message.User("private")
	a.fails(t, r, fault.ProviderError, "private")
	r.rpc.GracefulStop() // ends the server's span

	var chats []string
	var all strings.Builder
	for _, span := range spans.Ended() {
		set := attribute.NewSet(span.Attributes()...)
		text := fmt.Sprintln(span.Name(), span.SpanKind(), span.Parent().IsValid(), set.Encoded(attribute.DefaultEncoder()), span.Status(), span.Events())
		all.WriteString(text)
		if span.Name() == "chat gpt-4.1" {
			chats = append(chats, text)
		}
	}
	if len(chats) != 2 {
		t.Fatalf("want 2 chat spans in:\n%s", all.String())
	}
	contains(t, chats[0], "client true", "gen_ai.operation.name=chat", "gen_ai.provider.name=openai", "gen_ai.request.model=gpt-4.1",
		"gen_ai.usage.input_tokens=100", "gen_ai.usage.output_tokens=20", "tool_calls", "trestle.model.attempts=2")
	contains(t, chats[1], "error.type=400", "{Error")

	var collected metricdata.ResourceMetrics
	if err := metrics.Collect(t.Context(), &collected); err != nil {
		t.Fatal(err)
	}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			switch data := m.Data.(type) {
			case metricdata.Histogram[int64]:
				for _, p := range data.DataPoints {
					fmt.Fprintln(&all, m.Name, p.Sum, p.Attributes.Encoded(attribute.DefaultEncoder()))
				}
			case metricdata.Histogram[float64]:
				fmt.Fprintln(&all, m.Name, len(data.DataPoints), "series")
			case metricdata.Sum[float64]:
				fmt.Fprintln(&all, m.Name, data.DataPoints[0].Value)
			}
		}
	}
	const labels = " gen_ai.operation.name=chat,gen_ai.provider.name=openai,gen_ai.request.model=gpt-4.1,gen_ai.token.type="
	contains(t, all.String(), "gen_ai.client.token.usage 100"+labels+"input", "gen_ai.client.token.usage 20"+labels+"output",
		"gen_ai.client.operation.duration 2 series", "trestle.model.cost 0.00036")
	if strings.Contains(all.String(), "private") {
		t.Errorf("content shows in:\n%s", all.String())
	}
}
