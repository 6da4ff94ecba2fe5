import assert from "node:assert/strict";
import { test } from "node:test";
import { z } from "zod";
import { validate } from "../dist/define/schema.js";
import { installTestHost, step } from "../dist/index.js";
import { fromJson, toJson } from "../dist/json.js";
import { describeThrown } from "../dist/thrown.js";

const write = (value) => toJson("it", value);

test("plain data is written as JSON.stringify writes it", () => {
  const shared = { a: 1 };
  const values = [
    [undefined, () => 1, Symbol(), NaN, -0, 1e21, "\ud800\n\"", null, Array(2), shared, shared],
    { a: undefined, b: () => 1, "": {}, 'q"': [[]], date: new Date(0), url: new URL("https://example.com"), boxed: [Object(1), Object("s"), Object(false)] },
    { named: { toJSON: (key) => key }, gone: { toJSON: () => undefined }, list: [{ toJSON: (key) => key }] },
    JSON.parse('{"__proto__": 1}'),
    [new (class { method() { return 1; } })(), new (class { a = 1; [Symbol.toStringTag] = "Mine"; })()],
  ];
  for (const value of values) assert.equal(write(value), JSON.stringify(value));
});

test("what JSON.stringify loses or refuses has a form", () => {
  const rows = [
    [new Set([1, new Set(["a"])]), '[1,["a"]]'],
    [new Map([["__proto__", new Map([[1n, 2n]])]]), '{"__proto__":{"1":"2"}}'],
    [-(2n ** 64n), '"-18446744073709551616"'],
    [[Buffer.from("hi"), new TextEncoder().encode("ohi").subarray(1), new Uint8Array([104, 105]).buffer], '["aGk=","aGk=","aGk="]'],
    [new Float32Array([0.5]), "[0.5]"],
    [Object.assign(new TypeError("bad"), { code: 7 }), '{"name":"TypeError","message":"bad","code":7}'],
    [new AggregateError([1], "all", { cause: new DOMException("m", "AbortError") }), '{"name":"AggregateError","message":"all","cause":{"name":"AbortError","message":"m"},"errors":[1]}'],
    [[new Headers([["Set-Cookie", "a"], ["set-cookie", "b"]]), new URLSearchParams("a=1&a=2")], '[{"set-cookie":"a, b"},"a=1&a=2"]'],
  ];
  for (const [value, json] of rows) assert.equal(write(value), json);
});

test("what has no form is refused with its cause", () => {
  const loop = new Set();
  loop.add({ loop });
  const nested = (depth) => JSON.parse("[".repeat(depth) + "]".repeat(depth));
  assert.equal(write(nested(10_000)).length, 20_000);
  for (const [value, message] of [
    [loop, /circular at the key "loop"/],
    [new Map([[{}, 1]]), /key of a Map is an object/],
    [new Map([[1, 1], ["1", 2]]), /both written "1"/],
    [nested(10_001), /over 10,000 deep/],
    [() => 1, /it is a function/],
    [{ rows: [1, { user: Promise.resolve() }] }, /the Promise at rows\[1\].user has no JSON form; await it/],
    [new Map().keys(), /the Map Iterator has no JSON form; spread it/],
    [(function* () {})(), /Generator has no JSON form; spread it/],
    [(async function* () {})(), /collect its items/],
    ...[new Blob(["x"]), new Response("x")].map((body) => [body, /await its text\(\)/]),
    ...[/a/, new WeakMap(), new ReadableStream(), new FormData()].map((opaque) => [[opaque], /at \[0\] has no JSON form/]),
  ]) {
    assert.throws(() => write(value), { code: "VALIDATION", message });
  }
});

test("a number keeps its digits while it stays where it came", () => {
  const json = '{"s":"a\\",[1","ids":[1,{"x\\"":true},7391054826631904257,7391054826631904258],"o":{"pi":3.14159265358979323846,"far":-1e400}}';
  const value = fromJson(json);
  assert.equal(write(value), json);
  assert.equal(write({ moved: value.o }), '{"moved":{"pi":3.14159265358979323846,"far":-1e400}}');
  value.ids[2] = 5;
  assert.equal(write(value.ids), '[1,{"x\\"":true},5,7391054826631904258]');
  assert.equal(write(fromJson('{"a":[[7391054826631904257]],"a":null}')), '{"a":null}');
});

test("every way of writing a long number keeps it", () => {
  for (const text of ["9007199254740993", "-99999999999999.99", "0.10000000000000001", "1.0000000000000001e-7", "1.5e-400", "1e+400", "0.8414709848078965"]) {
    assert.equal(write(fromJson(`[0.1234567890123456,${text}]`)), `[0.1234567890123456,${text}]`);
  }
});

test("a validator's result keeps the digits that it left alone", async () => {
  const schema = z.looseObject({ ids: z.array(z.number()), changed: z.number().transform(() => 1) });
  const { value } = await validate(schema, fromJson('{"ids":[7391054826631904257],"changed":7391054826631904258,"id":7391054826631904259}'));
  assert.equal(write(value), '{"ids":[7391054826631904257],"changed":1,"id":7391054826631904259}');
});

test("a field of a thrown error is not lost for an opaque part", () => {
  const error = Object.assign(new Error(), { data: { status: 503, response: new Response() } });
  assert.deepEqual(describeThrown(error).value, { data: { status: 503, response: {} } });
});

test("plain data is left to JSON.stringify, and a step's result is not searched for long numbers", async (t) => {
  t.after(installTestHost().uninstall);
  const floats = Array.from({ length: 1000 }, (_, i) => Math.sin(i));
  const [stringify, exec] = [t.mock.method(JSON, "stringify"), t.mock.method(RegExp.prototype, "exec")];
  await step("floats", () => floats);
  const calls = stringify.mock.callCount() + exec.mock.callCount();
  t.mock.restoreAll();
  assert.ok(calls < 10, `${calls} calls`);
});
