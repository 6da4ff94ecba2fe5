import assert from "node:assert/strict";
import { test } from "node:test";
import { fromJson, toJson } from "../dist/json.js";

const write = (value) => toJson("it", value);

test("plain data is written as JSON.stringify writes it", () => {
  const shared = { a: 1 };
  const values = [
    [undefined, () => 1, Symbol(), NaN, -0, 1e21, "\ud800\n\"", null, Array(2), shared, shared],
    { a: undefined, b: () => 1, "": {}, 'q"': [[]], date: new Date(0), url: new URL("https://example.com"), boxed: [Object(1), Object("s"), Object(false)] },
    { named: { toJSON: (key) => key }, gone: { toJSON: () => undefined }, list: [{ toJSON: (key) => key }] },
    JSON.parse('{"__proto__": 1}'),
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
