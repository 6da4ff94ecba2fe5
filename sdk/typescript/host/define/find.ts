// Finds the definition among an entry's exports.

import { isWorkflow } from "../../src/define/assembly.js";
import { familyOf, isAgent } from "../../src/define/build.js";
import type { BuiltWorkflow } from "../../src/define/flow-types.js";
import type { AgentTool } from "../../src/define/types.js";

export type Definition = AgentTool | BuiltWorkflow;

const isDefinition = (value: unknown): value is Definition => isAgent(value) || isWorkflow(value);

function contains(outer: Definition, inner: Definition): boolean {
  if (isWorkflow(inner)) return isWorkflow(outer) && outer !== inner && outer.getBinding().nodes.has(inner.manifest.root);
  const members = isWorkflow(outer) ? [...outer.getBinding().agents.values()].flatMap((a) => familyOf(a.manifest)) : familyOf(outer.manifest).slice(1);
  return members.some((member) => member.id === inner.id);
}

/** The default export, or else the one that no other contains. It is undefined for a program. */
export function findDefinition(entry: Record<string, unknown>): Definition | undefined {
  if ("default" in entry) return isDefinition(entry["default"]) ? entry["default"] : undefined;
  const all = Object.entries(entry).flatMap(([name, value]) => (isDefinition(value) ? [{ name, value }] : []));
  // A builder and what it built are one.
  const tops = all.filter(({ value }, i) => !all.some((other, j) => contains(other.value, value) || (j < i && other.value.manifest === value.manifest)));
  if (tops.length <= 1) return tops[0]?.value;
  const message = `the entry exports several definitions, and none contains the others: ${tops.map((top) => top.name).join(", ")}`;
  throw Object.assign(new Error(message), { hint: "make one the default export" });
}

/** What the worker interprets. */
export function manifestsOf(definition: Definition): object {
  if (!isWorkflow(definition)) return { agent: definition.manifest };
  const agents = [...definition.getBinding().agents].map(([id, agent]) => [id, agent.manifest] as const);
  return { workflow: definition.manifest, agents: Object.fromEntries(agents) };
}
