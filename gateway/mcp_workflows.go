package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/grpc"

	"github.com/trestle-run/trestle/gateway/toolschema"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

const (
	// collectTool has underscores, which no slug can.
	collectTool = "get_run_result"
	// maxToolWait and maxToolChoice bound an address's wait and workflows.
	maxToolWait   = time.Hour
	maxToolChoice = 200

	workflowInstructions = "Each tool but " + collectTool + " starts a run of a workflow, and answers with its runId and status. " +
		"A run that takes long goes on after its call has answered. Do not start it again: call " + collectTool + " with its runId."
)

var slugPattern = regexp.MustCompile(`^[A-Za-z0-9-]{1,100}$`)

// workflowTools serves the workflows that a caller may start as MCP tools. The
// runner is asked at each request, so a deploy or a change of role holds at once.
type workflowTools struct {
	runner   grpc.ClientConnInterface
	pools    *pools
	draining context.Context
}

// toolOptions is what the query of the server's address asks for.
type toolOptions struct {
	environment string
	// slugs is empty for all workflows.
	slugs []string
	wait  time.Duration
}

type (
	toolOptionsKey struct{}
	calledToolKey  struct{}
)

func (t workflowTools) handler(door *door) http.Handler {
	// Its answers are streams of events, since only those can carry progress.
	serve := serveMCP(false, workflowInstructions, t.equip)
	return door.guardMCP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		options, err := parseToolOptions(r.URL.RawQuery)
		if err != nil {
			refuse(w, r, err)
			return
		}
		serve.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), toolOptionsKey{}, options)))
	}))
}

func parseToolOptions(rawQuery string) (toolOptions, error) {
	const hint = "the address takes environment=NAME, workflows=SLUG,SLUG and wait=SECONDS, each at most once"
	o := toolOptions{wait: toolWait}
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return o, fault.New(fault.Validation, "the address's query cannot be read: %v", err).WithHint(hint)
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		value, valid := query.Get(name), false
		switch name {
		case "environment":
			o.environment, valid = value, true // The runner judges it.
		case "workflows":
			o.slugs = strings.Split(value, ",")
			valid = len(o.slugs) <= maxToolChoice && !slices.ContainsFunc(o.slugs, func(slug string) bool { return !slugPattern.MatchString(slug) })
		case "wait":
			seconds, err := strconv.ParseUint(value, 10, 16)
			o.wait = time.Duration(seconds) * time.Second
			valid = err == nil && o.wait <= maxToolWait
		}
		if !valid || len(query[name]) > 1 {
			return o, fault.New(fault.Validation, "the address cannot have %.100q set to %.200q", name, strings.Join(query[name], " and ")).
				WithHint(hint+", with up to %d slugs and %d seconds", maxToolChoice, maxToolWait/time.Second)
		}
	}
	return o, nil
}

// equip registers the one tool that every caller has. The others differ from one caller to the next, so they
// are added to its list, and their calls go by way of it. Thus the library still completes each result.
func (t workflowTools) equip(s *mcp.Server) {
	s.AddTool(&mcp.Tool{
		Name: collectTool, Title: "Get a run's result",
		Description:  "Wait for a run that another tool started, and give its output. If the run still goes on when this answers, call it again.",
		InputSchema:  json.RawMessage(`{"type":"object","properties":{"runId":{"type":"string"}},"required":["runId"],"additionalProperties":false}`),
		OutputSchema: toolschema.Result("", false), Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true},
	}, func(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		ctx, done := toolContext(ctx, request.Extra, t.pools)
		defer done()
		request.Params.Name = ctx.Value(calledToolKey{}).(string)
		return t.call(ctx, ctx.Value(toolOptionsKey{}).(toolOptions), request)
	})
	s.AddReceivingMiddleware(t.intercept)
}

func (t workflowTools) intercept(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		switch request := request.(type) {
		case *mcp.ListToolsRequest:
			params := cmp.Or(request.Params, new(mcp.ListToolsParams))
			cursor := params.Cursor
			params.Cursor = ""
			result, err := next(ctx, method, request)
			if err != nil {
				return nil, err
			}
			ctx, done := toolContext(ctx, request.Extra, t.pools)
			defer done()
			return result, t.list(ctx, ctx.Value(toolOptionsKey{}).(toolOptions), cursor, result.(*mcp.ListToolsResult))
		case *mcp.CallToolRequest:
			ctx = context.WithValue(ctx, calledToolKey{}, request.Params.Name)
			request.Params.Name = collectTool
		}
		return next(ctx, method, request)
	}
}

func (t workflowTools) list(ctx context.Context, o toolOptions, cursor string, result *mcp.ListToolsResult) error {
	page, err := t.startable(ctx, &runnerv1.ListStartableRequest{Environment: o.environment, Slugs: o.slugs, PageToken: cursor})
	if err != nil && !fault.Is(err, fault.Forbidden) { // A caller who may start nothing can still collect.
		return protocolError(err)
	}
	result.NextCursor, result.CacheScope = page.GetNextPageToken(), "private"
	if cursor != "" {
		result.Tools = []*mcp.Tool{} // The first page had the registered one.
	}
	for _, w := range page.GetWorkflows() {
		signature := w.GetSignature()
		input, _ := toolschema.Input(signature.GetInput().GetJson())
		result.Tools = append(result.Tools, &mcp.Tool{
			Name: w.GetSlug(), Title: signature.GetTitle(), Description: cmp.Or(signature.GetDescription(), "Run the workflow "+w.GetSlug()+"."),
			InputSchema: input, OutputSchema: toolschema.Result(signature.GetOutput().GetJson(), !signature.GetOutput().GetDerived()),
		})
	}
	return nil
}

func (t workflowTools) startable(ctx context.Context, request *runnerv1.ListStartableRequest) (*runnerv1.ListStartableResponse, error) {
	page := new(runnerv1.ListStartableResponse)
	return page, t.persist(ctx, runnerv1.StartableService_ListStartable_FullMethodName, request, page)
}

// persist makes a call that is safe to repeat, and outlasts a runner's restart.
func (t workflowTools) persist(ctx context.Context, path string, request, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return rpc.Retry(ctx, func() error {
		return rpc.InvokeWithRoom(ctx, t.runner, path, request, answer, roomOf(ctx).reserveAnswer)
	})
}

// protocolError is a failure of the request itself, which a client does not show to its model.
func protocolError(err error) *jsonrpc.Error {
	code := int64(jsonrpc.CodeInternalError)
	if fault.Is(err, fault.Validation) || fault.Is(err, fault.NotFound) {
		code = jsonrpc.CodeInvalidParams
	}
	return &jsonrpc.Error{Code: code, Message: public(err).Error()}
}
