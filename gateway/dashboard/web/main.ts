// The frame around the pages, and the way to them.

import { call, signedIn, signIn, signOut } from "./api.js";
import { address, fill, h, link, outage, poll, set, type Child, type Route } from "./dom.js";
import { ignoreDoubleClicks } from "./double-click.js";
import { words } from "./format.js";
import { inboxPage, openGates } from "./inbox.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { settingsPage } from "./settings.js";
import { returnFromProvider, ssoForm, terminalPage } from "./sso.js";
import { usagePage } from "./usage.js";
import { button, code, form, heading, input, noSuchPage, problem } from "./widgets.js";
import { workflowPage, workflowsPage } from "./workflows.js";

const PAGES = new Map<string, (route: Route) => Promise<Child>>([
  ["workflows", (route) => (route.parts[1] ? workflowPage(route) : workflowsPage(route))],
  ["runs", (route) => (route.parts[1] ? runPage(route) : runsPage(route))],
  ["inbox", inboxPage],
  ["usage", usagePage],
  ["settings", settingsPage],
]);

const THEME = "trestle.theme";
const main = set(h("main"), { tabIndex: -1 });
const [pages, waiting, who] = [set(h("nav"), { ariaLabel: "Pages" }), h("span", "count"), h("span", "who")];
let leaving = new AbortController();

function switchTheme(): void {
  const dark = (localStorage.getItem(THEME) ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark";
  localStorage.setItem(THEME, (document.documentElement.style.colorScheme = dark ? "light" : "dark"));
}

const leave = button("Sign out", () => signOut().then(show));
const top = h("header", "top", link([], set(h("img"), { src: "/dashboard/icon.svg", alt: "" }), "Trestle"), pages, h("div", "row", who, button("Theme", switchTheme), leave));

async function signInPage(why?: unknown): Promise<HTMLElement> {
  const sso = await ssoForm().catch(() => null); // A key must work without it.
  const key = input("API key", "key", { type: "password", required: true, autocomplete: "current-password" });
  return h(
    "div",
    "card narrow",
    heading("Sign in"),
    why !== undefined && problem(why),
    sso && [sso, h("p", "quiet", "Or use a key.")],
    form("Sign in", key, (given) => signIn({ key: given["key"] ?? "" }).then(show)),
    h("p", "quiet", "Make a key with ", code("trestle keys create NAME"), "."),
  );
}

async function introduce(signal: AbortSignal): Promise<void> {
  const countGates = async (): Promise<unknown> => fill(waiting, (await openGates("", signal)).length || "");
  poll(signal, 5000, countGates);
  const [{ key, person, orgName }] = await Promise.all([call("auth.Key/WhoAmI", {}, signal), countGates()]);
  fill(who, person && `${person.name ?? ""} · `, `${orgName ?? ""} · ${words(key?.role)}`);
}

/** `refusal` is why a single sign-on has just failed. */
async function content(signal: AbortSignal, refusal?: unknown): Promise<Child> {
  const [path = "", query] = location.hash.replace(/^#\/?/, "").split("?");
  const parts = (path || "workflows").split("/").map(decodeURIComponent);
  if (parts[0] === "ticket") {
    history.replaceState(null, "", address([])); // Out of the history.
    const failure: unknown = await signIn({ ticket: parts[1] ?? "" }).catch((error: unknown) => error);
    return failure && !signedIn() ? signInPage(failure) : content(signal);
  }
  if (parts[0] === "sso") {
    return returnFromProvider(new URLSearchParams(query)).then((shown) => shown ?? content(signal), (error: unknown) => content(signal, error));
  }
  if (parts[0] === "login") return terminalPage(parts[1] ?? "", refusal);
  const links = [...PAGES.keys()].map((name) => set(link([name], name, name === "inbox" && waiting), { ariaCurrent: name === parts[0] ? "page" : null }));
  fill(pages, signedIn() && links);
  leave.hidden = who.hidden = !signedIn();
  if (!signedIn()) return signInPage(refusal);
  introduce(signal).catch(() => undefined); // The page says what is wrong.
  const page = PAGES.get(parts[0] ?? "");
  return page ? page({ parts, query: new URLSearchParams(query), signal, reload: show }) : [heading("Not found"), noSuchPage()];
}

function show(): void {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  main.ariaBusy = "true";
  void content(signal)
    .catch((error: unknown) => [heading("This page cannot be shown"), problem(error), button("Try again", show)])
    .then((children) => {
      if (signal.aborted) return;
      const filter = document.activeElement?.closest(".filters select")?.getAttribute("name");
      fill(main, children);
      ([...main.querySelectorAll("select")].find((one) => one.name === filter) ?? main).focus({ preventScroll: true });
      main.ariaBusy = null;
    });
}

document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
leave.hidden = true;
ignoreDoubleClicks();
fill(document.body, top, outage, main);
addEventListener("hashchange", show);
// Another tab has signed in or out, perhaps to another org. As on leaving the page, open dialogs end.
addEventListener("storage", ({ key }) => key !== THEME && dispatchEvent(new Event("hashchange")));
show();
