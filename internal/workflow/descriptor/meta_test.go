package descriptor_test

import (
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

const (
	literal = `{ slug: "tide-log", triggers: [{ kind: "manual" }] }`
	decoy   = `export const meta = { slug: "decoy" }`
)

// metaCases pairs source with the descriptor that it must equal.
var metaCases = [][2]string{
	{"export const meta = " + literal, with("")},
	{"export const meta = " + full, ""},
	{"#!/usr/bin/env node\nexport const meta: Meta<{ a: 1 }, B<C>>= " + literal + ";", with("")},
	{"export const meta = (" + literal + " as const) satisfies import('x').Meta[\"a\"] | B\nrun()", with("")},
	{"// " + decoy + "\n/*\n" + decoy + "\n*/ const a = '" + decoy + "', b = `${`\n" + decoy + "`}\n" + decoy + "`;\nexport const meta = " + literal, with("")},
	{"const a = /[`'/]" + decoy + "/, b = 4 / 2; export const meta = " + literal + ", c = 1 / 2", with("")},
	{"export const metadata = 1; namespace N { " + decoy + " }\n@tag class A { #b = 1 }\nexport const meta = " + literal, with("")},
	{"function A() { return <p>don't {a}</p> }\nexport const meta = " + literal, with("")},
	{"export const meta = { slug: `tide-log`, 'triggers': [{ kind: 'manual' as const },], description: `a\n\\`\\u{1F30A}\\uD83C\\uDF0A\\x41\\\nb\\t\\\\n` }",
		with(`"description":"a\n` + "`" + `🌊🌊Ab\t\\n"`)},
	{`export const meta = { slug: "tide-log", triggers: [{ kind: "manual" }], budget: { max_usd: .5, max_tokens: 1_000, max_compute_seconds: 0x10 },
		concurrency: { mode: "serial", key: "${input.a}" } }`,
		with(`"budget":{"max_usd":0.5,"max_tokens":1000,"max_compute_seconds":16},"concurrency":{"mode":"serial","key":"${input.a}"}`)},
}

func TestMeta(t *testing.T) {
	for _, c := range metaCases {
		if c[1] == "" {
			c[1] = full
		}
		for name, source := range savedForms(c[0]) {
			got, found, err := descriptor.ParseMeta("index.ts", []byte(source))
			if !found || !reflect.DeepEqual(got, parse(t, c[1])) {
				t.Errorf("%s: %s\ngot %+v, %v, %v", name, c[0], got, found, err)
				break
			}
		}
	}
}

func TestNoMeta(t *testing.T) {
	for _, source := range []string{"", "// " + decoy, "const meta = " + literal, "`\n" + decoy + "`", "/* " + decoy} {
		if _, found, err := descriptor.ParseMeta("index.ts", []byte(source)); found || err != nil {
			t.Errorf("%s: found = %v, %v", source, found, err)
		}
	}
}

func TestMetaTakesOnlyLiterals(t *testing.T) {
	const source = "import x from 'x';\n\nexport const meta = {\n" +
		"  slug: name(1, 2),\n" +
		"  ...rest,\n" +
		"  title: `a ${b}`,\n" +
		"  description: 'a' + 'b',\n" +
		"  [key]: 1,\n" +
		"  env,\n" +
		"  files: [...more],\n" +
		"  recordng: true,\n" +
		"};"
	_, found, err := descriptor.ParseMeta("index.ts", []byte(source))
	if !found || err == nil {
		t.Fatalf("found = %v, error = %v", found, err)
	}
	got := strings.NewReplacer("meta is read without being run, so it may hold only literals, ", "", "; write the value out", "").Replace(err.Error())
	const want = `index.ts:4:9: slug: not a variable or call (name)
index.ts:5:3: not a spread
index.ts:6:10: title: not a template with ${...}
index.ts:7:20: description: not an expression
index.ts:8:3: not a computed key
index.ts:9:3: not a variable or method (env)
index.ts:10:11: files[0]: not a spread
index.ts:11:3: recordng: unknown field; did you mean "recording"?`
	if got != want {
		t.Errorf("got\n%s", got)
	}
	for value, want := range map[string]string{
		"define(" + literal + ")":  "variable or call (define)",
		literal + "\n  .other":     "an expression",
		literal + " as A ?? b":     "an expression",
		"{ slug: 'a' title: 'b' }": "expected a comma",
		"{ slug: 'a'":              `expected "}"`,
		strings.Repeat("[", 1000):  "nested more than 64",
		"{ slug: 'a', triggers: [{ kind: 'manual' }], concurrency: { mode: 'serial_by_key', key: 'k' } }": `is now written "serial"`,
		"{ slug: 'a', triggers: [{ kind: 'manual' }], budget: { max_duration_seconds: 5 } }":              `now called "max_compute_seconds"`,
	} {
		if _, _, err := descriptor.ParseMeta("index.ts", []byte("export const meta = "+value)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: got %v, want %q", value, err, want)
		}
	}
}

func TestCanonicalTextIsAlsoMeta(t *testing.T) {
	base := parse(t, full)
	rapid.Check(t, func(t *rapid.T) {
		d := *base
		d.Description = strings.ReplaceAll(rapid.StringN(0, 200, -1).Draw(t, "description"), "\x00", "")
		d.Budget.MaxUSD = rapid.Float64Range(1e-9, 1e25).Draw(t, "usd")
		got, _, err := descriptor.ParseMeta("index.ts", append([]byte("export const meta = "), d.JSON()...))
		if !reflect.DeepEqual(got, &d) {
			t.Fatalf("got %+v, %v", got, err)
		}
	})
}
