// A replayed IV is the IV of an earlier attempt. To encrypt other data under it
// would give both plaintexts away, so that is refused.

import crypto from "node:crypto";
import { HostError } from "../../src/errors.js";
import { send } from "../channel.js";
import type { TapePart } from "../protocol.js";
import { bytesOf, patch, type Method } from "./patch.js";
import { wasDrawn } from "./random.js";

type Data = string | ArrayBufferView | ArrayBuffer;

/** By a digest of an IV and the number of its use: the digests of what was encrypted, in order. */
const encrypted = new Map<string, string[]>();
const uses = new Map<string, number>();

/** Takes in what earlier attempts encrypted. */
export function loadEncrypted(parts: TapePart[]): void {
  for (const line of parts.flatMap((part) => part.encrypted ?? [])) {
    const [id = "", digest = ""] = line.split(" ");
    const digests = encrypted.get(id) ?? [];
    digests.push(digest);
    encrypted.set(id, digests);
  }
}

function toBytes(data: Data, encoding?: unknown): Buffer {
  return typeof data === "string" ? Buffer.from(data, Buffer.isEncoding(String(encoding)) ? (encoding as BufferEncoding) : "utf8") : bytesOf(data);
}

function digestOf(bytes: Buffer): string {
  return crypto.createHash("sha256").update(bytes).digest("base64").slice(0, 22);
}

/** Returns what must see each input of a cipher before it is used, if the cipher's IV came from a tape. */
function guardOf(iv: Data | null | undefined): ((input: Buffer) => void) | undefined {
  if (!iv || !wasDrawn(toBytes(iv))) return undefined;
  const name = digestOf(toBytes(iv));
  const use = (uses.get(name) ?? 0) + 1;
  uses.set(name, use);
  const id = `${name}.${use}`;
  let index = 0;
  return (input) => {
    const [digest, before] = [digestOf(input), encrypted.get(id)?.[index++]];
    if (before === undefined) send({ tape: { encrypted: [`${id} ${digest}`] } });
    else if (before !== digest) {
      throw new HostError("VALIDATION", "this IV is replayed from before a restart, when it encrypted other data, and must not be used again", {
        hint: "draw the IV and encrypt within fresh(), or within step() if the result must stay the same",
      });
    }
  };
}

/** Has encryption check its IV. */
export function guardCiphers(): void {
  patch(crypto, "createCipheriv", (real: Method<crypto.Cipher>) => (...args: unknown[]) => {
    const cipher = real(...args);
    const guard = guardOf(args[2] as Data | null);
    if (!guard) return cipher;
    for (const name of ["update", "_transform", "setAAD", "final", "_flush"]) {
      patch(cipher, name, (method: Method) => (...given: unknown[]) => {
        guard(name === "final" || name === "_flush" ? Buffer.alloc(0) : toBytes(given[0] as Data, given[1]));
        return method.apply(cipher, given);
      });
    }
    return cipher;
  });
  const { subtle } = crypto.webcrypto;
  type Algorithm = { iv?: Data; counter?: Data; additionalData?: Data } | undefined;
  patch(subtle, "encrypt", (real: Method) => async (algorithm: Algorithm, key: unknown, data: Data) => {
    const guard = guardOf(algorithm?.iv ?? algorithm?.counter);
    for (const input of [algorithm?.additionalData ?? "", data]) guard?.(toBytes(input));
    return real.call(subtle, algorithm, key, data);
  });
}
