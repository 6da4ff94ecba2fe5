package bundle

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"reflect"
	"slices"
	"strings"

	"github.com/tdewolff/parse/v2"
	"github.com/tdewolff/parse/v2/js"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/sdk"
)

var (
	tryOptions   = []string{"retries", "backoff", "timeout"}
	slotOptions  = []string{"retries", "backoff", "timeout", "concurrency"}
	flowBuilders = []string{"Chain", "Loop", "Map", "Parallel", "Switch"}
)

// A literal is a duration or a limit that the code spells out. Its place is in the bundle, from 0.
type literal struct {
	Owner  string `json:"owner"`
	Name   string `json:"name"`
	Value  string `json:"value"`
	Line   int    `json:"line"`
	Column int    `json:"column"`
}

// literals collects them from a bundle. There esbuild has renamed whatever shadows an import, so a name is proof enough.
type literals struct {
	text []byte
	// imported maps the bundle's names to the SDK's.
	imported         map[string]string
	ofCalls, ofSlots []literal
}

// findLiterals finds none in syntax that the parser lacks. The SDK still refuses them when they run.
func findLiterals(bundle []byte) *literals {
	input := parse.NewInputBytes(bytes.Clone(bundle))
	l := &literals{text: input.Bytes(), imported: map[string]string{}}
	tree, err := js.Parse(input, js.Options{})
	if err != nil {
		return l
	}
	for _, statement := range tree.List {
		from, ok := statement.(*js.ImportStmt)
		if !ok || !slices.Contains([]string{sdk.Name, sdk.DefineName}, strings.Trim(string(from.Module), `"`)) {
			continue
		}
		for _, alias := range from.List {
			if l.imported[string(alias.Binding)] = string(alias.Binding); alias.Name != nil {
				l.imported[string(alias.Binding)] = string(alias.Name)
			}
		}
	}
	js.Walk(l, tree)
	return l
}

// Enter implements js.IVisitor.
func (l *literals) Enter(n js.INode) js.IVisitor {
	call, ok := n.(*js.CallExpr)
	if !ok {
		return l
	}
	callee, ok := call.X.(*js.Var)
	if !ok {
		return l
	}
	switch name, args := l.imported[string(callee.Name())], call.Args.List; {
	case name == "step" && len(args) == 3:
		l.ofCalls = append(l.ofCalls, l.options("step()", args[2].Value, tryOptions)...)
	case name == "parallel" && len(args) == 2:
		l.ofCalls = append(l.ofCalls, l.options("parallel()", args[1].Value, []string{"concurrency"})...)
	case slices.Contains(flowBuilders, name) && len(args) == 1:
		l.slots(args[0].Value)
	}
	return l
}

// Exit implements js.IVisitor.
func (*literals) Exit(js.INode) {}

// slots looks through a builder's argument for objects that have a "run".
func (l *literals) slots(value js.IExpr) {
	switch v := value.(type) {
	case *js.ArrayExpr:
		for _, element := range v.List {
			l.slots(element.Value)
		}
	case *js.ObjectExpr:
		for _, p := range v.List {
			if nameOf(p) == "run" {
				l.ofSlots = append(l.ofSlots, l.options("a slot", v, slotOptions)...)
			}
			l.slots(p.Value)
		}
	}
}

// options returns those of an object's properties that have one of the names, and a literal value.
func (l *literals) options(owner string, value js.IExpr, names []string) (found []literal) {
	object, ok := value.(*js.ObjectExpr)
	if !ok {
		return nil
	}
	for _, p := range object.List {
		if !slices.Contains(names, nameOf(p)) || !isLiteral(p.Value) {
			continue
		}
		var source strings.Builder
		p.Value.JS(&source)
		// The parser keeps no positions, but a name is a slice of its input.
		before := l.text[:reflect.ValueOf(p.Name.Literal.Data).Pointer()-reflect.ValueOf(l.text).Pointer()]
		found = append(found, literal{
			Owner: owner, Name: nameOf(p), Value: source.String(),
			Line: bytes.Count(before, []byte("\n")), Column: len(before) - bytes.LastIndexByte(before, '\n') - 1,
		})
	}
	return found
}

// nameOf is empty for a property that is spread or has a computed name.
func nameOf(p js.Property) string {
	if p.Name == nil {
		return ""
	}
	return string(p.Name.Literal.Data)
}

func isLiteral(value js.IExpr) bool {
	switch v := value.(type) {
	case *js.LiteralExpr:
		return v.TokenType == js.StringToken || js.IsNumeric(v.TokenType)
	case *js.TemplateExpr:
		return v.Tag == nil && len(v.List) == 0
	case *js.UnaryExpr:
		return v.Op == js.NegToken && isLiteral(v.X)
	case *js.ObjectExpr:
		return !slices.ContainsFunc(v.List, func(p js.Property) bool { return nameOf(p) == "" || !isLiteral(p.Value) })
	}
	return false
}

// judge refuses the bad ones, each with its line in the author's source. It asks Node, so that the rules are the SDK's own.
func judge(found []literal, sourceMap []byte, node string) error {
	if len(found) == 0 {
		return nil
	}
	question, err := json.Marshal(map[string]any{"literals": found, "sourceMap": json.RawMessage(sourceMap)})
	if err != nil {
		return err
	}
	cmd := exec.Command(node, "--input-type=module", "--eval", sdk.LiteralChecker())
	cmd.Stdin, cmd.Env = bytes.NewReader(question), nodeEnv()
	problems, err := cmd.Output()
	if err != nil {
		return fault.New(fault.Validation, "the options of %s could not be checked: %v", found[0].Owner, err).WithHint("checking needs Node.js 20 or later")
	}
	if len(problems) > 0 {
		return fault.New(fault.Validation, "%s", bytes.TrimSpace(problems))
	}
	return nil
}
