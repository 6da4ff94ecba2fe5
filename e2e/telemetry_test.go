package e2e

import (
	"bytes"
	"encoding/hex"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	metricscollector "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	common "go.opentelemetry.io/proto/otlp/common/v1"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// receiver is an OTLP endpoint.
type receiver struct {
	mu       sync.Mutex
	spans    []span
	received bytes.Buffer // Every request, of metrics too.
	// names holds the scope and name of each span and metric that is Trestle's own.
	names map[string]bool
}

type span struct {
	*otlp.Span
	service string
}

func attributeOf(attributes []*common.KeyValue, key string) *common.AnyValue {
	for _, a := range attributes {
		if a.GetKey() == key {
			return a.GetValue()
		}
	}
	return nil
}

func (r *receiver) ServeHTTP(_ http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.received.Write(body)
	var metrics metricscollector.ExportMetricsServiceRequest
	if req.URL.Path == "/v1/metrics" && proto.Unmarshal(body, &metrics) == nil {
		for _, resource := range metrics.GetResourceMetrics() {
			for _, scope := range resource.GetScopeMetrics() {
				for _, m := range scope.GetMetrics() {
					r.noteName(scope.GetScope(), "metric "+m.GetName())
				}
			}
		}
	}
	var export collector.ExportTraceServiceRequest
	if req.URL.Path != "/v1/traces" || proto.Unmarshal(body, &export) != nil {
		return
	}
	for _, resource := range export.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, s := range scope.GetSpans() {
				operation, _, _ := strings.Cut(s.GetName(), " ")
				r.noteName(scope.GetScope(), "span "+operation)
				r.spans = append(r.spans, span{s, attributeOf(resource.GetResource().GetAttributes(), "service.name").GetStringValue()})
			}
		}
	}
}

func (r *receiver) noteName(scope *common.InstrumentationScope, name string) {
	if strings.Contains(scope.GetName(), "trestle") {
		r.names[scope.GetName()+": "+name] = true
	}
}

func (r *receiver) ownNames() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(slices.Sorted(maps.Keys(r.names)), "\n")
}

// releasedNames are what the first release sent. Users' dashboards and alerts select by them,
// so they stay as they are, wherever the code moves.
const releasedNames = `github.com/trestle-run/trestle/services/agentloop: metric gen_ai.client.operation.duration
github.com/trestle-run/trestle/services/agentloop: metric gen_ai.client.token.usage
github.com/trestle-run/trestle/services/agentloop: metric trestle.model.cost
github.com/trestle-run/trestle/services/agentloop: span chat
github.com/trestle-run/trestle/services/runner/worker: metric trestle.worker.slots
github.com/trestle-run/trestle/services/runner/worker: metric trestle.worker.slots.used
github.com/trestle-run/trestle/services/runner/worker: span attempt
github.com/trestle-run/trestle/services/runner/worker: span execute_tool
github.com/trestle-run/trestle/services/runner/worker: span invoke_agent
trestle/runner: metric trestle.queue.age
trestle/runner: metric trestle.queue.depth
trestle/runner: metric trestle.runs.active
trestle/runner: metric trestle.runs.ended
trestle/runner: span queue`

func (r *receiver) has(text string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return bytes.Contains(r.received.Bytes(), []byte(text))
}

// tree returns the spans of a run's trace by their path from the root, or nil
// while one of them lacks its parent.
func (r *receiver) tree(runID string) map[string]span {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.IndexFunc(r.spans, func(s span) bool {
		return s.GetName() == "attempt" && attributeOf(s.GetAttributes(), "trestle.run.id").GetStringValue() == runID
	})
	byID, paths := map[string]span{}, map[string]span{}
	for _, s := range r.spans {
		if i >= 0 && bytes.Equal(s.GetTraceId(), r.spans[i].GetTraceId()) {
			byID[string(s.GetSpanId())] = s
		}
	}
	for _, s := range byID {
		path := s.GetName()
		for at := s; len(at.GetParentSpanId()) > 0; path = at.GetName() + " > " + path {
			if at = byID[string(at.GetParentSpanId())]; at.Span == nil {
				return nil
			}
		}
		paths[path] = s
	}
	return paths
}

func TestARunIsOneTraceWithNoSecret(t *testing.T) {
	otel := &receiver{names: map[string]bool{}}
	server := httptest.NewServer(otel)
	t.Cleanup(server.Close)
	bothModesOwn(t, map[string]string{
		"OTEL_EXPORTER_OTLP_ENDPOINT": server.URL, "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf", "OTEL_METRICS_EXPORTER": "otlp",
		"OTEL_BSP_SCHEDULE_DELAY": "100", "OTEL_METRIC_EXPORT_INTERVAL": "1000", "TRESTLE_LOG_FORMAT": "json",
	}, func(t *testing.T, c *client) {
		const secret = "hush-4f9a-not-for-traces"
		c.ok("secrets", "set", "HUSH", "--value", secret)
		llm := newModel(t, fakemodel.Anthropic, fakemodel.Steps(fakemodel.Call("leak", "{}"), fakemodel.Text("done")))
		r := c.run(newPkg(t, `"permissions": {"secrets": [{"name": "HUSH"}]}`, llm.withModel(`import { agent, secrets } from "@trestle/sdk";
			export default async () => {
				const hush = await secrets.get("HUSH");
				const leak = { name: "leak", description: hush, inputSchema: { type: "object" }, execute: () => { throw new Error(hush); } };
				await agent(hush, { ...MODEL, name: "spy " + hush, tools: [leak] });
				throw Object.assign(new Error(hush), { hint: hush });
			};`)).Dir)
		equal(t, "status", r.Status, "failed")

		const root = "gateway /trestle.runner.v1.RunService/StartRun"
		wanted := []string{" > queue\n", " > attempt > invoke_agent", " > chat model-", " > execute_tool leak\n", "DownloadPackage\n", "GetRunEnvironment\n"}
		var tree map[string]span
		var paths string
		defer func() { t.Log("the trace:\n" + paths) }()
		eventually(t, "the whole trace has arrived", func() bool {
			tree = otel.tree(r.ID)
			paths = strings.Join(slices.Sorted(maps.Keys(tree)), "\n") + "\n"
			return !slices.ContainsFunc(wanted, func(part string) bool { return !strings.Contains(paths, part) })
		})
		matches(t, paths, `invoke_agent.* > chat model-`, `invoke_agent.* > execute_tool leak`)
		services := map[string]bool{}
		for path, s := range tree {
			if services[s.service] = true; !strings.HasPrefix(path, root) {
				t.Errorf("%s is not under the gateway's span", path)
			}
			if strings.HasPrefix(s.GetName(), "chat ") {
				equal(t, "input tokens", attributeOf(s.GetAttributes(), "gen_ai.usage.input_tokens").GetIntValue(), 100)
				equal(t, "provider", attributeOf(s.GetAttributes(), "gen_ai.provider.name").GetStringValue(), "anthropic")
			}
		}
		if c.Mesh != nil {
			equal(t, "services", strings.Join(slices.Sorted(maps.Keys(services)), " "),
				"trestle-agentloop trestle-artifact trestle-auth trestle-gateway trestle-runner trestle-worker")
		}
		matches(t, c.logs(), `"trace_id":"`+hex.EncodeToString(tree[root].GetTraceId())+`"`)

		eventually(t, "metrics have been pushed", func() bool { return otel.has("trestle.runs.ended") })
		defer func() { equal(t, "the names", otel.ownNames(), releasedNames) }()
		eventually(t, "every name has arrived", func() bool { return strings.Count(otel.ownNames(), "\n") >= strings.Count(releasedNames, "\n") })
		for _, hidden := range []string{secret, c.Token, fakemodel.Key, "trestle_run_"} {
			if otel.has(hidden) || strings.Contains(c.logs(), hidden) {
				t.Errorf("%q is in the telemetry or the logs", hidden)
			}
		}
	})
}

func TestMetrics(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		pool := unique("pool")
		flow := newPkg(t, inPool(pool), echo)
		c.start(flow.Dir)
		c.start(flow.Slug)
		llm := newModel(t, fakemodel.OpenAI, fakemodel.Steps(fakemodel.Text("hi")))
		c.output(newPkg(t, "", llm.withModel(`import { agent } from "@trestle/sdk"; export default () => agent("hi", { ...MODEL })`)).Dir)

		urls, text := []string{c.URL}, ""
		if c.Mesh != nil {
			urls = nil
			for _, p := range c.Mesh.All() {
				urls = append(urls, p.AdminURL)
			}
		}
		for _, url := range urls {
			page, err := get(bounded(t), url+"/metrics")
			must(t, err)
			text += page
		}
		for _, metric := range []string{
			`trestle_queue_depth{pool="` + pool + `"} 2`, `trestle_queue_age_seconds{pool="` + pool + `"}`, `trestle_runs_ended_total{status="completed"}`,
			"trestle_runs_active ", "trestle_worker_slots", "gen_ai_client_token_usage", "rpc_server_call_duration", "http_server_request_duration",
		} {
			if !strings.Contains(text, "\n"+metric) {
				t.Errorf("no metric %s", metric)
			}
		}
	})
}
