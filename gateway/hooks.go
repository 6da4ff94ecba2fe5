package gateway

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/grpc"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/fault"
	"github.com/trestle-run/trestle/internal/rpc"
)

const (
	maxHookBytes = 25 << 20
	hookReadTime = time.Minute
)

var hookName = regexp.MustCompile(`^[A-Za-z0-9-]{1,100}$`)

// hooks hands what is posted to /hooks/ to the runner, byte for byte.
type hooks struct {
	runner grpc.ClientConnInterface
	door   *door
}

func (h hooks) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	resp, err := h.deliver(w, r)
	if err != nil {
		r.Header.Set("Content-Type", "application/json") // So that a form is refused in JSON too.
		_ = errorWriter.Write(w, r, public(err))
		return
	}
	w.Header().Set("Content-Type", "application/json")
	if resp.GetChallenge() != "" {
		_ = json.NewEncoder(w).Encode(map[string]string{"challenge": resp.GetChallenge()})
		return
	}
	runs := []map[string]string{}
	for _, run := range resp.GetRuns() {
		status := strings.ToLower(strings.TrimPrefix(run.GetStatus().String(), "RUN_STATUS_"))
		runs = append(runs, map[string]string{"id": run.GetId(), "status": status, "workflow": run.GetWorkflow()})
	}
	w.WriteHeader(http.StatusAccepted)
	_ = json.NewEncoder(w).Encode(map[string]any{"runs": runs})
}

func (h hooks) deliver(w http.ResponseWriter, r *http.Request) (*runnerv1.DeliverResponse, error) {
	req := &runnerv1.DeliverRequest{
		Org: cmp.Or(r.PathValue("org"), "default"), Name: r.PathValue("name"), Path: r.URL.Path, Query: strings.ToValidUTF8(r.URL.RawQuery, "\uFFFD"),
		Headers: map[string]string{}, RequestId: rpc.NewID(),
	}
	if !hookName.MatchString(req.GetOrg()) || !hookName.MatchString(req.GetName()) {
		return nil, fault.New(fault.NotFound, "that is not the path of a webhook").WithHint("`trestle webhooks` lists them")
	}
	if !h.door.allow("hook " + req.GetOrg() + "/" + req.GetName()) {
		return nil, fault.New(fault.RateLimit, "this webhook has had over %d deliveries in a second", h.door.perSecond)
	}
	for name, values := range r.Header {
		req.Headers[strings.ToLower(name)] = strings.ToValidUTF8(strings.Join(values, ", "), "\uFFFD")
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(hookReadTime)) // Every protocol of ours has one.
	var err error
	if req.Body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, maxHookBytes)); errors.As(err, new(*http.MaxBytesError)) {
		return nil, fault.New(fault.LimitExceeded, "the body is over 25 MiB").WithHint("send a link to the data instead")
	} else if err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	return runnerv1.NewDeliveryServiceClient(h.runner).Deliver(r.Context(), req)
}
