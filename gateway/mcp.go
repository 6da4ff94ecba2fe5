package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// mcpHandler serves the API as MCP tools.
func mcpHandler(services map[string]grpc.ClientConnInterface, door *door, pools *pools) http.Handler {
	return door.guardMCP(serveMCP(true, "", func(s *mcp.Server) {
		for _, tool := range mcpTools {
			tool.addTo(s, services, pools)
		}
	}))
}

func (t mcpTool) addTo(server *mcp.Server, services map[string]grpc.ClientConnInterface, pools *pools) {
	m, _ := rpc.FindMethod("/trestle." + t.method)
	var fixed map[string]json.RawMessage
	_ = json.Unmarshal([]byte(cmp.Or(t.fixed, "{}")), &fixed) // A constant.
	schema := schemaOf(m.Input())
	maps.DeleteFunc(schema["properties"].(map[string]any), func(name string, _ any) bool { return fixed[name] != nil })
	level := m.Options().(*descriptorpb.MethodOptions).GetIdempotencyLevel()
	server.AddTool(&mcp.Tool{
		Name: t.name, Description: t.description, InputSchema: schema,
		Annotations: &mcp.ToolAnnotations{ReadOnlyHint: level == descriptorpb.MethodOptions_NO_SIDE_EFFECTS, IdempotentHint: m.Safe},
	}, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		ctx, done := toolContext(ctx, req.Extra, pools)
		defer done()
		text, err := callAsTool(ctx, services[m.Service], m, req.Params.Arguments, fixed)
		if err != nil {
			return refusalResult(err), nil
		}
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil
	})
}

func callAsTool(ctx context.Context, conn grpc.ClientConnInterface, m rpc.Method, arguments json.RawMessage, fixed map[string]json.RawMessage) (string, error) {
	var fields map[string]json.RawMessage
	if len(arguments) > 0 && json.Unmarshal(arguments, &fields) != nil {
		return "", fault.New(fault.Validation, "the arguments are not an object")
	}
	all := maps.Clone(fixed)
	for name, value := range fields {
		if fixed[name] != nil {
			return "", fault.New(fault.Validation, "this tool has no argument %q", name)
		}
		all[name] = value
	}
	text, _ := json.Marshal(all) // It was just decoded.
	request, answer := dynamicpb.NewMessage(m.Input()), dynamicpb.NewMessage(m.Output())
	if err := protojson.Unmarshal(text, request); err != nil {
		return "", fault.New(fault.Validation, "%v", err)
	}
	// The wait comes apart from the call, so that one which runs out still gives the run's ID.
	wait := m.Input().Fields().ByName("wait")
	waits := wait != nil && request.Get(wait).Bool()
	if waits {
		request.Clear(wait)
	}
	if err := firstAnswer(ctx, conn, m, request, answer); err != nil {
		return "", err
	}
	var shown proto.Message = answer
	if waits {
		run := answer.Get(m.Output().Fields().ByName("run")).Message()
		fields := run.Descriptor().Fields()
		if room := roomOf(ctx); room.answer != nil { // A wait holds no room.
			run.Clear(fields.ByName("input_json"))
			run.Clear(fields.ByName("output_json"))
			room.answer.Release()
		}
		waiting, cancel := context.WithTimeout(ctx, toolWait)
		defer cancel()
		if now := awaitRun(ctx, waiting, conn, run.Get(fields.ByName("id")).String()); now != nil {
			shown = now
		}
	}
	text, err := protojson.Marshal(shown)
	return string(text), err
}

// firstAnswer makes a call. Of a stream it reads the first batch.
func firstAnswer(ctx context.Context, conn grpc.ClientConnInterface, m rpc.Method, request, answer proto.Message) error {
	ctx, cancel := context.WithTimeout(ctx, rpc.DefaultDeadline)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: m.IsStreamingServer()}, m.Path)
	if err != nil {
		return err
	}
	_, _ = stream.SendMsg(request), stream.CloseSend() // RecvMsg has any failure.
	receive := func(size int64) error {
		if err := roomOf(ctx).reserveAnswer(ctx, size); err != nil {
			return status.FromContextError(err).Err()
		}
		return stream.RecvMsg(answer)
	}
	header, _ := stream.Header()
	err = receive(rpc.AnswerSize(header))
	if err == nil && m.IsStreamingServer() && proto.Size(answer) == 0 { // It announces a large batch.
		err = receive(rpc.MaxMessageBytes)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// toolWait is under the minute that MCP clients usually give a call.
const toolWait = 50 * time.Second

// awaitRun gives a run once it has ended, or as it stands when waiting ends, or nil if no runner
// answers. It has no error to give, since a caller that saw one would start the run again.
func awaitRun(ctx, waiting context.Context, runner grpc.ClientConnInterface, id string) *runnerv1.GetRunResponse {
	answer := new(runnerv1.GetRunResponse)
	get := func(ctx context.Context, wait bool) error {
		request := &runnerv1.GetRunRequest{Id: id, Wait: wait}
		return rpc.InvokeWithRoom(ctx, runner, runnerv1.RunService_GetRun_FullMethodName, request, answer, roomOf(ctx).reserveAnswer)
	}
	if rpc.Retry(waiting, func() error { return get(waiting, true) }) == nil {
		return answer
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if get(ctx, false) != nil {
		return nil
	}
	return answer
}

func schemaOf(message protoreflect.MessageDescriptor) map[string]any {
	properties := map[string]any{}
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		properties[field.JSONName()] = schemaOfField(field)
	}
	return map[string]any{"type": "object", "properties": properties, "additionalProperties": false}
}

func schemaOfField(field protoreflect.FieldDescriptor) map[string]any {
	if field.IsMap() {
		return map[string]any{"type": "object", "additionalProperties": schemaOfField(field.MapValue())}
	}
	schema := map[string]any{"type": "integer"}
	switch field.Kind() {
	case protoreflect.StringKind:
		schema["type"] = "string"
	case protoreflect.BoolKind:
		schema["type"] = "boolean"
	case protoreflect.MessageKind:
		schema = schemaOf(field.Message())
		if field.Message().FullName() == "google.protobuf.Timestamp" {
			schema = map[string]any{"type": "string", "format": "date-time"}
		}
	case protoreflect.EnumKind:
		var names []protoreflect.Name
		for j := 1; j < field.Enum().Values().Len(); j++ {
			names = append(names, field.Enum().Values().Get(j).Name())
		}
		schema = map[string]any{"type": "string", "enum": names}
	}
	if field.IsList() {
		return map[string]any{"type": "array", "items": schema}
	}
	return schema
}
