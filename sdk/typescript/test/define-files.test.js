import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { Agent, loadPlugin, plugin, PluginError, sandbox, skills, SkillsError } from "../dist/define/index.js";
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
    ...["A", "a--b", long].map((name) => [`${name}/SKILL.md`, skill(name), /needs a name/]),
    ["a/SKILL.md", skill("a", ""), /needs a description/],
  ]) {
    const { building } = project(t, { "s/tide/SKILL.md": skill("tide"), [`s/${file}`]: text });
    const loaded = skills("s");
    assert.deepEqual([loaded.skills, codes(loaded), building.files], [tide, ["skill.invalid"], ["s/tide/SKILL.md"]]);
    assert.match(building.warnings[0], reason);
  }
});

test("a published skill loads with a title as its name, and with a long description", (t) => {
  const whole = "🌊".repeat(1024);
  project(t, { "s/tide/SKILL.md": skill("Tide Tables", whole), "s/ebb/SKILL.md": skill("ebb", `${whole}x`) });
  assert.deepEqual(skills("s").skills, { ebb: { name: "ebb", description: `${"🌊".repeat(1023)}…` }, tide: { name: "tide", description: whole } });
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
  const agentOptions = { skills: [], mcp: [{ name: "db", transport: "stdio", command: "sh", args: ["-c", 'cd "$0" && exec "$@"', home, server.command, ...server.args], env: server.env }] };
  assert.deepEqual(loadPlugin("p"), { root: home, name: "kit.v1", description: "A kit.", skills: {}, mcpServers: { db: server }, agentOptions, diagnostics: [] });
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

const MANIFEST = "p/.claude-plugin/plugin.json";
const messages = (loaded) => loaded.diagnostics.map((d) => d.message).join("\n");
const harbour = {
  [MANIFEST]: JSON.stringify({ name: "harbour", description: "Ports.", version: "1.0.0", author: { name: "A" }, dependencies: ["other"] }),
  "p/skills/tide-tables/SKILL.md": skill("Tide Tables"),
  "p/commands/log.md": "---\nallowed-tools: Bash(git log:*)\nargument-hint: [ship] [berth]\ndescription: Logs a ship\n---\nLog $ARGUMENTS.",
  "p/commands/berth/free.md": "# Free a berth\n\nDo it.",
  "p/commands/sink.md": "---\ndisable-model-invocation: true\n---\nSink it.",
  "p/commands/README.md": "About.",
  "p/agents/pilot.md": '---\nname: pilot\ndescription: Guides ships. Example:\nContext: a ship comes\nuser: "go"\ntools: Glob, LS, Read, WebFetch, Bash(ls:*)\nmodel: opus\n---\n\nSee ${CLAUDE_PLUGIN_ROOT}/chart.md.',
  "p/agents/crew.md": "---\ndescription: Works.\ndisallowedTools:\n  - Write\n---\nWork.",
  "p/hooks/hooks.json": "{}",
  "p/.mcp.json": JSON.stringify({ "Port Radio": { command: "node", args: ["${CLAUDE_PLUGIN_ROOT}/radio.js"] }, chat: { type: "http", url: "https://example.com", oauth: {} } }),
  "p/.env": "",
};

test("plugin() takes Claude Code's layout, however it is saved, and names what it leaves out", (t) => {
  for (const save of SAVED) {
    const { building } = project(t, Object.fromEntries(Object.entries(harbour).map(([name, text]) => [name, save(text)])));
    const loaded = plugin("p");
    const [capability] = Agent({ id: "a" }).use(loaded).manifest.capabilities;
    assert.deepEqual(Object.values(capability.skills).map((s) => `${s.name} ${s.description}`), ["harbour:tide-tables Tides.", "harbour:berth-free Free a berth", "harbour:log Logs a ship"]);
    assert.deepEqual(capability.tools.map((tool) => tool.name), ["harbour--crew", "harbour--pilot"]);
    assert.deepEqual(capability.mcpServers, { "harbour-port-radio": { name: "harbour-port-radio", type: "stdio", command: "node", args: ["${CLAUDE_PLUGIN_ROOT}/radio.js"] } });
    assert.deepEqual([...new Set(building.files)].sort(), Object.keys(harbour).filter((name) => name !== "p/.env").sort());
    for (const named of [/hooks.json\) do not run/, /"dependencies"/, /"allowed-tools" .* commands\/log.md/, /"model" .* agents\/pilot.md/, /sink.md is skipped/, /OAuth/, /WebFetch, Bash\(ls:\*\)/, /pass \{ sandbox \}/]) {
      assert.match(building.warnings.join("\n"), named);
    }
    assert.equal(building.warnings.length, 8);
  }
});

test("a plugin's agents get the sandbox that they are handed, less the tools that they do not list", async (t) => {
  const { root } = project(t, harbour, {});
  const box = sandbox();
  const { tools } = plugin("p", { sandbox: box });
  const hidden = async (agent) => Object.keys((await agent.getBinding().capabilities.agent.before.turn()).tools);
  assert.deepEqual(await Promise.all(tools.map(hidden)), [["write"], ["bash", "write", "edit", "grep"]]);
  assert.deepEqual(tools.map((agent) => agent.manifest.capabilities.map((c) => c.id)), [["agent", "harbour", "sandbox"], ["agent", "sandbox"]]);
  assert.deepEqual(tools[1].manifest.capabilities[0].instructions, [`See ${root}/p/chart.md.`]);
  assert.deepEqual(plugin("p", { agents: false }).tools, []);
  for (const options of [null, { hooks: true }, { sandbox: {} }, { agents: "no" }]) assert.equal(thrown(() => plugin("p", options), PluginError).code, "plugin.invalid-options");
});

test("two plugins may use the same names, and need no manifest", (t) => {
  const parts = { "commands/help.md": "Help.", "agents/reviewer.md": "Review.", ".mcp.json": '{"mcpServers":{"chat":{"url":"https://example.com"}}}' };
  project(t, Object.fromEntries(["one", "two"].flatMap((dir) => Object.entries(parts).map(([name, text]) => [`${dir}/${name}`, text]))));
  const { capabilities } = Agent({ id: "a" }).use(plugin("one")).use(plugin("two")).manifest;
  assert.deepEqual(capabilities.map((c) => [...Object.keys(c.skills), c.tools[0].name, ...Object.keys(c.mcpServers)].join(" ")), ["one:help one--reviewer one-chat", "two:help two--reviewer two-chat"]);
});

test("a manifest's paths add to skills/, replace commands/, and stay in the plugin", (t) => {
  const manifest = { name: "kit", skills: ["./more", "./", "../out", "./.hidden"], commands: { go: { source: "./x/run.md" }, hi: { content: "Hi." } }, mcpServers: ["./s.json", { b: { command: "b" } }] };
  const files = { "p/skills/a/SKILL.md": skill("a"), "p/more/b/SKILL.md": skill("b"), "p/SKILL.md": skill("top"), "p/.hidden/c/SKILL.md": skill("c"), "out/d/SKILL.md": skill("d") };
  project(t, { ...files, [MANIFEST]: JSON.stringify(manifest), "p/commands/no.md": "No.", "p/x/run.md": "Run.", "p/s.json": '{"a":{"command":"a"}}' });
  const loaded = loadPlugin("p");
  assert.deepEqual(loaded.agentOptions.skills, ["kit:a=p//skills/a/", "kit:b=p//more/b/", "kit:top=p//./", "kit:go=p//x/run.md"]);
  assert.deepEqual(Object.keys(loaded.mcpServers), ["kit-a", "kit-b"]);
  assert.match(messages(loaded), /"..\/out" in its "skills"[^]*".\/.hidden"[^]*command hi is skipped/);
});

test("a server's variables come from the run, and never from the build", (t) => {
  const headers = { A: "Bearer ${TEST_TOKEN}", B: "${TEST_UNSET:-none}", C: "${user_config.region}", D: "${user_config.tone}" };
  const files = { [MANIFEST]: '{"name":"api","userConfig":{"region":{"required":true},"tone":{"default":"dry"}}}', "p/.mcp.json": JSON.stringify({ api: { type: "http", url: "https://example.com", headers } }) };
  const variables = { TEST_TOKEN: "t0ken", CLAUDE_PLUGIN_OPTION_REGION: "eu" };
  Object.assign(process.env, variables);
  t.after(() => Object.keys(variables).forEach((name) => Reflect.deleteProperty(process.env, name)));
  project(t, files);
  assert.deepEqual(loadPlugin("p").mcpServers, {});
  assert.match(messages(loadPlugin("p")), /env sets TEST_TOKEN and CLAUDE_PLUGIN_OPTION_REGION/);
  project(t, files, {});
  assert.deepEqual(loadPlugin("p").agentOptions.mcp, [{ name: "api", transport: "http", url: "https://example.com", headers: { A: "Bearer t0ken", B: "none", C: "eu", D: "dry" } }]);
  delete process.env.TEST_TOKEN;
  const warned = t.mock.method(console, "warn", () => {});
  assert.deepEqual(loadPlugin("p").mcpServers, {});
  assert.match(warned.mock.calls[0].arguments[0], /TEST_TOKEN/);
});
