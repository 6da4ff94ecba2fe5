import { appendFile, readFile } from "node:fs/promises";
import { agent, humanInput } from "@trestle/sdk";

export interface Input {
  message: string;
}

export interface Output {
  decision: "refund" | "refuse";
  reply: string;
}

interface Order {
  total: number;
  daysAgo: number;
}

const NEEDS_APPROVAL = 100;

export default async function ({ message }: Input): Promise<Output> {
  const orders = JSON.parse(await readFile("orders.json", "utf8").catch(() => "{}")) as Record<string, Order | undefined>;
  let found: (Order & { id: string }) | undefined;

  const answer = await agent<Output>(`Answer this customer. Look up the order, and refund it only if it is at most 30 days old.\n\n${message}`, {
    name: "clerk",
    builtins: "none",
    maxIterations: 2,
    tools: [{
      name: "order",
      description: "Look up an order by its number.",
      inputSchema: { type: "object", properties: { id: { type: "string" } }, required: ["id"], additionalProperties: false },
      execute(input) {
        const { id } = input as { id: string };
        found = orders[id] && { id, ...orders[id] };
        return found ?? "There is no such order.";
      },
    }],
    schema: {
      type: "object",
      properties: { decision: { enum: ["refund", "refuse"] }, reply: { type: "string" } },
      required: ["decision", "reply"],
      additionalProperties: false,
    },
  });
  if (answer.decision === "refuse") return answer;
  if (!found) return { decision: "refuse", reply: "We could not find your order. Please send us its number." };

  if (found.total > NEEDS_APPROVAL) {
    const { value } = await humanInput({
      key: "large-refund",
      prompt: `Refund $${found.total} for order ${found.id}?`,
      input: { kind: "choice", options: ["yes", "no"], allowOther: false },
    });
    if (value === "no") return { decision: "refuse", reply: "A colleague will write to you about this order." };
  }
  await appendFile("refunds.jsonl", JSON.stringify({ order: found.id, amount: found.total }) + "\n");
  return answer;
}
