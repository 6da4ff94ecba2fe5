package gateway

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/protobuf/proto"

	"github.com/trestle-run/trestle/gateway/toolschema"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// requestIDKey is the key in a call's _meta that makes it safe to repeat.
const requestIDKey = "trestle/requestId"

var errNoTool = errors.New("no such tool")

// runResult is a tool's answer, as toolschema.Result describes it.
type runResult struct {
	RunID     string          `json:"runId"`
	Status    string          `json:"status"`
	Output    json.RawMessage `json:"output,omitempty"`
	Error     *runError       `json:"error,omitempty"`
	Questions []string        `json:"questions,omitempty"`
	Next      string          `json:"next,omitempty"`
}

type runError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
}

// call starts a run or finds one, and waits for it. Once there is a run it cannot
// fail, since a caller that saw an error would start another.
func (t workflowTools) call(ctx context.Context, o toolOptions, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	deadline := time.Now().Add(o.wait)
	var run *runnerv1.Run
	var err error
	if request.Params.Name == collectTool {
		run, err = t.find(ctx, request.Params.Arguments)
	} else {
		run, err = t.start(ctx, o, request.Params)
	}
	if errors.Is(err, errNoTool) {
		return nil, protocolError(fault.New(fault.NotFound, "there is no tool %.200q", request.Params.Name).WithHint("list the tools again"))
	} else if err != nil {
		return refusalResult(err), nil
	}
	if run.GetEndTime() == nil {
		run = t.await(ctx, request, run, deadline)
	}
	return t.resultOf(ctx, run), nil
}

func (t workflowTools) find(ctx context.Context, arguments json.RawMessage) (*runnerv1.Run, error) {
	value, err := soleArgument(arguments, "runId")
	if err != nil {
		return nil, err
	}
	request, answer := new(runnerv1.GetRunRequest), new(runnerv1.GetRunResponse)
	if json.Unmarshal(value, &request.Id) != nil {
		return nil, fault.New(fault.Validation, "runId must be a string").WithHint("give the runId that the workflow's tool answered with")
	}
	err = t.persist(ctx, runnerv1.RunService_GetRun_FullMethodName, request, answer)
	return answer.GetRun(), err
}

func (t workflowTools) start(ctx context.Context, o toolOptions, params *mcp.CallToolParamsRaw) (*runnerv1.Run, error) {
	signature, err := t.signatureOf(ctx, o, params.Name)
	if err != nil {
		return nil, err
	}
	request := &runnerv1.StartRunRequest{Workflow: params.Name, Environment: o.environment, RequestId: "gateway:" + rpc.NewID()}
	if given, isSet := params.Meta[requestIDKey]; isSet {
		if request.RequestId, _ = given.(string); request.GetRequestId() == "" {
			return nil, fault.New(fault.Validation, "%s in _meta must be a string that is not empty", requestIDKey)
		}
	}
	input := params.Arguments
	if len(input) == 0 || string(input) == "null" {
		input = json.RawMessage("{}")
	}
	_, wrapped := toolschema.Input(signature.GetInput().GetJson())
	if wrapped {
		if input, err = soleArgument(input, toolschema.InputKey); err != nil {
			return nil, err
		}
	}
	request.InputJson = strings.ToValidUTF8(string(input), "\uFFFD")
	answer := new(runnerv1.StartRunResponse)
	err = t.persist(rpc.WithRequestSize(ctx, proto.Size(request)), runnerv1.RunService_StartRun_FullMethodName, request, answer)
	if refusal := fault.From(err); err != nil && len(refusal.Violations) > 0 {
		return nil, wrongArguments(refusal, wrapped)
	}
	return answer.GetRun(), err
}

// signatureOf returns that of a workflow which the caller may start, or else why it may not.
func (t workflowTools) signatureOf(ctx context.Context, o toolOptions, slug string) (*runnerv1.Signature, error) {
	if !slugPattern.MatchString(slug) || o.slugs != nil && !slices.Contains(o.slugs, slug) {
		return nil, errNoTool
	}
	page, err := t.startable(ctx, &runnerv1.ListStartableRequest{Environment: o.environment, Slugs: []string{slug}})
	roomOf(ctx).answer.Release()
	switch {
	case err != nil:
		return nil, err
	case page.GetRefusals()[slug] != nil:
		return nil, fault.FromProto(page.GetRefusals()[slug])
	case len(page.GetWorkflows()) == 0:
		return nil, errNoTool
	}
	return page.GetWorkflows()[0].GetSignature(), nil
}

// soleArgument returns the one argument that a tool takes, or nil if it was not given.
func soleArgument(arguments json.RawMessage, name string) (json.RawMessage, error) {
	var fields map[string]json.RawMessage
	if len(arguments) > 0 && json.Unmarshal(arguments, &fields) != nil {
		return nil, fault.New(fault.Validation, "the arguments are not an object")
	}
	for other := range fields {
		if other != name {
			return nil, fault.New(fault.Validation, "this tool has no argument %.200q", other).WithHint("its only argument is %q", name)
		}
	}
	return fields[name], nil
}

// wrongArguments words the refusal of an input for a model, with each path as it lies in the arguments.
func wrongArguments(refusal *fault.Error, wrapped bool) error {
	var lines strings.Builder
	for _, v := range refusal.Violations {
		path := v.GetPath()
		if wrapped {
			path = "/" + toolschema.InputKey + path
		}
		fmt.Fprintf(&lines, "\n%s: %s", cmp.Or(path, "/"), v.GetMessage())
	}
	return fault.New(refusal.Code, "the arguments do not fit the tool's schema, so no run was started. Correct them, and call it again.%s", lines.String())
}

func refusalResult(err error) *mcp.CallToolResult {
	return &mcp.CallToolResult{IsError: true, Content: []mcp.Content{&mcp.TextContent{Text: errorText(public(err))}}}
}

// await returns a run once it has ended, or as it stands at the deadline. A gateway that is stopping answers at once.
func (t workflowTools) await(ctx context.Context, request *mcp.CallToolRequest, run *runnerv1.Run, deadline time.Time) *runnerv1.Run {
	run.InputJson = ""
	roomOf(ctx).answer.Release() // A wait holds no room.
	defer t.reportProgress(ctx, request, run)()
	waiting, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	defer context.AfterFunc(t.draining, cancel)()
	if now := awaitRun(ctx, waiting, t.runner, run.GetId()); now != nil {
		return now.GetRun()
	}
	return run
}

func (t workflowTools) resultOf(ctx context.Context, run *runnerv1.Run) *mcp.CallToolResult {
	result := runResult{RunID: run.GetId(), Status: statusWord(run.GetStatus()), Output: json.RawMessage(run.GetOutputJson())}
	if run.GetEndTime() == nil {
		result.Questions = t.openQuestions(ctx, run.GetId())
		result.Next = "The run goes on. Do not start it again: call " + collectTool + " with this runId."
	} else if why := run.GetError(); why != nil {
		result.Error = &runError{Code: why.GetCode(), Message: why.GetMessage(), Hint: why.GetHint()}
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // A model reads it.
	_ = encoder.Encode(result)   // The runner has checked that the output is JSON.
	return &mcp.CallToolResult{
		IsError: result.Error != nil, StructuredContent: json.RawMessage(text.Bytes()),
		Content: []mcp.Content{&mcp.TextContent{Text: strings.TrimSpace(text.String())}},
	}
}

func statusWord(status runnerv1.RunStatus) string {
	return strings.ToLower(strings.TrimPrefix(status.String(), "RUN_STATUS_"))
}
