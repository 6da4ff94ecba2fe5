package mcp

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sync/errgroup"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/panics"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

const (
	maxTools = 2000
	maxPages = 500
	maxName  = 64
)

var errTooMany = fmt.Errorf("it lists over %d tools or %d pages", maxTools, maxPages)

// ToolSkipped is the code of the warning about a tool that cannot be used.
const ToolSkipped = "MCP_TOOL_SKIPPED"

// Offer is a server's tool.
type Offer struct {
	tools.Tool
	// OwnName is the server's name for it. OutputSchema may be nil.
	OwnName      string
	OutputSchema any
}

// Connect reaches every server and lists its tools. Unless it fails, call disconnect.
func Connect(ctx context.Context, env Env, refs []*hostv1.McpServer) (all []Offer, disconnect func(), err error) {
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	servers, offered := make([]*server, len(refs)), make([][]Offer, len(refs))
	disconnect = func() {
		var closing sync.WaitGroup
		for _, s := range servers {
			closing.Go(s.close)
		}
		closed := make(chan struct{})
		go func() { closing.Wait(); close(closed) }()
		within(closed, 4*grace) // A remote server need not answer the goodbye.
		end()
	}
	group, ctx := errgroup.WithContext(ctx)
	for i, ref := range refs {
		s := &server{Env: env, ref: ref, life: life}
		servers[i] = s
		group.Go(func() (err error) {
			defer panics.Catch(ctx, &err)
			if err = s.request(ctx, s.connect); err == nil {
				offered[i], err = s.list(ctx)
			}
			if err != nil {
				return fault.New(fault.MCPError, "the MCP server %q cannot be used: %v", ref.GetName(), err).WithHint("check its entry in the option mcp")
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		disconnect()
		return nil, nil, err
	}
	return slices.Concat(offered...), disconnect, nil
}

func (s *server) list(ctx context.Context) (offered []Offer, err error) {
	if can := s.session.InitializeResult().Capabilities; can == nil || can.Tools == nil {
		return nil, errors.New("it offers no tools")
	}
	seen, empty := map[string]bool{}, true
	// The last page has no cursor, or one that was given before. Digests are kept, since a cursor may be long.
	asked := map[[sha256.Size]byte]bool{}
	for page, cursor := 0, ""; !asked[sha256.Sum256([]byte(cursor))]; page++ {
		asked[sha256.Sum256([]byte(cursor))] = true
		var listed *mcp.ListToolsResult
		if err := s.request(ctx, func(ctx context.Context) (err error) {
			listed, err = s.session.ListTools(ctx, &mcp.ListToolsParams{Cursor: cursor})
			return err
		}); err != nil {
			return nil, err
		}
		empty = empty && len(listed.Tools) == 0
		if cursor = listed.NextCursor; page >= maxPages {
			return nil, errTooMany
		}
		for _, tool := range listed.Tools {
			if tool == nil || seen[tool.Name] || slices.Contains(s.ref.GetExcludeTools(), tool.Name) {
				continue
			}
			if seen[tool.Name] = true; len(seen) > maxTools {
				return nil, errTooMany
			}
			if schema, err := adapt(tool.InputSchema); err != nil {
				s.Warn(ToolSkipped, fmt.Sprintf("The tool %q of the MCP server %q is left out: %v.", tool.Name, s.ref.GetName(), err))
			} else {
				offered = append(offered, Offer{s.offer(tool, schema), tool.Name, tool.OutputSchema})
			}
		}
	}
	if empty {
		return nil, errors.New("it lists no tools")
	}
	return offered, nil
}

var illegal = regexp.MustCompile(`[^A-Za-z0-9_-]`)

// alias is a name that providers accept. It depends on nothing but its two
// parts, so it is the same in every attempt.
func alias(server, tool string) string {
	name := server + "__" + tool
	legal := illegal.ReplaceAllString(name, "_")
	if legal[0] <= '9' { // Gemini wants a letter or _ first.
		legal = "_" + legal
	}
	if legal == name && len(name) <= maxName {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%.*s_%x", maxName-9, legal, sum[:4])
}

var intoAlternatives = regexp.MustCompile(`"\$ref":"#/(any|one|all)Of/`)

// adapt keeps a schema whole, definitions and all. Providers refuse alternatives
// at the root, so there it offers the properties of them all; the server checks.
func adapt(schema any) (string, error) {
	root, _ := schema.(map[string]any)
	if root == nil || root["type"] != nil && root["type"] != "object" {
		return "", errors.New("its input schema does not describe an object")
	}
	properties, _ := root["properties"].(map[string]any)
	if properties == nil {
		properties = map[string]any{}
	}
	for _, keyword := range []string{"anyOf", "oneOf", "allOf"} {
		branches, _ := root[keyword].([]any)
		for _, branch := range branches {
			branch, _ := branch.(map[string]any)
			if branch["$ref"] != nil {
				return "", errors.New("its input schema has " + keyword + " with a $ref at its root")
			}
			if keyword == "allOf" {
				addRequired(root, branch)
			}
			own, _ := branch["properties"].(map[string]any)
			for name, property := range own {
				if earlier, ok := properties[name]; ok {
					property = map[string]any{"anyOf": []any{earlier, property}}
				}
				properties[name] = property
			}
		}
		delete(root, keyword)
	}
	root["type"], root["properties"] = "object", properties
	text, err := json.Marshal(root)
	if intoAlternatives.Match(text) {
		return "", errors.New("its input schema has a $ref into the alternatives at its root")
	}
	if len(text) > 1<<20 {
		return "", errors.New("its input schema is over 1 MiB")
	}
	return string(text), err
}

func addRequired(root, branch map[string]any) {
	required, _ := root["required"].([]any)
	more, _ := branch["required"].([]any)
	for _, name := range more {
		if _, ok := name.(string); ok && !slices.Contains(required, name) {
			required = append(required, name)
			root["required"] = required
		}
	}
}

func (s *server) offer(tool *mcp.Tool, schema string) tools.Tool {
	hints := cmp.Or(tool.Annotations, &mcp.ToolAnnotations{})
	var effects tools.Effects
	if hints.ReadOnlyHint {
		effects = tools.Read
	} else if hints.IdempotentHint {
		effects = tools.Idempotent
	}
	return tools.Tool{
		Name: alias(s.ref.GetName(), tool.Name), Description: cmp.Or(tool.Description, tool.Title), InputSchema: schema,
		Effects: effects, NoFiles: s.process == nil,
		Run: func(ctx context.Context, call tools.Call) (tools.Result, error) {
			if !jsonvalue.IsObject(call.InputJSON) {
				return tools.Result{}, errors.New("the arguments are not a JSON object; the tool's schema is " + schema)
			}
			if !hints.ReadOnlyHint && s.process == nil && s.CheckWrite != nil {
				if err := s.CheckWrite(ctx, s.ref.GetUrl(), tool.Name); err != nil {
					return tools.Result{}, err
				}
			}
			result, err := s.call(ctx, &mcp.CallToolParams{Name: tool.Name, Arguments: json.RawMessage(call.InputJSON)})
			switch {
			case err != nil:
				return tools.Result{}, cmp.Or(ctx.Err(), fmt.Errorf("the MCP server %q failed: %w", s.ref.GetName(), err))
			case result.IsError:
				return tools.Result{}, errors.New(cmp.Or(resultOf(ctx, result, 0).Text, "the tool failed, and did not say why"))
			case s.Declarative && result.StructuredContent != nil:
				result.Content = nil
			case len(result.Content) == 0 && result.StructuredContent == nil:
				// A tool with nothing to say and a broken one look alike, so the model is left to judge.
				return tools.Result{Text: fmt.Sprintf("[The MCP server %q answered with no content.]", s.ref.GetName())}, nil
			}
			return resultOf(ctx, result, maxMedia), nil
		},
	}
}
