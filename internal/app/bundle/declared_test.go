package bundle_test

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/app/bundle"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/archive"
	"github.com/trestle-run/trestle/sdk"
)

// declare builds a package that has no descriptor, with the real SDK.
func declare(t *testing.T, source string, more files) (*bundle.Result, error) {
	t.Helper()
	all := files{"workflow.jsonc": absent, "src/index.ts": `import { Agent, Chain, plugin, sandbox, skills } from "@trestle/sdk/define";` + "\n" + source}
	maps.Copy(all, more)
	return bundle.Build(project(t, all), bundle.Options{SDKExports: sdk.Exports()})
}

func TestFindsTheDefinition(t *testing.T) {
	importing := func(name string) files {
		return files{"src/index.ts": `import { Agent } from "` + name + `"; export default Agent({ id: "b" })`}
	}
	described := files{"workflow.jsonc": descriptorWith("")}
	for _, c := range []struct {
		source   string
		files    files
		id, slug string
	}{
		{`export const other = Agent({ id: "x" }); export default Agent({ id: "My agent_2!", description: "Two\nlines." })`, nil, "My agent_2!", "My-agent-2"},
		{`export const sub = Agent({ id: "sub", description: "d" }), top = Agent({ id: "top", tools: [sub] }), built = top.build(), n = 1`, nil, "top", "top"},
		{`export const x = Agent({ id: "x" }), inner = Chain({ id: "in", steps: [x] }), outer = Chain({ id: "out", steps: [inner] })`, nil, "out", "out"},
		{`export const x = Agent({ id: "x" }); console.log("noise"); setInterval(() => {}, 1000)`, described, "x", "a"},
		{`export const x = Agent({ id: "x" }); export default () => 1`, described, "", "a"},
		{"", importing("@nylorun/agents"), "b", "b"},
		{"", importing("@nylorun/agents/define"), "b", "b"},
	} {
		result, err := declare(t, c.source, c.files)
		if err != nil {
			t.Errorf("%s%s: %v", c.source, c.files, err)
			continue
		}
		id := ""
		if result.Definition != nil {
			id = result.Definition.ID()
		}
		stored, err := archive.Inspect(bytes.NewReader(result.Archive))
		if err != nil || id != c.id || (stored.Definition != nil) != (id != "") || stored.Descriptor.Slug != c.slug || stored.Descriptor.Triggers[0].Kind != "manual" {
			t.Errorf("%s%s: found %q, and stored %+v (%v)", c.source, c.files, id, stored, err)
		}
	}
}

func TestCapabilitiesShipTheirFilesReproducibly(t *testing.T) {
	const schemas = `{"$schema":"https://agent-plugins.org/schemas/1.0.0/`
	skill := func(name string) string { return "\uFEFF---\r\nname: " + name + "\r\ndescription: Knows.\r\n---\r\n" }
	const source = `import { readFileSync } from "node:fs";
		const instructions = readFileSync(new URL("prompt.md", import.meta.url), "utf8") + (process.env.AUTHORS_KEY ?? "");
		export default Agent({ id: "a", instructions }).use(skills("skills")).use(skills("lore")).use(plugin("kit")).use(sandbox({ image: "node:22" }))`
	all := files{
		"workflow.jsonc": descriptorWith(`"files":["prompt.md"]`), "prompt.md": "Be brief.", "unused.md": "", "../outside.md": "",
		"skills/tide/SKILL.md": skill("tide"), "skills/tide/out.md": "-> ../../../outside.md", "skills/bad/SKILL.md": "",
		"lore/ebb/SKILL.md": skill("ebb"), "lore/ebb/ref/a.md": "", "lore/ebb/.env": "",
		"kit/plugin.json": schemas + `plugin.schema.json","name":"kit"}`, "kit/skills/flow/SKILL.md": skill("flow"), "kit/db": "",
		"kit/mcp.json": schemas + `mcp.schema.json","mcpServers":{"db":{"type":"stdio","command":"./db","args":["${PLUGIN_ROOT}"]}}}`,
	}
	t.Setenv("AUTHORS_KEY", "not-a-real-key")
	result, err := declare(t, source, all)
	if err != nil {
		t.Fatal(err)
	}
	want := []string{"kit/db", "kit/mcp.json", "kit/plugin.json", "kit/skills/flow/SKILL.md", "lore/ebb/SKILL.md", "lore/ebb/ref/a.md",
		"prompt.md", "skills/tide/SKILL.md", "src/index.ts", "workflow.jsonc"}
	if !slices.Equal(result.Files, want) {
		t.Errorf("shipped %q", result.Files)
	}
	if len(result.Skills) != 3 {
		t.Errorf("skills %+v, want those of both directories and of the plugin", result.Skills)
	}
	if w := result.Warnings; len(w) != 2 || !strings.Contains(w[0], "skills/bad has") || !strings.Contains(w[1], "skills/tide/out.md is a link") {
		t.Errorf("warnings: %q", w)
	}
	if got := result.Definition.Agent.Capabilities[0].Instructions; !slices.Equal(got, []string{"Be brief."}) || result.Descriptor.Container.Image != "node:22" {
		t.Errorf("instructions %q, image %q", got, result.Descriptor.Container.Image)
	}
	if again, err := declare(t, source, all); err != nil || again.Digest != result.Digest {
		t.Errorf("a build in another directory differs (%v)", err)
	}
}

func TestRefusedDefinitions(t *testing.T) {
	const plain = `export default Agent({ id: "a" })`
	for _, c := range []struct {
		source string
		files  files
		want   []string
	}{
		{`export const one = Agent({ id: "1" }), two = Agent({ id: "2" })`, nil, []string{"none contains the others: one, two", "make one the default export"}},
		{`export const n = Agent.length`, nil, []string{"no entry with `export const meta` or a definition"}},
		{`export default Agent({ id: "", name: "" })`, nil, []string{"VALIDATION the agent", "\n- agent.invalid-id: ", "\n- agent.invalid-name: "}},
		{`export default Chain({ id: "a/b", steps: [] })`, nil, []string{"- workflow.invalid-path-part: ", "- chain.empty-steps: ", "src/index.ts:2:16"}},
		{`export default Agent({ id: "a", outputSchema: { type: "thing" } })`, nil, []string{"not a usable JSON Schema"}},
		{`export default Agent({ id: "潮" })`, nil, []string{`the definition "潮"`, "add a workflow.jsonc with a slug"}},
		{plain + `.use(skills("nope"))`, nil, []string{"no directory nope"}},
		{plain + `.use(sandbox({ resources: { cpus: 2 } }))`, nil, []string{"UNSUPPORTED the sandbox's resources.cpus"}},
		{plain, files{"workflow.jsonc": descriptorWith(`"resume":false`)}, []string{`UNSUPPORTED a declarative workflow cannot have "resume"`}},
		{plain, files{"workflow.jsonc": descriptorWith(`"repeatable":true`)}, []string{`UNSUPPORTED a declarative workflow cannot have "repeatable"`}},
		{plain + `; require("fs").readFileSync(__dirname + "/prompt.md")`, files{"prompt.md": ""}, []string{"prompt.md'", `list it under "files"`}},
		{plain + `; console.error("bye"); process.exit(3)`, nil, []string{"(exit status 3): bye"}},
	} {
		_, err := declare(t, c.source, c.files)
		f, _ := errors.AsType[*fault.Error](err)
		if f == nil || slices.ContainsFunc(c.want, func(want string) bool { return !strings.Contains(f.Code+" "+f.Error(), want) }) {
			t.Errorf("%s\n got: %v\nwant: %q", c.source, err, c.want)
		}
	}
}
