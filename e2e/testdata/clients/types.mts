// Must pass tsc against the installed package, and then print "stubbed object".

import { agent, installTestHost } from "@trestle/sdk";
import { Trestle, type RunStatus } from "@trestle/sdk/client";
import { Agent } from "@trestle/sdk/define";

declare module "@trestle/sdk" {
  interface Workflows {
    refund: { input: { order: string }; output: { paid: number } };
  }
}

installTestHost({ agent: () => "stubbed" });
const answer: string = await agent("hi");
console.log(answer, typeof Agent({ id: "a" }));

export async function uses(trestle: Trestle): Promise<unknown[]> {
  const paid: number = (await trestle.run("refund", { order: "1" })).paid;
  const run = await trestle.start("refund", { order: "1" }, { tags: { a: "b" } });
  const typed: [RunStatus, Date | undefined, number | undefined, string] = [run.status, run.endTime, run.usage?.inputTokens, run.conversationId];
  const texts: string[] = [];
  for await (const event of trestle.events(run)) if (event.type === "text_delta") texts.push(event.data.text);
  return [paid, typed, texts, (await trestle.wait(run)).paid, await trestle.run("other"), await trestle.run("other", 1)];
}

export async function mistakes(trestle: Trestle): Promise<void> {
  // @ts-expect-error A prompt is text.
  void agent(42);
  // @ts-expect-error So is an ID.
  Agent({ id: 42 });
  // @ts-expect-error The input has the wrong type.
  await trestle.run("refund", { order: 1 });
  // @ts-expect-error The input is missing.
  await trestle.start("refund");
  // @ts-expect-error The output of a workflow with no types is unknown.
  console.log((await trestle.run("other")).paid);
  // @ts-expect-error There is no such status.
  trestle.listRuns({ status: "done" });
  // @ts-expect-error Not every event has text.
  for await (const event of trestle.events("id")) console.log(event.data.text);
}
