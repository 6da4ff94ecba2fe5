package modelscript

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tailscale/hujson"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/jsonsize"
	"github.com/trestle-run/trestle/internal/platform/textfile"
)

// MaxBytes is the size of the largest script, the most that StartRun takes.
const MaxBytes = 8 << 20

const (
	maxDepth    = 200
	maxValues   = 500_000
	maxProblems = 20
)

// Parse reads a script. file names it in errors, which are *fault.Error and
// list each problem with its line.
func Parse(file string, raw []byte) (*File, error) {
	if len(raw) > MaxBytes {
		return nil, fault.New(fault.LimitExceeded, "%s: a script may have at most %d MiB", file, MaxBytes>>20)
	}
	text, err := textfile.Decode(raw)
	if err != nil || !utf8.Valid(text) {
		return nil, fault.New(fault.Validation, "%s is not UTF-8 text", file).WithHint("save it as UTF-8")
	}
	text = textfile.LF(text)
	if size := jsonsize.Of(text); size.Depth > maxDepth {
		return nil, fault.New(fault.LimitExceeded, "%s:%d: nested more than %d deep", file, lineAt(text, size.DeepestAt), maxDepth)
	} else if size.Values > maxValues {
		return nil, fault.New(fault.LimitExceeded, "%s: a script may have at most %d values", file, maxValues)
	}
	// The line break ends a comment on the last line.
	root, err := hujson.Parse(append(text, '\n'))
	if err != nil {
		return nil, fault.New(fault.Validation, "%s: %s", file, strings.TrimPrefix(err.Error(), "hujson: ")).
			WithHint("a script is JSON, with comments and trailing commas allowed")
	}
	p := &parser{file: file, text: text}
	f := &File{name: file}
	// Another version's keys would only give misleading complaints.
	if v := root.Find("/version"); v != nil && string(compact(v)) != strconv.Itoa(Version) {
		p.fail(v, `"version" is %.20s, and this Trestle reads version %d`, compact(v), Version)
	} else {
		top := p.object(&root, "the script", "version", "agents")
		p.require(&root, top, "version", "agents")
		for _, v := range p.list(top, "agents") {
			f.agents = append(f.agents, p.agent(v))
		}
	}
	if len(p.problems) > 0 {
		return nil, fault.New(fault.Validation, "%s", strings.Join(p.problems, "\n"))
	}
	return f, nil
}

type parser struct {
	file     string
	text     []byte
	problems []string
}

type fields map[string]*hujson.Value

func (p *parser) agent(v *hujson.Value) entry {
	f := p.object(v, "an agent", "name", "prompt", "replies")
	p.require(v, f, "replies")
	e := entry{name: p.string(f, "name"), prompt: p.string(f, "prompt"), script: &agentloopv1.Script{}}
	for _, reply := range p.list(f, "replies") {
		e.script.Replies = append(e.script.Replies, p.reply(reply))
	}
	return e
}

func (p *parser) reply(v *hujson.Value) *agentloopv1.Message {
	f := p.object(v, "a reply", "text", "toolCalls")
	if f != nil && len(f) == 0 {
		p.fail(v, `a reply needs "text" or "toolCalls"`)
	}
	m := &agentloopv1.Message{Role: agentloopv1.Role_ROLE_ASSISTANT}
	if text := p.string(f, "text"); text != "" {
		m.Blocks = append(m.Blocks, &agentloopv1.Block{Kind: &agentloopv1.Block_Text{Text: text}})
	}
	for _, call := range p.list(f, "toolCalls") {
		m.Blocks = append(m.Blocks, &agentloopv1.Block{Kind: &agentloopv1.Block_ToolCall{ToolCall: p.call(call)}})
	}
	return m
}

func (p *parser) call(v *hujson.Value) *agentloopv1.ToolCall {
	f := p.object(v, "a tool call", "name", "input", "rawInput")
	p.require(v, f, "name")
	call := &agentloopv1.ToolCall{Name: p.string(f, "name"), InputJson: "{}"}
	if name := f["name"]; name != nil && string(compact(name)) == `""` {
		p.fail(name, `"name" must not be empty`)
	}
	switch input := f["input"]; {
	case input != nil && f["rawInput"] != nil:
		p.fail(v, `a tool call has "input" or "rawInput", not both`)
	case input != nil && input.Value.Kind() != '{':
		p.fail(input, `"input" must be an object`)
	case input != nil:
		call.InputJson = string(compact(input))
	case f["rawInput"] != nil:
		call.InputJson = p.string(f, "rawInput")
	}
	return call
}

func (p *parser) fail(at *hujson.Value, format string, args ...any) {
	if len(p.problems) < maxProblems {
		p.problems = append(p.problems, fmt.Sprintf("%s:%d: %s", p.file, lineAt(p.text, at.StartOffset), fmt.Sprintf(format, args...)))
	}
}

func lineAt(text []byte, offset int) int { return 1 + bytes.Count(text[:offset], []byte("\n")) }

// object returns v's members, or nil if it is no object.
func (p *parser) object(v *hujson.Value, what string, keys ...string) fields {
	object, ok := v.Value.(*hujson.Object)
	if !ok {
		p.fail(v, "%s must be an object", what)
		return nil
	}
	f := fields{}
	for i := range object.Members {
		member := &object.Members[i]
		key := member.Name.Value.(hujson.Literal).String()
		if !slices.Contains(keys, key) {
			p.fail(&member.Name, "unknown key %.80q; %s has %s", key, what, strings.Join(keys, ", "))
		} else if f[key] != nil {
			p.fail(&member.Name, "%q is set twice; keep one", key)
		}
		f[key] = &member.Value
	}
	return f
}

func (p *parser) require(v *hujson.Value, f fields, keys ...string) {
	for _, key := range keys {
		if f != nil && f[key] == nil {
			p.fail(v, "%q is missing", key)
		}
	}
}

func (p *parser) list(f fields, key string) (items []*hujson.Value) {
	if f[key] == nil {
		return nil
	}
	array, ok := f[key].Value.(*hujson.Array)
	if !ok {
		p.fail(f[key], "%q must be a list", key)
		return nil
	}
	for i := range array.Elements {
		items = append(items, &array.Elements[i])
	}
	return items
}

func (p *parser) string(f fields, key string) (s string) {
	if v := f[key]; v != nil && (v.Value.Kind() != '"' || json.Unmarshal(compact(v), &s) != nil) {
		p.fail(v, "%q must be a string", key)
	}
	return s
}

// compact returns v as plain JSON, its keys in their order.
func compact(v *hujson.Value) []byte {
	plain := v.Clone()
	plain.Minimize()
	return plain.Pack()
}
