package typegen_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/trestle-run/trestle/internal/app/cli/typegen"
)

const unruly = `*/ \"\"\" \\ \n\r\u2028\u0000 raise SystemExit(1)`

var workflows = []typegen.Workflow{
	{
		Slug: "refund", Description: "Pays back. */ \n\r\u2028 throw 1",
		Input: `{"type": "object", "required": ["order", "how"], "properties": {
			"order": {"type": "integer", "description": "` + unruly + `"},
			"note": {"type": ["string", "null"]},
			"how": {"oneOf": [
				{"type": "object", "required": ["kind"], "properties": {"kind": {"const": "card"}}},
				{"type": "object", "required": ["kind", "iban"], "properties": {"kind": {"const": "bank"}, "iban": {"type": "string"}}}]},
			"tree": {"$ref": "#/$defs/a~1tree"}},
			"$defs": {"a/tree": {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/a~1tree"}}}}}}`,
		Output: `{"type": "object", "required": ["paid"], "properties": {"paid": {"type": "number"}}}`,
	},
	{Slug: "untyped"},
	{Slug: "Refund", Input: `{"enum": ["` + unruly + `", 1, 1.5, true, null]}`, Output: `{"type": "array", "prefixItems": [{"type": "string"}, {"type": "null"}], "items": false, "minItems": 1}`},
	{
		Slug: "2-odd",
		Input: `{"required": ["from", "unlisted"], "additionalProperties": {"type": "string"},
			"properties": {"from": {"type": "string"}, "__x": {}, "list": false, "` + unruly + `": {"properties": {"a": {}}}}}`,
		Output: `{"anyOf": [{"type": "string"}, {"type": "array", "items": {"$ref": "#"}}, {"type": "object", "additionalProperties": {"$ref": "#"}}]}`,
	},
	{Slug: "-", Input: `{"allOf": [{"properties": {"a": {"type": "string"}, "next": {"allOf": [{"$ref": "#"}, {"properties": {"z": {}}}]}}},
		{"anyOf": [{"properties": {"b": {"type": "number"}}}, {"required": ["c"], "type": "object"}]}]}`},
}

// run writes files, given as names and contents in turn, and runs a command among them.
func run(t *testing.T, command []string, files ...string) {
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		if err := os.WriteFile(filepath.Join(dir, files[i]), []byte(files[i+1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v: %s\n%.6000s", err, output, files[1])
	}
}

func TestTypeScriptTypesTheCallsOfTheSDK(t *testing.T) {
	t.Parallel()
	sdk, err := filepath.Abs("../../../../sdk/typescript")
	if err != nil {
		t.Fatal(err)
	}
	run(t, []string{filepath.Join(sdk, "node_modules/.bin/tsc")}, "workflows.ts", typegen.TypeScript(workflows),
		"tsconfig.json", fmt.Sprintf(`{"compilerOptions": {"strict": true, "noEmit": true, "target": "es2022", "module": "preserve", "skipLibCheck": true,
			"types": [], "paths": {"@trestle/sdk": [%q]}}}`, filepath.Join(sdk, "src/index.ts")),
		"use.ts", `import { workflows } from "@trestle/sdk";
			const how = { kind: "card" } as const;
			const { paid } = await workflows.call("refund", { order: 1, how, note: null, tree: { kids: [{}] } }, { idempotencyKey: "k" });
			paid.toFixed();
			// @ts-expect-error The output has no such field.
			(await workflows.call("refund", { order: 1, how })).other;
			// @ts-expect-error A bank needs an IBAN.
			await workflows.call("refund", { order: 1, how: { kind: "bank" } });
			// @ts-expect-error It needs an input.
			await workflows.call("refund");
			// @ts-expect-error The order is a number.
			await workflows.run("refund", { order: "1", how });
			// @ts-expect-error The order is missing.
			await workflows.schedule("refund", { how }, { rate: "1 hour" });
			(await workflows.call("Refund"))[0].toUpperCase();
			await workflows.call("2-odd", { from: "a", unlisted: "b", more: "c" });
			await workflows.run("untyped");

			// What was written before there were types.
			declare const slug: string;
			(await workflows.call<{ n: number }>("refund", {})).n.toFixed();
			(await workflows.call<string>("unknown")).toUpperCase();
			const inferred: number = await workflows.call("unknown", 1);
			const stillInferred: number = await workflows.call("untyped", 1);
			await Promise.all([workflows.call(slug, inferred), workflows.run(slug), workflows.run("unknown", stillInferred)]);`)
}

func TestPythonTypesLoadAndResolve(t *testing.T) {
	t.Parallel()
	run(t, []string{"python3", "use.py"}, "workflows.py", typegen.Python(workflows),
		"trestle.py", "Workflow = str", "use.py", `
from typing import get_type_hints, is_typeddict
import workflows as w

hints = {name: get_type_hints(value) for name, value in vars(w).items() if is_typeddict(value)}
assert w.RefundInput.__required_keys__ == {"order", "how"} and w.RefundInput.__optional_keys__ == {"note", "tree"}
assert hints["RefundInput"]["how"] == w.RefundInputHowCard | w.RefundInputHowBank
assert hints["RefundInputATree"] == {"kids": list[w.RefundInputATree]}
assert w.Workflow2OddInput.__required_keys__ == {"from", "unlisted"} and "__x" in hints["Workflow2OddInput"]
assert (w.REFUND, w.REFUND_2, w.WORKFLOW_2_ODD) == ("refund", "Refund", "2-odd")
assert w.__annotations__["REFUND"] == "Workflow[RefundInput, RefundOutput]"
`)
}
