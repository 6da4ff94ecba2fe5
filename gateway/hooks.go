package gateway

import (
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"
	"strings"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"google.golang.org/grpc"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

var hookName = regexp.MustCompile(`^[A-Za-z0-9-]{1,100}$`)

// hooks hands what is posted to /hooks/ to the runner, byte for byte. It reads a
// body only if the headers could be those of a genuine delivery.
type hooks struct {
	webhooks   authv1.WebhookServiceClient
	deliveries runnerv1.DeliveryServiceClient
	door       *door
	bodies     *hookBodies
}

func (h hooks) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h.deliver(w, r); err != nil {
		r.Header.Set("Content-Type", "application/json") // So that a form is refused in JSON too.
		refuse(w, r, err)
	}
}

func (h hooks) deliver(w http.ResponseWriter, r *http.Request) error {
	org, name := cmp.Or(r.PathValue("org"), "default"), r.PathValue("name")
	if !hookName.MatchString(org) || !hookName.MatchString(name) {
		return fault.New(fault.NotFound, "that is not the path of a webhook").WithHint("`trestle webhooks` lists them")
	}
	endpoint := org + "/" + name
	if !h.door.allow("hook " + endpoint) {
		return fault.New(fault.RateLimit, "this webhook has had over %d deliveries in a second", h.door.perSecond)
	}
	if r.ContentLength > maxHookBytes {
		return errHookTooLarge
	}
	headers := map[string]string{}
	for header, values := range r.Header {
		headers[strings.ToLower(header)] = strings.ToValidUTF8(strings.Join(values, ", "), "\uFFFD")
	}
	screened, err := h.webhooks.ScreenDelivery(r.Context(), &authv1.ScreenDeliveryRequest{Org: org, Name: name, Headers: headers})
	if err != nil {
		return err
	}
	var resp *runnerv1.DeliverResponse
	err = h.bodies.with(w, r, endpoint, func(body []byte) (err error) {
		resp, err = h.deliveries.Deliver(r.Context(), &runnerv1.DeliverRequest{
			Org: org, Name: name, Path: r.URL.Path, Query: strings.ToValidUTF8(r.URL.RawQuery, "\uFFFD"),
			Headers: headers, Body: body, RequestId: rpc.NewID(),
		})
		return err
	})
	if err == nil {
		acknowledge(w, screened.GetPreset(), resp)
	}
	return err
}

// refuseHookMethod looks up no endpoint, so it tells nobody which ones exist.
func refuseHookMethod(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Allow", http.MethodPost)
	r.Header.Set("Content-Type", "application/json")
	refuse(methodNotAllowed{w}, r, fault.New(fault.Unsupported, "a webhook takes only POST, not %.20s", r.Method).
		WithHint("give this address to the sender, or POST to it with the endpoint's secret"))
}

// methodNotAllowed answers with 405, for which Connect has no code.
type methodNotAllowed struct{ http.ResponseWriter }

func (w methodNotAllowed) WriteHeader(int)             { w.ResponseWriter.WriteHeader(http.StatusMethodNotAllowed) }
func (w methodNotAllowed) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// acknowledge answers a delivery in the way that its sender expects.
func acknowledge(w http.ResponseWriter, preset authv1.Preset, resp *runnerv1.DeliverResponse) {
	runs := []map[string]string{}
	for _, run := range resp.GetRuns() {
		status := statusWord(run.GetStatus())
		runs = append(runs, map[string]string{"id": run.GetId(), "status": status, "workflow": run.GetWorkflow()})
	}
	status, answer := http.StatusOK, map[string]any{"runs": runs}
	switch {
	case resp.GetChallenge() != "":
		answer = map[string]any{"challenge": resp.GetChallenge()}
	case preset == authv1.Preset_PRESET_SLACK:
		return // Slack would show a body to the person who typed a command.
	case !resp.GetPing() && preset != authv1.Preset_PRESET_LINEAR: // Linear takes all but 200 for a failure.
		status = http.StatusAccepted
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(answer) // Fails only if the client has gone.
}

func routeHooks(mux *http.ServeMux, services map[string]grpc.ClientConnInterface, door *door) {
	webhooks := hooks{
		authv1.NewWebhookServiceClient(services[rpc.Auth]), runnerv1.NewDeliveryServiceClient(services[rpc.Runner]), door, newHookBodies(),
	}
	for _, path := range []string{"/hooks/{name}", "/hooks/{org}/{name}"} {
		mux.Handle("POST "+path, otelhttp.NewHandler(webhooks, "POST "+path, otelhttp.WithServerName(rpc.Gateway)))
		mux.HandleFunc(path, refuseHookMethod)
	}
	slack := slackActions{runnerv1.NewChannelServiceClient(services[rpc.Runner]), door, webhooks.bodies}
	for _, route := range []string{"POST /slack/actions", "POST /slack/actions/{org}"} {
		mux.Handle(route, otelhttp.NewHandler(slack, route, otelhttp.WithServerName(rpc.Gateway)))
	}
}
