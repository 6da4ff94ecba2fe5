// The handles of browser and desktop sessions.

import { check, checkOptions, flag, invalid, text, type Rule } from "../src/check.js";
import { untilAborted, type Calls } from "../src/host.js";
import type { ArtifactRef, BrowserSession, DesktopSession } from "../src/types.js";
import type { Call, Reply, SessionCall } from "./protocol.js";

type Computer = Pick<Calls, "computer.openBrowser" | "computer.openDesktop">;
type Entry = { timestamp: number };

const time: Rule = ["milliseconds since 1970, as from Date.now()", Number.isFinite];

/** Those calls, given the way to the worker. */
export function computer(ask: (call: Call) => Promise<Reply>, signal: AbortSignal): Computer {
  const open = async (start: SessionCall["open"]): Promise<string> => (await ask({ session: { open: start } })).text ?? "";
  const send = (id: string, call: SessionCall): Promise<Reply> => untilAborted(signal, () => ask({ session: { id, ...call } }));

  function desktop(id: string): DesktopSession & Pick<BrowserSession, "screenshot"> {
    return {
      id,
      async screenshot(options?: { fullPage?: boolean }): Promise<ArtifactRef> {
        const { artifact } = await send(id, { screenshot: { fullPage: options?.fullPage } });
        return { id: artifact?.id ?? "", name: artifact?.name ?? "", url: artifact?.url ?? "" };
      },
      async close() {
        // A cancelled run closes its sessions itself, and its clean-up should go on.
        await send(id, { close: {} }).catch((error: unknown) => {
          if (!signal.aborted) throw error;
        });
      },
    };
  }

  function browser(id: string): BrowserSession {
    const screen = desktop(id);
    const evaluate = async <T>(expression: string): Promise<T> => {
      check("the expression of eval()", expression, text);
      return JSON.parse((await send(id, { evaluate: expression })).text ?? "null") as T;
    };
    const list = async <T extends Entry>(kind: "console" | "network", options?: { since?: number }): Promise<T[]> => {
      checkOptions(`${kind}()`, options, { since: time });
      return JSON.parse((await send(id, { [`${kind}Since`]: options?.since ?? 0 })).text ?? "[]") as T[];
    };
    return {
      ...screen,
      async navigate(url) {
        check("the address of navigate()", url, text);
        const script = /^\s*javascript:(.*)/is.exec(url)?.[1];
        if (script === undefined) await send(id, { navigate: url });
        else await evaluate(`${script.replace(/(%[\da-f]{2})+/gi, decodeURIComponent)}\n;null`);
      },
      url: async () => (await send(id, { url: {} })).text ?? "",
      title: () => evaluate("document.title"),
      async screenshot(options) {
        checkOptions("screenshot()", options, { fullPage: flag });
        return screen.screenshot(options);
      },
      console: async (options) => (await list<Entry & { level: string; text?: string }>("console", options)).map((entry) => ({ text: "", ...entry })),
      network: (options) => list("network", options),
      eval: evaluate,
    };
  }

  return {
    async "computer.openBrowser"(options) {
      const side = (pixels = 0): number => Math.min(Math.round(pixels), 1 << 16);
      const session = browser(await open({ kind: "SESSION_KIND_BROWSER", width: side(options?.viewport?.width), height: side(options?.viewport?.height) }));
      try {
        if (options?.startUrl) await session.navigate(options.startUrl);
      } catch (error) {
        await session.close(); // The program has no handle to close it by.
        throw error;
      }
      return Object.freeze(session);
    },
    async "computer.openDesktop"() {
      const screen = desktop(await open({ kind: "SESSION_KIND_DESKTOP" }));
      const screenshot = (...given: unknown[]): Promise<ArtifactRef> =>
        given[0] === undefined ? screen.screenshot() : Promise.reject(invalid("a desktop's screenshot() takes no options"));
      return Object.freeze({ ...screen, screenshot });
    },
  };
}
