package agentloop_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/llm/compaction"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
	"github.com/trestle-run/trestle/services/agentloop"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
)

// replica is the service behind a real gRPC server, in front of a fake model.
type replica struct {
	*fakemodel.Server
	ctx      context.Context
	rpc      *rpc.Server
	client   pb.AgentServiceClient
	draining chan (<-chan struct{})
}

// settings are what a test may change before the service starts.
type settings struct {
	agentloop.Config
	env map[string]string
	// own stands for the auth service's answer.
	own *authv1.ResolveProviderResponse
	// route is the org's default one, and the only one.
	route *authv1.Route
	grpc.ClientConnInterface
}

func (s *settings) Invoke(_ context.Context, _ string, request, reply any, _ ...grpc.CallOption) error {
	if asked := request.(*authv1.ResolveProviderRequest); s.route != nil && asked.GetName() == "" {
		if asked.GetRoute() == "" || asked.GetRoute() == s.route.GetName() {
			reply.(*authv1.ResolveProviderResponse).Route = s.route
		}
		return nil
	}
	proto.Merge(reply.(proto.Message), s.own)
	return nil
}

// variable names the wire's key (1) or address (2).
func variable(wire fakemodel.Wire, n int) string {
	name, _, _ := strings.Cut(new(fakemodel.Server).Env(wire)[n], "=")
	return name
}

func serve(t *testing.T, wire fakemodel.Wire, handler fakemodel.Handler, changes ...func(*settings)) *replica {
	t.Helper()
	r := &replica{Server: fakemodel.New(t, handler), ctx: t.Context(), draining: make(chan (<-chan struct{}), 1)}
	s := settings{env: map[string]string{}}
	for _, pair := range slices.Concat(r.Env(fakemodel.Anthropic), r.Env(fakemodel.OpenAI), r.Env(wire)) {
		name, value, _ := strings.Cut(pair, "=")
		s.env[name] = value
	}
	s.Config = agentloop.Config{Model: s.env["TRESTLE_MODEL"], OpenAIAPI: s.env["TRESTLE_OPENAI_API"], RetryDelay: time.Millisecond, RetryFor: 20 * time.Second, Getenv: func(name string) string { return s.env[name] }}
	for _, change := range changes {
		change(&s)
	}
	service, err := agentloop.New(s.Config, &s)
	if err != nil {
		t.Fatal(err)
	}
	r.rpc = rpc.NewServer(func(ctx context.Context, _ rpc.Method) (context.Context, error) {
		select {
		case r.draining <- rpc.Draining(ctx):
		default:
		}
		return ctx, nil
	}, slog.New(slog.NewTextHandler(t.Output(), nil)))
	service.Register(r.rpc)
	pipe, err := rpc.NewPipe(rpc.Worker)
	if err != nil {
		t.Fatal(err)
	}
	pipe.Attach(r.rpc)
	r.client = pb.NewAgentServiceClient(pipe)
	t.Cleanup(func() {
		pipe.Close()
		r.rpc.Stop()
		service.Close()
	})
	return r
}

// drain returns once a replica that has had a stream is draining.
func (r *replica) drain() {
	go r.rpc.Drain(time.Minute)
	<-<-r.draining
}

func eachWire(t *testing.T, test func(*testing.T, fakemodel.Wire)) {
	t.Parallel()
	for _, wire := range fakemodel.AllWires {
		t.Run(string(wire), func(t *testing.T) { test(t, wire) })
	}
}

// agent plays the worker. Its tool "fail" fails; any other echoes its input.
type agent struct {
	spec       *pb.AgentSpec
	transcript []*pb.Message
	// see is given each message first. Returning false cuts the stream there.
	see func(*pb.RunAgentResponse) bool
	// amend may change each result.
	amend func(*pb.ToolCall, *pb.ToolResult)

	revision    uint32
	saves       bool
	troubledFor *durationpb.Duration

	waits   []*pb.Waiting
	deltas  []*pb.Delta // since the last retry
	retries []string
	replies []*pb.Reply
	batches [][]*pb.ToolCall
	answer  string

	compactions []*pb.Compacted
}

var errCut = errors.New("the test cut the stream")

func newAgent() *agent {
	const object = `{"type":"object"}`
	return &agent{revision: 1, transcript: []*pb.Message{message.User("Do it.")}, spec: &pb.AgentSpec{
		Instructions: []string{"Be brief.", "Use <tools>."},
		Tools:        []*pb.ToolSpec{{Name: "echo", Description: "Echoes.", InputSchemaJson: object}, {Name: "fail", InputSchemaJson: object}},
	}}
}

func (a *agent) run(r *replica) error {
	ctx, cancel := context.WithTimeout(r.ctx, time.Minute)
	defer cancel()
	stream, err := r.client.RunAgent(ctx)
	if err != nil {
		return err
	}
	// Recv reports why a Send failed.
	_ = stream.Send(&pb.RunAgentRequest{Kind: &pb.RunAgentRequest_Start{Start: &pb.Start{
		Spec: a.spec, Transcript: a.transcript, Revision: a.revision, SavesResults: a.saves, TroubledFor: a.troubledFor,
	}}})
	for {
		m, err := stream.Recv()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case a.see != nil && !a.see(m):
			return errCut
		}
		switch kind := m.GetKind().(type) {
		case *pb.RunAgentResponse_Delta:
			a.deltas = append(a.deltas, kind.Delta)
		case *pb.RunAgentResponse_Waiting:
			a.waits = append(a.waits, kind.Waiting)
		case *pb.RunAgentResponse_Retry:
			a.deltas, a.retries = nil, append(a.retries, kind.Retry.GetReason())
		case *pb.RunAgentResponse_Reply:
			a.replies, a.transcript = append(a.replies, kind.Reply), append(a.transcript, kind.Reply.GetMessage())
		case *pb.RunAgentResponse_Feedback:
			a.transcript = append(a.transcript, kind.Feedback)
			if a.revision > 0 {
				return a.run(r)
			}
		case *pb.RunAgentResponse_Compacted:
			a.compactions, a.transcript = append(a.compactions, kind.Compacted), compaction.Apply(a.transcript, kind.Compacted.GetEdit())
			return a.run(r)
		case *pb.RunAgentResponse_ToolRequest:
			_ = stream.Send(&pb.RunAgentRequest{Kind: &pb.RunAgentRequest_ToolResults{ToolResults: a.runTools(kind.ToolRequest.GetCalls())}})
		case *pb.RunAgentResponse_Answer:
			a.answer = cmp.Or(kind.Answer.GetText(), kind.Answer.GetValueJson())
		}
	}
}

func (a *agent) runTools(calls []*pb.ToolCall) *pb.ToolResults {
	results, m := &pb.ToolResults{}, &pb.Message{Role: pb.Role_ROLE_USER}
	for _, call := range calls {
		result := &pb.ToolResult{CallId: call.GetId(), Text: "got " + call.GetInputJson(), IsError: call.GetName() == "fail"}
		if a.amend != nil {
			a.amend(call, result)
		}
		results.Results, m.Blocks = append(results.Results, result), append(m.Blocks, message.ResultBlock(result))
	}
	a.batches, a.transcript = append(a.batches, calls), append(a.transcript, m)
	return results
}

// ran lists the calls that the worker was asked for, a ";" after each batch.
func (a *agent) ran() string {
	var out strings.Builder
	for _, batch := range a.batches {
		for _, call := range batch {
			out.WriteString(call.GetName() + call.GetInputJson())
		}
		out.WriteString(";")
	}
	return out.String()
}

func (a *agent) answers(t *testing.T, r *replica, want string) *agent {
	t.Helper()
	if err := a.run(r); err != nil || a.answer != want {
		t.Fatalf("the agent gave %q, %v; want %q", a.answer, err, want)
	}
	return a
}

// fails checks the code, and that the message or the hint has each of words.
func (a *agent) fails(t *testing.T, r *replica, code string, words ...string) string {
	t.Helper()
	err := a.run(r)
	if err == nil {
		t.Fatalf("the agent answered %q, want %s", a.answer, code)
	}
	f := fault.From(err)
	if f.Code != code || (status.Code(err) == codes.Unavailable) != (code == fault.Unavailable) {
		t.Fatalf("got %s (%v), want %s", f.Code, err, code)
	}
	text := f.Message + "\n" + f.Hint
	contains(t, text, words...)
	return text
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func contains[T string | []byte](t *testing.T, text T, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(string(text), word) {
			t.Errorf("%q is missing from:\n%s", word, text)
		}
	}
}

func always(reply fakemodel.Reply) fakemodel.Handler {
	return func(fakemodel.Request) fakemodel.Reply { return reply }
}

var done = fakemodel.Text("done")
