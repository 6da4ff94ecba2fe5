package evals

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// maxExpectedBytes is the largest output that a written case spells out.
const maxExpectedBytes = 64 << 10

// Answered is a question of a run's, and the JSON that its program got.
type Answered struct{ Key, Prompt, AnswerJSON string }

// Write returns the source of a file with one case, which expects what a run that has ended did.
func Write(name string, run *runnerv1.Run, seen *Observed, answers []Answered) []byte {
	var checks, fields []string
	add := func(to *[]string, format string, args ...any) { *to = append(*to, fmt.Sprintf(format, args...)) }
	add(&fields, "name: %s,", literal(name))
	if run.GetInputJson() != "" {
		add(&fields, "input: %s,", source(run.GetInputJson()))
	}
	if len(answers) > 0 {
		var lines []string
		for _, a := range answers {
			lines = append(lines, a.source())
		}
		add(&fields, "answers: [\n%s\n],", indent(lines...))
	}

	imports := ""
	switch output := run.GetOutputJson(); {
	case run.GetError() != nil:
		add(&fields, "// The run ended with %s, so this case fails until the workflow completes.", oneLine(run.GetError().GetCode()))
		add(&fields, "// If that end is the right one, write: expectError: %s,", literal(run.GetError().GetCode()))
	case len(output) > maxExpectedBytes:
		add(&checks, "// The run's output is too large to spell out here.")
		add(&checks, `"gives an output": ({ output }) => output !== null,`)
	default:
		imports = "import { isDeepStrictEqual } from \"node:util\";\n"
		add(&checks, "// A model seldom says the same twice. Keep the parts that must not change, or write { rubric: \"…\" }.")
		add(&checks, `"gives the same output": ({ output }) => isDeepStrictEqual(output, %s),`, source(output))
	}
	var tools []string
	for _, call := range seen.toolCalls() {
		if call.Result != nil {
			tools = appendNew(tools, call.Name)
		}
	}
	for _, tool := range tools {
		add(&checks, "%s: ({ toolCalls }) => toolCalls.some(({ name }) => name === %s),", literal("calls "+tool), literal(tool))
	}
	if len(checks) > 0 {
		add(&fields, "checks: {\n%s\n},", indent(checks...))
	}
	return fmt.Appendf(nil, "%simport type { Evaluation } from \"@trestle/sdk\";\n\n// From run %s, of version %d.\nexport default {\n%s\n} satisfies Evaluation;\n",
		imports, run.GetId(), run.GetWorkflowVersion(), indent("cases: [", indent("{", indent(fields...), "},"), "],"))
}

// madeKey matches the keys that differ from run to run: those that the runner makes, and the IDs of a model's calls.
var madeKey = regexp.MustCompile(`^(input-\d+|(call|toolu|fc|tooluse)[_-].+)$`)

func (a Answered) source() string {
	var given struct {
		Value, Other string
		Values       *[]string
	}
	_ = json.Unmarshal([]byte(a.AnswerJSON), &given) // The runner wrote it.
	text := "key: " + literal(a.Key)
	if madeKey.MatchString(a.Key) {
		line, _, _ := strings.Cut(strings.TrimSpace(a.Prompt), "\n")
		text = "prompt: " + literal(fmt.Sprintf("%.100s", line))
	}
	if given.Values == nil {
		return fmt.Sprintf("{ %s, value: %s },", text, literal(given.Value))
	}
	text += ", value: " + literal(*given.Values)
	if given.Other != "" {
		text += ", other: " + literal(given.Other)
	}
	return "{ " + text + " },"
}

// literal is a value as TypeScript spells it, on one line.
func literal(value any) string {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // It is only given strings.
	return strings.TrimSpace(out.String())
}

// oneLine keeps a program's own error code from ending a comment.
func oneLine(text string) string { return strings.Trim(literal(text), `"`) }

// protoKey is the one key that means something else in an object literal than in JSON.
var protoKey = regexp.MustCompile(`(?m)^( *)"__proto__":`)

// source is JSON text as a TypeScript expression.
func source(jsonText string) string {
	var out bytes.Buffer
	_ = json.Indent(&out, []byte(strings.TrimSpace(jsonText)), "", "  ") // The server has checked it.
	return protoKey.ReplaceAllString(out.String(), `$1["__proto__"]:`)
}

func indent(lines ...string) string {
	return "  " + strings.ReplaceAll(strings.Join(lines, "\n"), "\n", "\n  ")
}
