import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { Agent, loadPlugin, plugin, PluginError, skills, SkillsError } from "../dist/define/index.js";
import { thrown } from "./define-helpers.js";

/** Writes a package, and says that it is being built, unless `mode` says otherwise. "-> target" makes a link. */
function project(t, files, mode = { building: { files: [], skillDirs: [], warnings: [] } }) {
  const parent = mkdtempSync(join(tmpdir(), "define-"));
  t.after(() => rmSync(parent, { recursive: true }));
  const root = join(parent, "my package");
  for (const [name, data] of Object.entries(files)) {
    mkdirSync(dirname(join(root, name)), { recursive: true });
    if (String(data).startsWith("-> ")) symlinkSync(data.slice(3), join(root, name));
    else writeFileSync(join(root, name), data);
  }
  return (globalThis[Symbol.for("trestle.package.v1")] = { root, ...mode });
}

const skill = (name, description = "Tides.") => `---\nname: ${name}\ndescription: ${description}\n---\nBody.\n`;
const tide = { tide: { name: "tide", description: "Tides." } };
const codes = (loaded) => loaded.diagnostics.map((d) => d.code);
const SAVED = [
  (text) => text,
  (text) => `\uFEFF${text.replaceAll("\n", "\r\n")}`,
  (text) => `\n${text.replaceAll("\n", " \n")}`,
  (text) => Buffer.from(`\uFEFF${text}`, "utf16le"),
  (text) => Buffer.from(`\uFEFF${text}`, "utf16le").swap16(),
];

test("skills() lists a directory's skills, and has their files ship", (t) => {
  const { building } = project(t, { "a/lore/tide/SKILL.md": skill("tide"), "a/lore/tide/ref/x.md": "", "a/lore/tide/.DS_Store": "", "a/lore/README.md": "" });
  assert.deepEqual(skills("./a/lore/"), { id: "lore", skills: tide, directory: "a/lore", diagnostics: [] });
  assert.deepEqual(building, { files: ["a/lore/tide/SKILL.md", "a/lore/tide/ref/x.md"], skillDirs: ["a/lore"], warnings: [] });
  assert.deepEqual(Agent({ id: "a" }).use(skills("a/lore", { id: "s" })).manifest.capabilities, [{ id: "s", type: "agent", skills: tide }]);
});

test("front matter is read however it is written and saved", (t) => {
  for (const [written, meant] of [
    ["Marée: use for C# # a note", "Marée: use for C#"],
    ["Post in #help, as for #12", "Post in #help, as for #12"],
    ["'It''s #1'", "It's #1"],
    [String.raw`"Say \"h\u00e9\"\nin C:\\Temp"`, String.raw`Say "hé" in C:\Temp`],
    [String.raw`"A stray \T"`, "A stray T"],
    [">-\n  One\n\n  two\nlicense: MIT", "One two"],
    ["Wrapped by\nan editor: twice\nover\nlicense: MIT", "Wrapped by an editor: twice over"],
    ["One\n  two\nmetadata:\n  name: other", "One two"],
  ]) {
    for (const save of SAVED) {
      project(t, { "s/tide/SKILL.md": save(skill("tide", written)) });
      assert.deepEqual(skills("s").skills, { tide: { name: "tide", description: meant } }, `${written} ${save}`);
    }
  }
});

test("no front matter makes skills() throw, or changes with how it is saved", (t) => {
  const pieces = ["description:", "name: tide", "x", "é", " ", "\t", "\n", "\n  ", ":", "#", "'", '"', "\\", "\\u", "00e9", "|", ">-", "---", "..."];
  let seed = 1;
  const pick = (n) => (seed = (seed * 48271) % 2147483647) % n;
  const { root } = project(t, { "s/tide/SKILL.md": "" });
  let read = 0;
  for (let i = 0; i < 300; i++) {
    const text = skill("tide", Array.from({ length: pick(12) }, () => pieces[pick(pieces.length)]).join(""));
    const [clean, ...others] = [(same) => same, ...SAVED].map((save) => {
      writeFileSync(join(root, "s/tide/SKILL.md"), save(text));
      return skills("s").skills;
    });
    for (const other of others) assert.deepEqual(other, clean, JSON.stringify(text));
    if (clean.tide) assert.match(clean.tide.description, /^\S(.*\S)?$/, `${++read} ${JSON.stringify(text)}`);
  }
  assert.ok(read > 100, `only ${read} were read`);
});

test("a bad skill is skipped, with the reason", (t) => {
  const long = "x".repeat(65);
  for (const [file, text, reason] of [
    ["a/notes.md", "", /s\/a has no SKILL.md/],
    ["a/SKILL.md", "-> ../tide/SKILL.md", /no SKILL.md of its own/],
    ["a/SKILL.md", `Title\n${skill("a")}`, /no front matter/],
    ["a/SKILL.md", "---\nname: a\n", /no front matter/],
    ["a/SKILL.md", skill("a", "One.\ndescription: Two."), /twice/],
    ["a/SKILL.md", Buffer.from(skill("a", "Marée"), "latin1"), /UTF-8/],
    ["a/SKILL.md", skill("b"), /not its folder's name/],
    ...["A", "a--b", long].map((name) => [`${name}/SKILL.md`, skill(name), /needs a name/]),
    ...["", "x".repeat(1025)].map((description) => ["a/SKILL.md", skill("a", description), /needs a description/]),
  ]) {
    const { building } = project(t, { "s/tide/SKILL.md": skill("tide"), [`s/${file}`]: text });
    const loaded = skills("s");
    assert.deepEqual([loaded.skills, codes(loaded), building.files], [tide, ["skill.invalid"], ["s/tide/SKILL.md"]]);
    assert.match(building.warnings[0], reason);
  }
});

test("links that escape, dangle or circle are skipped", (t) => {
  const { building } = project(t, {
    ...{ "s/tide/SKILL.md": skill("tide"), "s/tide/copy.md": "-> SKILL.md", "out/SKILL.md": skill("out"), "s/out": "-> ../out" },
    ...{ "s/tide/key": "-> ../../out/SKILL.md", "s/tide/gone": "-> nothing", "s/tide/a/b": "-> ../b", "s/tide/b/a": "-> ../a" },
  });
  const skipped = skills("s").diagnostics.map((d) => `${d.code} ${d.message.split(" ")[0]}`);
  assert.deepEqual(skipped, ["out", "tide/a/b/a", "tide/b/a/b", "tide/gone", "tide/key"].map((path) => `skill.escaping-link s/${path}`));
  assert.deepEqual(building.files, ["s/tide/SKILL.md", "s/tide/copy.md"]);
});

test("a directory that cannot ship is missing, but a run does without one that had no skill", (t) => {
  project(t, { file: "", ".hidden/a": "", "../outside/a": "" });
  for (const dir of ["nope", "file", "file/below", ".hidden", "../outside"]) {
    assert.equal(thrown(() => skills(dir), SkillsError).code, "skills.missing");
    assert.equal(thrown(() => plugin(dir), PluginError).code, "plugin.missing");
  }
  project(t, { file: "" }, { workspace: "work" });
  assert.deepEqual(skills("empty"), { id: "empty", skills: {}, directory: "empty", diagnostics: [] });
});

const json = (kind, fields) => JSON.stringify({ $schema: `https://agent-plugins.org/schemas/1.0.0/${kind}.schema.json`, ...fields }, null, 2);
const kit = json("plugin", { name: "kit.v1", description: "A kit.", version: "1.0.0" });
const db = { type: "stdio", command: "./bin/db", args: ["${PLUGIN_ROOT}/x"], env: { HOME: "${PLUGIN_DATA}" } };

test("plugin() gives skills and servers, however their files are saved", (t) => {
  for (const save of SAVED) {
    const { building } = project(t, { "p/plugin.json": save(kit), "p/mcp.json": save(json("mcp", { mcpServers: { db } })), "p/bin/db": "", "p/skills/tide/SKILL.md": skill("tide") });
    assert.deepEqual(Agent({ id: "a" }).use(plugin("p")).manifest.capabilities, [
      { id: "kit.v1", type: "agent-plugin", name: "kit.v1", description: "A kit.", skills: tide, mcpServers: { db: { ...db, name: "db" } } },
    ]);
    assert.deepEqual([...new Set(building.files)].sort(), ["p/bin/db", "p/mcp.json", "p/plugin.json", "p/skills/tide/SKILL.md"]);
  }
});

test("outside a build, a plugin's paths are filled in", (t) => {
  const { root } = project(t, { "p/plugin.json": kit, "p/mcp.json": json("mcp", { mcpServers: { db } }) }, {});
  const [home, data] = [join(root, "p"), join(root, "p/.plugin-data/kit.v1")];
  const server = { name: "db", type: "stdio", command: `${home}/bin/db`, args: [`${home}/x`], env: { HOME: data, PLUGIN_ROOT: home, PLUGIN_DATA: data }, cwd: home };
  assert.deepEqual(loadPlugin("p"), { root: home, name: "kit.v1", description: "A kit.", skills: {}, mcpServers: { db: server }, diagnostics: [] });
});

test("a bad plugin.json throws", (t) => {
  for (const [code, text] of [
    ["plugin.missing-manifest", "-> nothing"],
    ["plugin.missing-manifest", "[]"],
    ["plugin.invalid-json", "{,}"],
    ["plugin.invalid-schema", json("mcp", { name: "a" })],
    ...[undefined, "Kit", "..", "x".repeat(65)].map((name) => ["plugin.invalid-name", json("plugin", { name })]),
  ]) {
    project(t, { "p/plugin.json": text });
    assert.equal(thrown(() => loadPlugin("p"), PluginError).code, code, text);
  }
});

test("the other bad parts of a plugin are skipped", (t) => {
  const good = { bare: { type: "stdio", command: "node" }, tls: { type: "sse", url: "https://example.com" }, near: { type: "sse", url: "http://localhost:1" } };
  const bad = [null, { type: "sse", url: "http://example.com" }, ...["/bin/x", "bin/x", "./../x"].map((command) => ({ type: "stdio", command }))];
  for (const [want, servers, files] of [
    ...bad.map((entry) => ["plugin.invalid-server", Object.keys(good), { "p/mcp.json": json("mcp", { mcpServers: { entry, ...good } }) }]),
    ...["{", json("plugin", { mcpServers: good }), json("mcp", {})].map((text) => ["plugin.invalid-mcp", [], { "p/mcp.json": text }]),
    ["plugin.unknown-field", [], { "p/plugin.json": json("plugin", { name: "a", hooks: {} }) }],
    ["skill.escaping-link", [], { "p/skills/out": "-> ../.." }],
  ]) {
    project(t, { "p/plugin.json": kit, ...files });
    const loaded = loadPlugin("p");
    assert.deepEqual([codes(loaded), Object.keys(loaded.mcpServers)], [[want], servers], JSON.stringify(files));
  }
});
