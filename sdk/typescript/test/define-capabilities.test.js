import assert from "node:assert/strict";
import { test } from "node:test";
import { mcp, McpError, sandbox, SandboxError, skills, SkillsError, ToolError } from "../dist/define/index.js";
import { thrown } from "./define-helpers.js";

const local = { name: "s", type: "stdio", command: "x", args: ["-v"], env: { A: "1" }, cwd: "bin" };
const remote = { name: "s", type: "sse", url: "https://example.com/sse", headers: { a: "b" } };

test("mcp() takes each kind of server", () => {
  for (const s of [local, remote, { ...remote, type: "streamable-http" }]) assert.deepEqual(mcp({ s }, { id: "docs" }), { id: "docs", mcpServers: { s } });
});

test("mcp() refuses the rest", () => {
  const invalid = [
    null,
    ...[{ name: "a b" }, { type: "ws" }, { command: " " }, { cwd: 1 }, { args: "-v" }, { args: [1] }, { env: { A: undefined } }, { url: remote.url }].map((change) => ({ ...local, ...change })),
    ...[{ url: "example.com" }, { url: "ftp://example.com" }, { headers: { a: 1 } }, { command: "x" }].map((change) => ({ ...remote, ...change })),
  ];
  const rows = [["mcp.empty", {}], ["mcp.empty", undefined], ["mcp.name-mismatch", { other: local }], ...invalid.map((s) => ["mcp.invalid-server", { s }])];
  for (const [code, servers] of rows) assert.equal(thrown(() => mcp(servers), McpError).code, code, JSON.stringify(servers));
});

test("sandbox() keeps its options, and its tools run only in the worker", () => {
  const options = { image: "ghcr.io/a/b:1", network: { preset: "none", allow: ["a.b", "*.Example.com"] }, resources: { cpus: 64, memory: "2GiB" }, idle: "500ms" };
  const box = sandbox(options, { id: "box" });
  assert.deepEqual([box.id, box.sandbox, box.tools.map((t) => t.name)], ["box", options, ["bash", "read", "write", "edit", "grep", "glob"]]);
  for (const stub of box.tools) assert.equal(thrown(() => stub.run({}), ToolError).code, "sandbox.runtime-only");
});

test("sandbox() names the option that it refuses", () => {
  const rows = {
    "must be an object": [null, { network: "open" }, { resources: [] }],
    "has no option": [{ gpu: 1 }, { network: { deny: [] } }, { "network.preset": "none" }],
    image: [{ image: "" }, { image: "a b" }],
    "network.preset": [{ network: { preset: "all" } }],
    "network.allow": ["a.b", ["https://a.b"], ["a.b:443"], ["192.0.2.1"], ["*"], ["a.*.b"]].map((allow) => ({ network: { allow } })),
    "resources.cpus": [0, 65, 1.5, "2"].map((cpus) => ({ resources: { cpus } })),
    "resources.memory": ["0B", "1GB", "1.5GiB", 1024].map((memory) => ({ resources: { memory } })),
    idle: ["0s", "15", "1w", 15].map((idle) => ({ idle })),
  };
  for (const [words, all] of Object.entries(rows)) {
    for (const options of all) {
      const { code, message } = thrown(() => sandbox(options), SandboxError);
      assert.ok(code === "sandbox.invalid-options" && message.includes(words), `${JSON.stringify(options)}: ${message}`);
    }
  }
});

test("the argument that names a capability takes only an id", () => {
  for (const [make, kind, code, words] of [
    [() => mcp({ s: local }, { excludeTools: [] }), McpError, "mcp.invalid-options", /no option "excludeTools"/],
    [() => sandbox({}, { idle: "1m" }), SandboxError, "sandbox.invalid-options", /no option "idle"/],
    [() => skills("skills", "mine"), SkillsError, "skills.invalid-options", /must be an object/],
  ]) {
    const error = thrown(make, kind);
    assert.equal(error.code, code);
    assert.match(error.message, words);
  }
});
