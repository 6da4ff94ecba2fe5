package evals

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// maxExpectedBytes is the largest output that a written case spells out.
const maxExpectedBytes = 64 << 10

// maxPromptPart is how many characters of a question a written answer quotes.
const maxPromptPart = 100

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
			lines = append(lines, a.source(answers))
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
		imports = "import assert from \"node:assert\";\n"
		add(&checks, "// A model seldom says the same twice. Keep the parts that must not change, or write { rubric: \"…\" }.")
		add(&checks, "\"gives the same output\": ({ output }) => {\n%s\n},", indent("assert.deepStrictEqual(output, "+source(output)+");", "return true;"))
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

// tellingPart returns a part of the prompt that is in no question which could take this one's answer and got another.
// It is empty if there is no such question, or no such part. The order of the answers then decides.
func (a Answered) tellingPart(all []Answered) string {
	rivals := slices.DeleteFunc(slices.Clone(all), func(b Answered) bool {
		return b.AnswerJSON == a.AnswerJSON || b.Prompt == a.Prompt || b.Key != a.Key && !madeKey.MatchString(a.Key)
	})
	if len(rivals) == 0 {
		return ""
	}
	for line := range strings.Lines(a.Prompt) {
		for runes := range slices.Chunk([]rune(strings.TrimSpace(line)), maxPromptPart) {
			part := string(runes)
			if !slices.ContainsFunc(rivals, func(b Answered) bool { return strings.Contains(b.Prompt, part) }) {
				return part
			}
		}
	}
	return ""
}

// source spells one of all the answers of a case.
func (a Answered) source(all []Answered) string {
	var given struct {
		Value, Other string
		Values       *[]string
	}
	_ = json.Unmarshal([]byte(a.AnswerJSON), &given) // The runner wrote it.
	text, part := "", a.tellingPart(all)
	if !madeKey.MatchString(a.Key) {
		text = "key: " + literal(a.Key) + ", "
	} else if part == "" {
		line, _, _ := strings.Cut(strings.TrimSpace(a.Prompt), "\n")
		part = fmt.Sprintf("%.*s", maxPromptPart, line)
	}
	if part != "" {
		text += "prompt: " + literal(part) + ", "
	}
	if given.Values == nil {
		return fmt.Sprintf("{ %svalue: %s },", text, literal(given.Value))
	}
	text += "value: " + literal(*given.Values)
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
