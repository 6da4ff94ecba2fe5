// Writes a TypeScript type as the JSON Schema of its values in JSON.

import type TS from "typescript";
import { wire, type SchemaNode } from "./node.js";

const MAX_DEPTH = 40;
const MAX_TYPES = 20_000;

/** A type that may be met again. Only at the end is it known whether it is written in place or under $defs. */
interface Met {
  site: SchemaNode;
  /** Undefined while it is being written. */
  schema?: SchemaNode;
  name?: string;
}

/** Writes one schema. */
export class TypeWriter {
  readonly #ts: typeof TS;
  readonly #program: TS.Program;
  readonly #checker: TS.TypeChecker;
  readonly #isInput: boolean;
  readonly #met = new Map<TS.Type, Met>();
  readonly #names = new Set<string>();
  readonly #written: Met[] = [];
  #root: TS.Type | undefined;
  #count = 0;

  constructor(ts: typeof TS, program: TS.Program, side: "input" | "output") {
    this.#ts = ts;
    this.#program = program;
    this.#checker = program.getTypeChecker();
    this.#isInput = side === "input";
  }

  write(type: TS.Type): SchemaNode {
    this.#root = type;
    const root = this.#any(type, 0);
    const $defs: Record<string, SchemaNode> = {};
    for (const { site, schema = {}, name } of this.#written) {
      if (name) $defs[name] = schema;
      Object.assign(site, name ? { $ref: `#/$defs/${name}` } : schema);
    }
    return this.#names.size > 0 ? { ...root, $defs } : root;
  }

  #any(type: TS.Type, depth: number): SchemaNode {
    const { TypeFlags: flags } = this.#ts;
    if (++this.#count > MAX_TYPES) throw new Error(`it has over ${MAX_TYPES} parts`);
    if (type.isStringLiteral() || type.isNumberLiteral()) return { type: typeof type.value, const: type.value };
    if (type.flags & flags.BooleanLiteral) return { type: "boolean", const: this.#checker.typeToString(type) === "true" };
    if (type.flags & flags.Boolean) return { type: "boolean" };
    if (type.flags & flags.BigIntLike) return wire.bigint(this.#isInput);
    if (type.flags & (flags.Null | flags.VoidLike)) return { type: "null" };
    if (type.flags & flags.Never) return { not: {} };
    if (depth > MAX_DEPTH) return {};
    if (type.isUnion()) return this.#once(type, () => this.#union(type.types, depth));
    if (type.flags & flags.StringLike) return { type: "string" };
    if (type.flags & flags.NumberLike) return { type: "number" };
    if (type.isIntersection()) {
      // A brand, as in string & { __id: true }, is not there at run time.
      const branded = type.types.find((part) => !(part.flags & flags.Object) || this.#builtIn(part));
      return branded ? this.#any(branded, depth + 1) : this.#once(type, () => this.#object(type, depth));
    }
    if (type.flags & flags.Object) return this.#once(type, () => this.#structure(type, depth));
    const constraint = type.isTypeParameter() ? this.#checker.getBaseConstraintOfType(type) : undefined;
    return constraint ? this.#any(constraint, depth + 1) : {};
  }

  /** Has a type that contains itself, or an object that occurs twice, written once and referred to. */
  #once(type: TS.Type, write: () => SchemaNode): SchemaNode {
    const before = this.#met.get(type);
    if (before && (!before.schema || before.schema.properties || before.name)) {
      if (type === this.#root) return { $ref: "#" };
      before.name ??= this.#name(type);
      return { $ref: `#/$defs/${before.name}` };
    }
    const met: Met = { site: {} };
    this.#met.set(type, met);
    met.schema = write();
    this.#written.push(met);
    return met.site;
  }

  #name(type: TS.Type): string {
    const own = (type.aliasSymbol ?? type.getSymbol())?.name ?? "";
    const stem = /^[A-Za-z]\w*$/.test(own) ? own : "Part";
    let name = stem;
    for (let n = 2; this.#names.has(name); n++) name = `${stem}${n}`;
    this.#names.add(name);
    return name;
  }

  #union(types: readonly TS.Type[], depth: number): SchemaNode {
    const all = types.map((type) => this.#any(type, depth + 1));
    const branches = all.filter((branch) => !("const" in branch) && branch.type !== "null");
    for (const type of ["string", "number", "boolean"]) {
      const values = all.filter((branch) => "const" in branch && branch.type === type).map((branch) => branch["const"]);
      if (type === "boolean" && values.length === 2) branches.push({ type });
      else if (values.length > 0) branches.push(values.length === 1 ? { type, const: values[0] } : { type, enum: values });
    }
    if (all.some((branch) => branch.type === "null")) branches.push({ type: "null" });
    return branches.length === 1 && branches[0] ? branches[0] : { anyOf: branches };
  }

  /** The name of a type of JavaScript's own, such as Date. */
  #builtIn(type: TS.Type): string | undefined {
    const symbol = type.getSymbol();
    const isBuiltIn = symbol?.declarations?.some((node) => this.#ts.isInterfaceDeclaration(node) && this.#program.isSourceFileDefaultLibrary(node.getSourceFile()));
    return isBuiltIn ? symbol?.name : undefined;
  }

  #structure(type: TS.Type, depth: number): SchemaNode {
    const argument = (index: number): SchemaNode => {
      const found = this.#checker.getTypeArguments(type as TS.TypeReference)[index];
      return found ? this.#any(found, depth + 1) : {};
    };
    if (this.#checker.isTupleType(type)) return this.#tuple((type as TS.TupleTypeReference).target, argument);
    switch (this.#builtIn(type)) {
      case undefined:
        break;
      case "Array":
      case "ReadonlyArray":
        return { type: "array", items: argument(0) };
      case "Date":
        return wire.date(this.#isInput);
      case "Set":
      case "ReadonlySet":
        return wire.set(argument(0), this.#isInput);
      case "Map":
      case "ReadonlyMap":
        return wire.map(argument(1), false);
      case "Uint8Array":
      case "ArrayBuffer":
        return { type: "string", contentEncoding: "base64" };
      default:
        return {};
    }
    // What a subclass of an array, or a class with its own JSON, looks like is not in its fields.
    if (type.getCallSignatures().length > 0 || type.getProperty("toJSON") || type.getProperties().some(({ name }) => name.startsWith("__@iterator"))) return {};
    return this.#object(type, depth);
  }

  #tuple({ elementFlags, fixedLength, minLength }: TS.TupleType, argument: (index: number) => SchemaNode): SchemaNode {
    if (elementFlags.length > fixedLength + 1) return { type: "array" };
    const prefixItems = Array.from({ length: fixedLength }, (_, index) => argument(index));
    return { type: "array", ...(fixedLength > 0 ? { prefixItems } : {}), items: elementFlags.length > fixedLength && argument(fixedLength), minItems: minLength };
  }

  #object(type: TS.Type, depth: number): SchemaNode {
    const { SymbolFlags, TypeFlags } = this.#ts;
    const properties: [string, SchemaNode][] = [];
    const required: string[] = [];
    for (const field of type.getProperties()) {
      const own = this.#checker.getTypeOfSymbol(field);
      const all = own.isUnion() ? own.types : [own];
      const present = all.filter((part) => !(part.flags & TypeFlags.VoidLike) && part.getCallSignatures().length === 0);
      const isOnPrototype = field.flags & SymbolFlags.Accessor && field.declarations?.some(({ parent }) => this.#ts.isClassLike(parent));
      if (present.length === 0 || isOnPrototype || /^(__@|#)/.test(field.name)) continue;
      const schema = present.length === all.length ? this.#any(own, depth + 1) : this.#union(present, depth);
      const description = this.#ts.displayPartsToString(field.getDocumentationComment(this.#checker));
      properties.push([field.name, Object.assign(schema, description ? { description: description.replaceAll("\r\n", "\n") } : {})]);
      if (present.length === all.length && !(field.flags & SymbolFlags.Optional)) required.push(field.name);
    }
    const others = type.getStringIndexType() ?? type.getNumberIndexType();
    return {
      type: "object",
      ...(properties.length > 0 ? { properties: Object.fromEntries(properties) } : {}),
      ...(required.length > 0 ? { required } : {}),
      ...(others ? { additionalProperties: this.#any(others, depth + 1) } : {}),
    };
  }
}
