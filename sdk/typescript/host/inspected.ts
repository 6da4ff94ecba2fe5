// What Node is started with for a debugger. A thread, which runs on while the program is paused, carries the
// inspector's messages over two more descriptors. So the process opens no port that a command could connect to.

import { writeSync } from "node:fs";
import { Session } from "node:inspector";
import { createRequire } from "node:module";
import { Socket } from "node:net";
import { createInterface } from "node:readline";
import { isMainThread, parentPort, Worker, workerData } from "node:worker_threads";

const IN = 5;
const OUT = 6;
const LEAVE_MS = 1000;

/** A line with no method says that the debugger has gone. */
interface Command {
  id?: number;
  method?: string;
  params?: object;
}

function write(message: object): void {
  const line = Buffer.from(JSON.stringify(message) + "\n");
  for (let done = 0; done < line.length; ) done += writeSync(OUT, line, done);
}

function errorOf(thrown: Error): { code: number; message: string } {
  const [, code = "-32000", message = thrown.message] = /^Inspector error (-?\d+): (.*)$/s.exec(thrown.message) ?? [];
  return { code: Number(code), message };
}

function relay(left: Int32Array): void {
  let session: Session | undefined;

  const detach = (): void => {
    const old = session;
    session = undefined;
    old?.disconnect();
  };

  const attach = (): Session => {
    const opened = new Session();
    opened.connectToMainThread();
    opened.on("inspectorNotification", (message) => {
      if (session === opened) write(message);
    });
    return opened;
  };

  createInterface({ input: new Socket({ fd: IN, readable: true, writable: false }) })
    .on("line", (line) => {
      const { id, method, params } = JSON.parse(line) as Command;
      if (!method) {
        detach();
        return;
      }
      const asked = (session ??= attach());
      asked.post(method, params, (error, result) => {
        if (session === asked) write(error ? { id, error: errorOf(error) } : { id, result: result ?? {} });
      });
    })
    .on("close", detach);

  parentPort?.on("message", () => {
    detach();
    Atomics.store(left, 0, 1);
    Atomics.notify(left, 0);
  });
}

if (isMainThread) {
  const left = new Int32Array(new SharedArrayBuffer(4));
  const thread = new Worker(__filename, { workerData: left, env: {}, execArgv: [] });
  thread.unref();
  // Node would not exit until the debugger has gone.
  process.on("exit", () => {
    thread.postMessage("leave");
    Atomics.wait(left, 0, 0, LEAVE_MS);
  });
  createRequire(__filename)("./host.cjs");
} else {
  relay(workerData as Int32Array);
}
