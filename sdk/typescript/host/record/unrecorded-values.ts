// What gives the program a value that is not recorded. A replay would get another, so such a program is not parked unasked.

import crypto from "node:crypto";
import { recording } from "../scope.js";
import { patch, type Method } from "./patch.js";

let first = "";

/** Notes that the program has used such a thing. */
export function noteUnrecordedValue(what: string): void {
  first ||= what;
}

/** Names the first that it has used, or is empty. */
export function firstUnrecordedValue(): string {
  return first;
}

/** Has the making of keys noted, whose randomness lies within Node. */
export function watchKeyGeneration(): void {
  const noting = (real: Method): Method => function (this: unknown, ...args: unknown[]) {
    if (recording()) noteUnrecordedValue("the generation of a key");
    return real.apply(this, args);
  };
  for (const name of ["generateKey", "generateKeyPair", "generatePrime"].flatMap((name) => [name, `${name}Sync`])) patch(crypto, name, noting);
  for (const { prototype } of [crypto.ECDH, crypto.DiffieHellman, crypto.DiffieHellmanGroup]) patch(prototype, "generateKeys", noting);
  patch(Object.getPrototypeOf(crypto.subtle) as object, "generateKey", noting);
}
