import { humanInput, step } from "@trestle/sdk";

// Makes a program that runs each case in turn, and then waits while the server restarts.
// It returns what the cases saw in the first attempt, and what they saw in the last.
export const program = (casesFor) => async (input, context) => {
  const saw = {};
  for (const [name, run] of Object.entries(casesFor(input))) saw[name] = await run();
  const first = await step("first", () => saw);
  await humanInput({ key: "go", prompt: "Go on?", input: { kind: "text" } });
  return { first, again: saw, attempt: context.attempt };
};

// Reads a stream whose server sends no more until the program, having seen the beginning, calls release.
export async function readInTwo(chunks, release) {
  const parts = ["", ""];
  let part = 0;
  for await (const chunk of chunks) {
    parts[part] += Buffer.from(chunk).toString();
    if (parts[0] && part === 0) {
      await release();
      part = 1;
    }
  }
  return parts.join("|");
}

// Posts what it reads of a stream that goes on meanwhile. A replay that split it otherwise would post other bodies.
export async function relay(chunks, post) {
  let [all, count] = ["", 0];
  for await (const chunk of chunks) {
    const text = Buffer.from(chunk).toString();
    await post(`/echo/relayed-${count++}`, text);
    all += text;
  }
  return all;
}

// Gives the order in which two requests end, of which the earlier is held until the later has ended.
export async function overtake(get, label) {
  const order = [];
  await Promise.all([
    get(`/held/${label}`).then(() => order.push("held")),
    get(`/echo/${label}`).then(() => order.push("quick")).then(() => get(`/release/${label}`)),
  ]);
  return order.join();
}

// Gives the winner of such a race.
export async function race(get, label) {
  const held = get(`/held/${label}`).then(() => "held");
  const winner = await Promise.race([held, get(`/echo/${label}`).then(() => "quick")]);
  await get(`/release/${label}`);
  await held;
  return winner;
}
