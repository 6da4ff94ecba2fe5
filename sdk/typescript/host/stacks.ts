import { readFileSync } from "node:fs";
import { SourceMap, type SourceMapPayload } from "node:module";
import { pathToFileURL } from "node:url";

/**
 * Makes every stack name the author's files and lines, less the frames of `host`
 * and the SDK beside it. The map is read on first use: --enable-source-maps
 * would parse it in every run.
 */
export function mapStacks(bundle: string, host: string): void {
  const url = pathToFileURL(bundle).href;
  let own: string[] | undefined;
  let map: SourceMap | null | undefined;

  const isAuthors = (site: NodeJS.CallSite): boolean => {
    own ??= ["node:internal/", host, ...["", "node_modules/", "interpreted.mjs"].map((name) => new URL(name, pathToFileURL(host)).href)];
    return !own.some((start) => site.getFileName()?.startsWith(start));
  };

  const describe = (site: NodeJS.CallSite): string => {
    const frame = (site as { toString(): string }).toString();
    const line = site.getLineNumber();
    const column = site.getColumnNumber();
    if (site.getFileName() !== url || line === null || column === null) return frame;
    if (map === undefined) map = readMap(`${bundle}.map`);
    const entry = map?.findEntry(line - 1, column - 1);
    if (!entry || !("originalSource" in entry) || entry.generatedLine !== line - 1) return frame;
    const place = `${entry.originalSource}:${entry.originalLine + 1}:${entry.originalColumn + 1}`;
    return frame.replace(`${url}:${line}:${column}`, () => place);
  };

  Error.stackTraceLimit = 30;
  Error.prepareStackTrace = (error, sites) =>
    [Error.prototype.toString.call(error), ...sites.filter(isAuthors).map(describe)].join("\n    at ");
}

function readMap(file: string): SourceMap | null {
  try {
    return new SourceMap(JSON.parse(readFileSync(file, "utf8")) as SourceMapPayload);
  } catch {
    return null; // The bundle's own lines are better than no stack.
  }
}

/** The first place in an error's stack that the author wrote, or else the first of any. */
export function lineOf({ stack = "" }: Error): string {
  const places = [...stack.matchAll(/([^\s(]+:\d+):\d+\)?$/gm)].map(([, place = ""]) => place).filter((place) => !place.startsWith("node:"));
  return (places.find((place) => !place.includes("node_modules/")) ?? places[0] ?? "").slice(0, 500);
}

let linesWanted = false;

/** Has each call tell the worker its line, which costs a stack. */
export function wantLines(): void {
  linesWanted = true;
}

/** The place of the running code, if the worker wants lines. */
export function caller(): Error | undefined {
  return linesWanted ? new Error() : undefined;
}

/** The line of a call, from the place that it was given or else from the running code, if the worker wants it. */
export function lineOfCall(place = caller()): string | undefined {
  return linesWanted && place ? lineOf(place) : undefined;
}
