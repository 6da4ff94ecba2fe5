import { checkArity, checkOptions, isObject, text, type Rule } from "./check.js";
import { call } from "./host.js";
import type * as t from "./types.js";

const pixels = (v: unknown): boolean => typeof v === "number" && v >= 1;

const BROWSER: Record<keyof t.BrowserSessionOptions, Rule> = {
  startUrl: text,
  viewport: ["{ width, height }, each at least 1", (v) => isObject(v) && pixels(v["width"]) && pixels(v["height"]) && Object.keys(v).length === 2],
  grounding: ['"auto" or "a11y", since agents work from a page\'s structure', (v) => v === "auto" || v === "a11y"],
};

const DESKTOP: Record<keyof t.DesktopSessionOptions, Rule> = {
  grounding: ['"auto" or "none", since the model itself finds things on the screen', (v) => v === "auto" || v === "none"],
};

/** Browser and desktop sessions. Each belongs to one run, and closes when that ends. */
export const computer = Object.freeze({
  /** Starts a browser with a fresh profile. */
  async openBrowser(options?: t.BrowserSessionOptions): Promise<t.BrowserSession> {
    checkArity("computer.openBrowser()", arguments, 1);
    checkOptions("computer.openBrowser()", options, BROWSER);
    return call("computer.openBrowser", options);
  },
  /** Opens a screen, on which the programs that `shell()` starts appear. */
  async openDesktop(options?: t.DesktopSessionOptions): Promise<t.DesktopSession> {
    checkArity("computer.openDesktop()", arguments, 1);
    checkOptions("computer.openDesktop()", options, DESKTOP);
    return call("computer.openDesktop", options);
  },
});
