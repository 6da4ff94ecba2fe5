import { invalid } from "./errors.js";

/** A key or a client token, or a function that gives a new one each time. */
export type TokenSource = string | (() => string | Promise<string>);

function checked(token: unknown): string {
  // Left to fetch, the refusal would quote the token.
  if (typeof token === "string" && /^[!-~]+$/.test(token.trim())) return token.trim();
  throw invalid("the token is missing, or is not one word of text", "give an API key or a client token as `token`, or set TRESTLE_TOKEN");
}

/** Keeps the token in use. Calls that need a new one at the same time share it. */
export class Tokens {
  readonly #source: TokenSource;
  #current: Promise<string> | undefined;

  constructor(source: TokenSource | undefined) {
    this.#source = typeof source === "function" ? source : checked(source);
  }

  get(): Promise<string> {
    this.#current ??= this.#fetch().catch((error: unknown) => {
      this.#current = undefined;
      throw error;
    });
    return this.#current;
  }

  /** Forgets a token that get() gave and the server refused. It returns whether another can be had. */
  drop(refused: Promise<string> | undefined): boolean {
    if (this.#current === refused) this.#current = undefined;
    return typeof this.#source === "function";
  }

  async #fetch(): Promise<string> {
    const source = this.#source;
    return typeof source === "function" ? checked(await source()) : source;
  }
}
