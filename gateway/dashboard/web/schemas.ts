// What the dashboard makes of a version's schemas.

import type { Child } from "./dom.js";
import { pretty } from "./format.js";
import type { Answer } from "./types.js";
import { block, folded } from "./widgets.js";

export type Signature = Answer<"runner.Workflow/GetWorkflow">["signature"];

interface Schema {
  $ref?: string;
  type?: string | string[];
  const?: unknown;
  default?: unknown;
  enum?: unknown[];
  anyOf?: Schema[];
  oneOf?: Schema[];
  properties?: Record<string, Schema>;
  required?: string[];
}

const MOST_PARTS = 200;
const BLANKS: Record<string, unknown> = { string: "", number: 0, integer: 0, boolean: false, array: [] };

/** An input to fill in, with the fields that are required or have a default. It is empty if there is no schema. */
export function blankInput(signature: Signature): string {
  const root = JSON.parse(signature?.input?.json ?? "{}") as Schema;
  let parts = 0;
  function blank(schema: Schema | undefined): unknown {
    if (typeof schema !== "object" || ++parts > MOST_PARTS) return null;
    const { $ref, properties = {}, required = [] } = schema;
    const given = [schema.default, schema.const, schema.enum?.[0]].find((value) => value !== undefined);
    if (given !== undefined) return given;
    if ($ref) return blank($ref.split("/").slice(1).reduce<Schema | undefined>((at, key) => at?.[key as never], root));
    const [type] = [schema.type ?? (schema.properties ? "object" : [])].flat();
    if (!type) return blank((schema.anyOf ?? schema.oneOf)?.[0]);
    if (type !== "object") return BLANKS[type] ?? null;
    const fields = Object.entries(properties).filter(([key, field]) => required.includes(key) || field.default !== undefined);
    return Object.fromEntries(fields.map(([key, field]) => [key, blank(field)]));
  }
  const value = blank(root);
  return value === null ? "" : JSON.stringify(value, null, 2);
}

export function schemas(signature: Signature): Child {
  return (["input", "output"] as const).map((side) => {
    const { json, derived } = signature?.[side] ?? {};
    return json && folded(`The ${side}'s schema${derived ? ", derived from its types" : ""}`, () => block(pretty(json)));
  });
}
