import { check, checkArity, invalid, object, text, type Rule } from "./check.js";
import { HostError } from "./errors.js";
import { call } from "./host.js";
import { toJson } from "./json.js";
import type { ArtifactRef } from "./types.js";

const MAX_BYTES = 100 << 20;
const MAX_METADATA_BYTES = 16 << 10;

const NAME: Rule = ["one line of 1 to 255 characters", (v) => text[1](v) && /^\P{Cc}{1,255}$/u.test(v as string)];
const MEDIA_TYPE: Rule = [
  'a media type, such as "text/plain"',
  (v) => typeof v === "string" && v.length <= 255 && /^\s*[\w.+-]+\/[\w.+-]+\s*(;.*)?$/.test(v),
];
// Not instanceof: a test runner may give a test globals of its own.
const BODY: Rule = [
  "a string or a Uint8Array",
  (v) => typeof v === "string" || Object.prototype.toString.call(v) === "[object Uint8Array]",
];

function sizeOf(body: string | Uint8Array): number {
  return typeof body === "string" ? new TextEncoder().encode(body).length : body.length;
}

function checkMetadata(metadata: unknown): void {
  if (metadata === undefined || metadata === null) return;
  check("the metadata of an artifact", metadata, object);
  const json = toJson("the metadata of an artifact", metadata);
  if (!json.startsWith("{")) throw invalid("the metadata of an artifact cannot be written as a JSON object");
  if (sizeOf(json) > MAX_METADATA_BYTES) {
    throw new HostError("LIMIT_EXCEEDED", "the metadata of an artifact may be 16 KiB of JSON", { hint: "put the rest in its body" });
  }
}

/** Files that outlive the run. */
export const artifacts = Object.freeze({
  /** Publishes a file of up to 100 MiB. Anyone who has the `url` can read it until that expires. */
  async write(name: string, contentType: string, body: string | Uint8Array, metadata?: Record<string, unknown>): Promise<ArtifactRef> {
    checkArity("artifacts.write()", arguments, 4);
    check("the name of an artifact", name, NAME);
    check("the contentType of an artifact", contentType, MEDIA_TYPE);
    check("the body of an artifact", body, BODY);
    checkMetadata(metadata);
    // No character takes over three bytes for each unit of its length.
    if (body.length > MAX_BYTES || (body.length * 3 > MAX_BYTES && sizeOf(body) > MAX_BYTES)) {
      throw new HostError("LIMIT_EXCEEDED", `the artifact ${name} is over the limit of 100 MiB`, { hint: "compress it, or split it" });
    }
    return call("artifacts.write", name, contentType, body, metadata);
  },
});
