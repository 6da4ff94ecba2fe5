// The handles of browser and desktop sessions.

import { check, checkArity, checkOptions, flag, text, type Rule } from "../src/check.js";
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
        checkArity("close()", arguments, 0);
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
      const call: SessionCall = {};
      call[`${kind}Since`] = options?.since ?? 0;
      return JSON.parse((await send(id, call)).text ?? "[]") as T[];
    };
    return {
      ...screen,
      async navigate(url) {
        checkArity("navigate()", arguments, 1);
        check("the address of navigate()", url, text);
        const script = /^\s*javascript:(.*)/is.exec(url)?.[1];
        if (script === undefined) await send(id, { navigate: url });
        else await evaluate(`${script.replace(/(%[\da-f]{2})+/gi, decodeURIComponent)}\n;null`);
      },
      async url() {
        checkArity("url()", arguments, 0);
        return (await send(id, { url: {} })).text ?? "";
      },
      async title() {
        checkArity("title()", arguments, 0);
        return evaluate("document.title");
      },
      async screenshot(options) {
        checkArity("screenshot()", arguments, 1);
        checkOptions("screenshot()", options, { fullPage: flag });
        return screen.screenshot(options);
      },
      async console(options) {
        checkArity("console()", arguments, 1);
        return (await list<Entry & { level: string; text?: string }>("console", options)).map((entry) => ({ text: "", ...entry }));
      },
      async network(options) {
        checkArity("network()", arguments, 1);
        return list("network", options);
      },
      async eval(expression) {
        checkArity("eval()", arguments, 1, "put values into the expression with JSON.stringify()");
        return evaluate(expression);
      },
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
      const screenshot = async (...given: unknown[]): Promise<ArtifactRef> => {
        checkArity("a desktop's screenshot()", given, 0);
        return screen.screenshot();
      };
      return Object.freeze({ ...screen, screenshot });
    },
  };
}
