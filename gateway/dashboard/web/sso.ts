// Single sign-on: the way to the org's identity provider, and back.

import { finishSso, signInCall } from "./api.js";
import { address, h, set, type Child } from "./dom.js";
import { block, code, form, heading, input, problem } from "./widgets.js";

const FLOW = "trestle.sso";
const ORG = "trestle.org";

interface Offer {
  offered: boolean;
  needsOrg: boolean;
  url: string;
}

/** What this tab keeps while it is at the provider. No other tab or site can read it. */
interface Flow {
  flow: string;
  state: string | null;
  /** Only the fragment of the first address, so it cannot lead to another site. */
  back: string;
  /** Set for `trestle login`. */
  challenge: string;
}

async function begin(org: string, challenge: string): Promise<void> {
  const { url, flow } = await signInCall<{ url: string; flow: string }>("/sign-in/sso", { org });
  const kept: Flow = { flow, state: new URL(url).searchParams.get("state"), back: location.hash, challenge };
  sessionStorage.setItem(FLOW, JSON.stringify(kept));
  if (org && org !== localStorage.getItem(ORG)) localStorage.setItem(ORG, org);
  location.assign(url);
}

/** The button that leads to the provider, or nothing if no org has one. */
export async function ssoForm(challenge = ""): Promise<Child> {
  const { offered, needsOrg, url } = await signInCall<Offer>("/sign-in/sso");
  if (!offered) return null;
  if (url && new URL(url).origin !== location.origin) {
    return h("p", "", "Single sign-on works at ", set(h("a", "", url), { href: `${url}/${location.hash}` }), ".");
  }
  const org = needsOrg && input("Org", "org", { required: true, value: localStorage.getItem(ORG) ?? "" });
  return form("Use single sign-on", org, (given) => begin(given["org"]?.trim() ?? "", challenge));
}

const terminalCard = (...content: Child[]): HTMLElement => h("div", "card narrow", heading("Sign in a terminal"), content);

/** The page that `trestle login` links to. The terminal gets nothing until the person pastes the code into it. */
export async function terminalPage(challenge: string, why?: unknown): Promise<Child> {
  if (!/^[0-9a-f]{64}$/.test(challenge)) return terminalCard(problem("this link is not whole; copy all of it from the terminal"));
  return terminalCard(
    why !== undefined && problem(why),
    h("p", "", "Go on only if you have just run ", code("trestle login"), " yourself."),
    (await ssoForm(challenge)) ?? problem("this server has no single sign-on; log in with an API key"),
  );
}

/** Takes the provider's answer, and goes back to the first address. Resolves to what a terminal's sign-in shows there. */
export async function returnFromProvider(answer: URLSearchParams): Promise<Child> {
  const kept = JSON.parse(sessionStorage.getItem(FLOW) ?? "null") as Flow | null;
  sessionStorage.removeItem(FLOW);
  history.replaceState(null, "", kept?.back.startsWith("#/") ? kept.back : address([])); // Out of the history.
  const [org, state, given, refusal] = ["org", "state", "code", "error"].map((name) => answer.get(name) ?? "");
  if (!kept || kept.state !== state) throw new Error("this sign-in was not begun in this tab; sign in again");
  if (refusal) throw new Error(`the identity provider refused: ${[refusal, answer.get("error_description")].filter(Boolean).join(", ").slice(0, 500)}`);
  const made = await finishSso({ flow: kept.flow, org, state, code: given, challenge: kept.challenge });
  if (!made.code) return null;
  return terminalCard(
    h("p", "", "Paste this code into the terminal in which you ran ", code("trestle login"), "."),
    block(made.code),
    h("p", "", h("strong", "", "Give it to nobody. "), `Whoever sent you here could use it to act as ${made.email ?? "you"}.`),
  );
}
