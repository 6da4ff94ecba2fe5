import { h, type Child } from "./dom.js";
import type { Span, State } from "./story.js";

interface Node {
  agent?: string;
  tool?: { name: string };
  chain?: { id: string; steps: Node[] };
  switch?: { id: string; cases: Record<string, Node>; default?: Node };
  parallel?: { id: string; branches: Record<string, Node> };
  map?: { id: string; each: Node };
  loop?: { id: string; run: Node; verify: Node };
  slot?: { id?: string; run: Node };
  fn?: boolean;
}

const KINDS = ["agent", "tool", "chain", "switch", "parallel", "map", "loop"] as const;

const inner = (node: Node): Node => (node.slot ? inner(node.slot.run) : node);

function idOf(node: Node): string {
  if (node.slot) return node.slot.id ?? idOf(node.slot.run);
  return node.agent ?? node.tool?.name ?? (node.chain ?? node.switch ?? node.parallel ?? node.map ?? node.loop)?.id ?? "verify";
}

/** A builder's children, each with its part of a path. */
function childrenOf(node: Node): [string, Node][] {
  const named = { ...node.parallel?.branches, ...node.switch?.cases, ...(node.switch?.default && { default: node.switch.default }) };
  const listed = node.chain?.steps ?? (node.map ? [node.map.each] : node.loop ? [node.loop.run, node.loop.verify] : []);
  return [...Object.entries(named).map(([key, child]): [string, Node] => [child.slot?.id ?? key, child]), ...listed.map((child): [string, Node] => [idOf(child), child])];
}

/** A flow as boxes within boxes. A node under a Map sums up all its items. An agent has no graph. */
export function graph(definitionJson: string, nodes: ReadonlyMap<string, Span>): Child {
  const { workflow } = JSON.parse(definitionJson) as { workflow?: { id: string; root: Node } };
  const states = new Map<string, Partial<Record<State, number>>>();
  for (const [path, { state }] of nodes) {
    const general = path.replace(/\[\d+\]/g, "");
    const counts = states.get(general) ?? {};
    states.set(general, Object.assign(counts, { [state]: (counts[state] ?? 0) + 1 }));
  }
  const draw = (name: string, given: Node, path: string): HTMLElement => {
    const [node, counts] = [inner(given), states.get(path) ?? {}];
    const kind = KINDS.find((one) => node[one]) ?? "function";
    const state = (["failed", "running", "stopped", "done"] as const).find((one) => counts[one]) ?? "";
    const summary = Object.entries(counts).map(([one, n], _, all) => (n > 1 || all.length > 1 ? `${n} ${one}` : one));
    const children = childrenOf(node).map(([part, child]) => draw(part, child, `${path}/${part}`));
    const title = h("div", "", h("strong", "", name), " ", h("span", "quiet", [kind, ...summary].join(" · ")));
    return h("div", `box ${state}`, title, children.length > 0 && h("div", `within ${kind}`, children));
  };
  return workflow && draw(workflow.id, workflow.root, workflow.id);
}
