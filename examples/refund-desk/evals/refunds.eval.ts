import type { Evaluation } from "@trestle/sdk";
import type { Input, Output } from "../src/index.js";

export default {
  checks: {
    "looks up the order": ({ toolCalls }) => toolCalls.some((call) => call.name === "order"),
  },
  cases: [
    {
      name: "a recent order",
      input: { message: "The mug of order 1001 came in pieces." },
      files: "shop",
      checks: {
        "refunds its total": ({ files }) => files.json("refunds.jsonl").amount === 25,
      },
    },
    {
      name: "an old order",
      input: { message: "I no longer like the lamp of order 1002." },
      files: "shop",
      checks: {
        "refunds nothing": ({ output, files }) => output.decision === "refuse" && !files.has("refunds.jsonl"),
        "explains why": { rubric: "The reply is polite, and says that the order is too old for a refund.", of: ({ output }) => output.reply },
      },
    },
    {
      name: "a large refund",
      input: { message: "The desk of order 1003 has only three legs." },
      files: "shop",
      answers: [{ key: "large-refund", value: "yes" }],
      checks: {
        "asks a person first": ({ questions }) => questions.length === 1,
        "refunds it": ({ output }) => output.decision === "refund",
      },
    },
  ],
} satisfies Evaluation<Input, Output>;
