import { Agent, capability, skills, tool, ToolError } from "@trestle/sdk/define";

const ORDERS: Record<string, { item: string; price: number; parcel: string }> = {
  "A-1001": { item: "teapot", price: 42, parcel: "P-77" },
};

const byOrder = { type: "object", properties: { order: { type: "string" } }, required: ["order"] };

function find(order: string): (typeof ORDERS)[string] {
  const found = ORDERS[order];
  if (!found) throw new ToolError("order.unknown", `there is no order ${order}`);
  return found;
}

const lookUpOrder = tool({
  name: "look_up_order",
  description: "Gives an order's item, price and parcel.",
  input: byOrder,
  effects: "read",
  run: ({ order }: { order: string }) => find(order),
});

const refund = tool({
  name: "refund",
  description: "Pays back the price of an order.",
  input: byOrder,
  effects: "write",
  approval: ({ order }: { order: string }) => `Refund $${find(order).price} for ${order}?`,
  run({ order }: { order: string }, ctx) {
    // A payment service would be given ctx.idempotencyKey here.
    console.log(`Refunded ${order}.`);
    ctx.state.set("refunded", order);
    return { paid: find(order).price };
  },
});

const billing = capability({
  id: "billing",
  instructions: "Load the refund policy before you refund anything.",
  tools: [refund],
  // One refund in a conversation: after that, the model is no longer shown the tool.
  before: { step: ({ state }) => ({ active: state["refunded"] === undefined }) },
});

const courier = Agent({
  id: "courier",
  description: "Finds out what became of a parcel.",
  tools: [
    tool({
      name: "track",
      description: "Gives a parcel's scans.",
      input: { type: "object", properties: { parcel: { type: "string" } }, required: ["parcel"] },
      effects: "read",
      run: () => ["picked up", "dropped at the depot", "delivered"],
    }),
  ],
});

export default Agent({ id: "support", instructions: "You help the customers of a small shop. Be brief.", tools: [lookUpOrder, courier] })
  .use(billing)
  .use(skills("skills"))
  .before("turn", ({ info }) => ({ instructions: [`The customer is ${info?.name ?? "not signed in"}.`] }));
