// What the program writes to a socket of its own cannot be recorded, so the worker is told of it first.

import dgram from "node:dgram";
import { Socket } from "node:net";
import { askBlocking } from "../calls.js";
import type { UnrecordedCall } from "../protocol.js";
import { recording } from "../scope.js";
import { lineOf } from "../stacks.js";
import { patch, type Method } from "./patch.js";

interface Destination {
  host: string;
  port: number;
  /** Where the connection was opened, since a client often writes from a callback. */
  opened: Error;
}

const destinations = new WeakMap<object, Destination>();
const noted = new Set<string>();

/** Returns once the journal says that the run has had an effect which is not recorded. */
export function noteUnrecorded(effect: UnrecordedCall, ...places: Error[]): void {
  const key = `${effect.host ?? ""} ${effect.port ?? 0}`;
  if (noted.has(key)) return;
  noted.add(key);
  const lines = [new Error(), ...places].map(lineOf).filter(Boolean);
  const line = lines.find((place) => !place.includes("node_modules/")) ?? lines[0];
  askBlocking({ unrecordedEffect: { ...effect, what: effect.what?.slice(0, 500), line } });
}

function destinationOf(args: unknown[]): Destination | undefined {
  const [first, second] = args.flat();
  const options = (typeof first === "object" && first ? first : { port: first, host: second }) as { host?: unknown; port?: unknown; path?: unknown };
  const port = Number(options.port);
  // A path is that of a Unix socket, which can only be the run's own.
  if (options.path || !Number.isInteger(port)) return undefined;
  return { host: typeof options.host === "string" ? options.host : "localhost", port, opened: new Error() };
}

/** Has writes to TCP and UDP sockets reported. */
export function watchSockets(): void {
  patch(Socket.prototype, "connect", (real: Method) => function (this: unknown, ...args: unknown[]) {
    const destination = destinationOf(args);
    if (destination) destinations.set(this as object, destination);
    return real.apply(this, args);
  });
  for (const name of ["write", "end"]) {
    patch(Socket.prototype, name, (real: Method) => function (this: unknown, ...args: unknown[]) {
      const socket = this as { _parent?: object | null }; // A TLS socket may wrap one that was connected before.
      const to = destinations.get(socket) ?? destinations.get(socket._parent ?? socket);
      if (to && args[0] && typeof args[0] !== "function" && recording()) noteUnrecorded({ what: `a write to a raw socket to ${to.host}:${to.port}`, host: to.host, port: to.port }, to.opened);
      return real.apply(this, args);
    });
  }
  patch(dgram.Socket.prototype, "send", (real: Method) => function (this: unknown, ...args: unknown[]) {
    if (recording()) {
      const [port, host] = args.slice(typeof args[2] === "number" ? 3 : 1);
      const to = typeof port === "number" ? { host: typeof host === "string" ? host : "localhost", port } : {};
      noteUnrecorded({ what: "a UDP datagram", ...to });
    }
    return real.apply(this, args);
  });
}
