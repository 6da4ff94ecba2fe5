import { Agent, tool } from "@trestle/sdk/define";

const ORDERS = [
  { customer: "ada", id: "A-1001", item: "teapot", dollars: 42, state: "delivered" },
  { customer: "ada", id: "A-1002", item: "kettle", dollars: 65, state: "packing" },
];

// The back end sets info, so no message can make the agent act for another customer.
const ordersOf = (info: unknown): typeof ORDERS => ORDERS.filter(({ customer }) => customer === (info as { customer: string }).customer);

function orderOf(info: unknown, id: string): (typeof ORDERS)[number] {
  const order = ordersOf(info).find((order) => order.id === id);
  if (!order) throw new Error(`this customer has no order ${id}`);
  return order;
}

const oneOrder = { type: "object", properties: { order: { type: "string" } }, required: ["order"] };

const listOrders = tool({
  name: "list_orders",
  description: "Lists the customer's orders.",
  input: { type: "object" },
  effects: "read",
  run: (_, { info }) => ordersOf(info),
});

const cancelOrder = tool<{ order: string }>({
  name: "cancel_order",
  description: "Cancels an order that has not been sent. The customer confirms it.",
  input: oneOrder,
  approval: ({ order }) => `Cancel your order ${order}?`,
  assignees: ["client"],
  run: ({ order }, { info }) => `The ${orderOf(info, order).item} is cancelled.`,
});

const refund = tool<{ order: string }>({
  name: "refund",
  description: "Refunds an order that has been delivered. The shop's team decides.",
  input: oneOrder,
  approval: ({ order }) => `Refund order ${order}?`,
  run: ({ order }, { info }) => `$${orderOf(info, order).dollars} is on its way.`,
});

export default Agent({
  id: "shop",
  instructions: "You help a customer of a tea shop with their orders. Look them up before you answer, and be brief.",
  tools: [listOrders, cancelOrder, refund],
});
