package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"sync"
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
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/version"
)

// mcpHandler serves the API as MCP tools. It has no sessions, so any replica can
// answer, and each call reaches its service with the request's own token.
func mcpHandler(services map[string]grpc.ClientConnInterface, door *door, pools *pools) http.Handler {
	server := sync.OnceValue(func() *mcp.Server { // Not at start, which every command would pay for.
		s := mcp.NewServer(&mcp.Implementation{Name: "trestle", Version: version.String()}, &mcp.ServerOptions{
			Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}},
		})
		for _, tool := range mcpTools {
			tool.addTo(s, services, pools)
		}
		return s
	})
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server() }, &mcp.StreamableHTTPOptions{
		Stateless: true, JSONResponse: true, MaxRequestBodyBytes: smallRequest,
		DisableLocalhostProtection: true, // A page has no token, and a local proxy keeps its public Host.
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token, refusal := rpc.ParseBearer(r.Header.Get("Authorization")), access.ErrNoToken
		if rpc.IsToken(token) && !door.allow(token) {
			refusal = fault.New(fault.RateLimit, "this token has made over %d calls in a second", door.perSecond)
		} else if rpc.IsToken(token) {
			refusal = door.vet(rpc.WithToken(r.Context(), token), token)
		}
		if refusal != nil {
			refuse(w, r, refusal)
			return
		}
		// The response is paced whatever its size, which only the tools will know.
		paced := &callRoom{control: http.NewResponseController(w), answer: new(rpc.Reservation)}
		defer paced.releaseAnswer()
		handler.ServeHTTP(&pacedResponse{ResponseWriter: w, room: paced}, r.WithContext(context.WithValue(r.Context(), requestKey{}, r.Context())))
	})
}

// requestKey holds the context of the HTTP request, which outlasts its tools' until their answers are sent.
type requestKey struct{}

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
		room := &callRoom{pools: pools, token: rpc.ParseBearer(req.Extra.Header.Get("Authorization"))}
		ctx = context.WithValue(rpc.WithToken(ctx, room.token), callRoomKey{}, room)
		text, err := callAsTool(ctx, services[m.Service], m, req.Params.Arguments, fixed)
		context.AfterFunc(ctx.Value(requestKey{}).(context.Context), room.answer.Release)
		if err != nil {
			text = public(err).Error()
		}
		return &mcp.CallToolResult{IsError: err != nil, Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil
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
		shown = awaitRun(ctx, conn, run.Get(fields.ByName("id")).String(), answer)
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

// awaitRun gives a run once it has ended, or else as it stands. It cannot fail,
// since a caller that saw an error would start the run again.
func awaitRun(ctx context.Context, runner grpc.ClientConnInterface, id string, known proto.Message) proto.Message {
	answer := new(runnerv1.GetRunResponse)
	get := func(wait bool, timeout time.Duration) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		request := &runnerv1.GetRunRequest{Id: id, Wait: wait}
		return rpc.InvokeWithRoom(ctx, runner, runnerv1.RunService_GetRun_FullMethodName, request, answer, roomOf(ctx).reserveAnswer)
	}
	if get(true, toolWait) == nil || get(false, 5*time.Second) == nil {
		return answer
	}
	return known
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
