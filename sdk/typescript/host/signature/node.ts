// The parts of JSON Schema that the build writes and a run reads.

/** The keyword that names what a program gets in the place of a piece of JSON. */
export const REVIVE = "x-js-type";

export interface SchemaNode {
  [keyword: string]: unknown;
  [REVIVE]?: "Date" | "Set" | "Map" | "bigint";
  $ref?: string;
  type?: string | string[];
  enum?: unknown[];
  properties?: Record<string, SchemaNode>;
  required?: string[];
  additionalProperties?: SchemaNode | boolean;
  prefixItems?: SchemaNode[];
  items?: SchemaNode | boolean;
  anyOf?: SchemaNode[];
  oneOf?: SchemaNode[];
  allOf?: SchemaNode[];
}

/** How the values that JSON lacks travel in it. With `revives`, the schema is of an input that is turned into them. */
export const wire = {
  date: (revives: boolean): SchemaNode => ({ type: "string", format: "date-time", ...mark("Date", revives) }),
  bigint: (revives: boolean): SchemaNode => ({ type: revives ? ["string", "integer"] : "string", pattern: "^-?[0-9]+$", ...mark("bigint", revives) }),
  set: (items: SchemaNode, revives: boolean): SchemaNode => ({ type: "array", items, ...mark("Set", revives) }),
  map: (values: SchemaNode, revives: boolean): SchemaNode => ({ type: "object", additionalProperties: values, ...mark("Map", revives) }),
};

function mark(kind: SchemaNode[typeof REVIVE], revives: boolean): SchemaNode {
  return revives ? { [REVIVE]: kind } : {};
}

/** Whether any part of a schema has a value revived. */
export function hasRevivals(schema: SchemaNode): boolean {
  return JSON.stringify(schema).includes(`"${REVIVE}":"`);
}
