package bundle_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/app/bundle"
	"github.com/trestle-run/trestle/internal/workflow/archive"
	"github.com/trestle-run/trestle/internal/workflow/signature"
	"github.com/trestle-run/trestle/sdk"
)

// installed gives a package one of the SDK's own development dependencies.
func installed(t *testing.T, name string) files {
	dir, err := filepath.Abs("../../../sdk/typescript/node_modules/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return files{"node_modules/" + name: "-> " + dir}
}

func signed(t *testing.T, source string, more files) (*bundle.Result, error) {
	all := files{"src/index.ts": source}
	maps.Copy(all, more)
	return bundle.Build(project(t, all), bundle.Options{SDKExports: sdk.Exports()})
}

// stored builds a package, and reads its signature back from the archive.
func stored(t *testing.T, source string, more files) (*bundle.Result, *signature.Signature) {
	t.Helper()
	result, err := signed(t, source, more)
	if err != nil {
		t.Fatal(err)
	}
	contents, err := archive.Inspect(bytes.NewReader(result.Archive))
	if err != nil {
		t.Fatal(err)
	}
	return result, contents.Signature
}

func TestTheDoorAdmitsAllThatZodDoes(t *testing.T) {
	t.Parallel()
	// The door must refuse the same samples as Zod for the first group, and may leave some to Zod for the second.
	exact := []string{
		`z.string()`, `z.int().min(2).max(9)`, `z.string().min(1)`, `z.enum(["a", "A"]).nullable()`, `z.boolean().default(true)`,
		`z.strictObject({ a: z.number().optional() })`, `z.array(z.number()).min(1)`, `z.tuple([z.number(), z.string().optional()])`,
		`z.record(z.string(), z.number())`, `z.record(z.enum(["a", "b"]), z.number())`, `z.string().transform((s) => s.length)`, `tree`,
		`z.discriminatedUnion("k", [z.object({ k: z.literal("x"), a: z.number() }), z.object({ k: z.literal("y") })])`,
	}
	loose := []string{
		`z.coerce.number().min(2)`, `z.coerce.string().optional()`, `z.coerce.boolean()`, `z.coerce.date()`, `z.coerce.bigint()`, `z.stringbool()`,
		`z.number().catch(1)`, `z.number().catch(() => 1).describe("d")`, `z.preprocess(Number, z.number())`, `z.any()`, `z.unknown()`, `z.custom()`,
		`z.string().trim().max(1)`, `z.string().trim().toLowerCase().regex(/^a$/).refine(() => true).optional()`, `z.string().overwrite((s) => s + "xx").min(3)`,
		`z.string().regex(/^a$/i)`, `z.string().regex(/^b$/m)`, `z.string().regex(/^..$/)`, `z.string().regex(/^\p{L}+$/u)`, `z.string().regex(/^\s$/)`,
		`z.string().length(2)`, `z.string().includes("b", { position: 1 })`, `z.string().startsWith("a").endsWith("b")`,
		`z.email()`, `z.url()`, `z.url().max(20)`, `z.ipv6()`, `z.emoji()`, `z.base64()`, `z.iso.datetime({ local: true })`, `z.iso.date()`, `z.iso.duration()`,
		`z.number().multipleOf(0.1)`, `z.literal(["a", undefined])`, `z.templateLiteral([z.string(), "b"])`, `z.json()`,
		`z.record(z.number(), z.any())`, `z.record(z.literal([1]), z.any())`, `z.partialRecord(z.enum(["a", "b"]), z.number())`, `z.looseRecord(z.string().regex(/^A/i), z.number())`,
		`z.strictObject({ a: z.number() }).and(z.strictObject({ b: z.number() }))`, `z.strictObject({ a: z.number() }).and(z.record(z.string().regex(/^b/), z.number()))`,
		`z.xor([z.string().refine((s) => s === "a"), z.string().refine((s) => s !== "a")])`, `z.tuple([z.number(), z.any()])`,
		`z.object({ a: z.coerce.number().meta({ id: "n" }).optional(), b: z.lazy(() => z.number().catch(0)) })`, `z.union([z.number(), z.undefined()])`,
	}
	t.Run("exact", func(t *testing.T) { compareWithZod(t, exact, true) })
	t.Run("loose", func(t *testing.T) { compareWithZod(t, loose, false) })
}

func compareWithZod(t *testing.T, schemas []string, exact bool) {
	samples := []string{
		``, `null`, `true`, `0`, `5`, `5.0`, `0.30000000000000004`, `"5"`, `""`, `"a"`, `"A"`, `" A "`, `"ab"`, `"a\nb"`, `"xyb"`, `"é"`, `"😀"`, `"\u00a0"`, `"yes"`,
		`"a.b@example.com"`, `"   https://example.com   "`, `"::ffff:1.2.3.4"`, `"2024-02-29"`, `"2024-02-29T10:00"`, `"P1W"`, `"YQ=="`,
		`[]`, `[1]`, `[1, "a"]`, `{}`, `{"a": 1}`, `{"a": "1"}`, `{"1": 1}`, `{"a": 1, "b": 2}`, `{"k": "x"}`, `{"k": "y"}`, `{"kids": [{"kids": [1]}]}`, `{"kids": [{"kids": []}]}`,
	}
	fields, inputs := "", []string{}
	for i, schema := range schemas {
		fields += fmt.Sprintf("f%d: z.object({ v: %s }).optional(),\n", i, schema)
		for _, sample := range samples {
			inputs = append(inputs, strings.Replace(fmt.Sprintf(`{"f%d": {"v": %s}}`, i, sample), `"v": }`, "}", 1))
		}
	}
	result, s := stored(t, `import { z } from "zod"; export default () => 1;
		const tree = z.object({ get kids() { return z.array(tree); } });
		export const inputSchema = z.object({`+fields+`});`, installed(t, "zod"))

	node := exec.Command("node", "--input-type=module", "-e", `import { readFileSync } from "node:fs"; import { inputSchema } from "./.bundle.mjs";
		console.log(JSON.stringify(JSON.parse(readFileSync(0)).map((input) => inputSchema.safeParse(input).success)))`)
	node.Dir, node.Stdin = unpack(t, result), strings.NewReader("["+strings.Join(inputs, ",")+"]")
	output, err := node.CombinedOutput()
	var accepted []bool
	if err != nil || json.Unmarshal(output, &accepted) != nil || len(accepted) != len(inputs) {
		t.Fatalf("%v: %s", err, output)
	}
	for i, input := range inputs {
		refusal, n := s.CheckInput("a", input), i/len(samples)
		if accepted[i] && refusal != nil || !accepted[i] && refusal == nil && exact {
			t.Errorf("%s with %s: Zod accepts it: %t; the door says: %v", schemas[n], input, accepted[i], refusal)
		}
	}
}

func TestNoInputIsWhatTheSchemaHasRoomFor(t *testing.T) {
	t.Parallel()
	for schema, want := range map[string]signature.Absent{
		`z.object({ id: z.string().default(() => String(Math.random())) })`: signature.AbsentObject,
		`z.string().default("a")`:      signature.AbsentUndefined,
		`{ type: ["object", "null"] }`: "",
	} {
		_, s := stored(t, `import { z } from "zod"; export default () => 1; export const inputSchema = `+schema, installed(t, "zod"))
		if err := s.CheckInput("a", ""); err != nil || s.Input.Absent != want || bytes.Contains(s.Input.Schema, []byte(`"0.`)) {
			t.Errorf("%s: %v, with %s", schema, err, s.JSON())
		}
	}
}

func TestADefinitionsSchemasAreItsSignature(t *testing.T) {
	t.Parallel()
	const head = `import { z } from "zod"; import { Agent, Chain } from "@trestle/sdk/define"; const a = Agent({ id: "a", outputSchema: z.object({ ok: z.boolean() }) });`
	for _, source := range []string{
		`export const inputSchema = z.object({ n: z.number() }); export default a`,
		`export const inputSchema = { required: ["n"] }; export default Chain({ id: "c", steps: [a], inputSchema, outputSchema: z.object({ ok: z.boolean() }) })`,
	} {
		_, s := stored(t, head+source, installed(t, "zod"))
		if s.CheckInput("a", `{"n": 1}`) != nil || s.CheckInput("a", `{}`) == nil || !bytes.Contains(s.Output.Schema, []byte(`"ok"`)) {
			t.Errorf("%s: %s", source, s.JSON())
		}
	}
}

func TestRefusesASchemaThatWouldNotBeHonoured(t *testing.T) {
	t.Parallel()
	const run = "export default () => 1;"
	for source, want := range map[string]string{
		run + `export const inputSchema = { type: "int" }`:                                                               "the inputSchema cannot be used",
		run + `export const outputSchema = "text"`:                                                                       "rename the export",
		run + `export const inputSchema = {}; throw new Error("no key is set")`:                                          "no key is set",
		`export const inputSchema = {}; throw new Error("it has been run")`:                                              "has no default export",
		`import { Agent } from "@trestle/sdk/define"; export const outputSchema = {}; export default Agent({ id: "a" })`: "not that of its definition",
	} {
		if _, err := signed(t, source, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", source, err, want)
		}
	}
}

func TestDerivesSchemasFromTheTypesOfRun(t *testing.T) {
	t.Parallel()
	more := installed(t, "typescript")
	more["tsconfig.json"] = "\ufeff{ // A comment.\r\n\"compilerOptions\": { \"paths\": { \"@/*\": [\"./src/*\"] }, }, }"
	more["src/types.ts"] = `export interface Tree { at?: Date; kids: Tree[] } export enum Level { Low = "low", High = "high" }`
	result, s := stored(t, `import type { Level, Tree } from "@/types";
		type Grows<T> = { next: Grows<[T]> };
		interface Input {
			/** Who pays. */
			id: string & { brand: true };
			level?: Level | null;
			tree: Tree;
			pair: [bigint, boolean?];
			sets: Partial<Record<"a", ReadonlySet<number>>> & { more: unknown };
			method(): void;
		}
		throw new Error("the entry has been run");
		export default async (input: Input) => ({ sum: 1n, seen: new Map<string, Date>(), grows: input as unknown as Grows<1> });`, more)
	const input = `{"type":"object","properties":{"id":{"type":"string","description":"Who pays."},` +
		`"level":{"anyOf":[{"type":"string","enum":["low","high"]},{"type":"null"}]},"tree":{"$ref":"#/$defs/Tree"},` +
		`"pair":{"type":"array","prefixItems":[{"type":["string","integer"],"pattern":"^-?[0-9]+$","x-js-type":"bigint"},` +
		`{"anyOf":[{"type":"boolean"},{"type":"null"}]}],"items":false,"minItems":1},` +
		`"sets":{"type":"object","properties":{"a":{"type":"array","items":{"type":"number"},"x-js-type":"Set"},"more":{}},"required":["more"]}},` +
		`"required":["id","tree","pair","sets"],"$defs":{"Tree":{"type":"object","properties":` +
		`{"at":{"type":"string","format":"date-time","x-js-type":"Date"},"kids":{"type":"array","items":{"$ref":"#/$defs/Tree"}}},"required":["kids"]}}}`
	if s == nil || s.Input == nil || s.Output == nil {
		t.Fatalf("got %s, with the warnings %q", s.JSON(), result.Warnings)
	}
	if string(s.Input.Schema) != input || s.CheckInput("a", `"anything"`) != nil {
		t.Errorf("got  %s\nwant %s", s.Input.Schema, input)
	}
	const output = `{"type":"object","properties":{"sum":{"type":"string","pattern":"^-?[0-9]+$"},` +
		`"seen":{"type":"object","additionalProperties":{"type":"string","format":"date-time"}},"grows":`
	if !s.Output.Derived || !strings.HasPrefix(string(s.Output.Schema), output) {
		t.Errorf("got %.400s", s.Output.Schema)
	}
}

func TestBuildsWithoutACompilerThatCanDerive(t *testing.T) {
	t.Parallel()
	for version, want := range map[string]string{"7.0.2": "install typescript 5 or 6", "6.0.0": "the package's TypeScript failed"} {
		result, s := stored(t, `export default (input: { at: Date }) => input`, files{
			"package.json": `{"devDependencies": {"typescript": "*"}}`, "node_modules/typescript/package.json": fmt.Sprintf(`{"version": %q}`, version),
		})
		if s != nil || len(result.Warnings) != 1 || !strings.Contains(result.Warnings[0], want) {
			t.Errorf("%s: got %s, with the warnings %q", version, s.JSON(), result.Warnings)
		}
	}
}
