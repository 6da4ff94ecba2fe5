import { readdir, readFile } from "node:fs/promises";
import { Agent, Chain, Loop, Map, Parallel, sandbox, Switch, tool } from "@trestle/sdk/define";

interface Task {
  file: string;
  goal: string;
}

const planner = Agent({
  id: "planner",
  instructions: "Split the feature into JavaScript modules that can be written side by side.",
  outputSchema: {
    type: "object",
    properties: {
      tasks: { type: "array", items: { type: "object", properties: { file: { type: "string" }, goal: { type: "string" } }, required: ["file", "goal"] } },
    },
    required: ["tasks"],
  },
});

const coder = Agent({ id: "coder", instructions: "Write the file that you are asked for." }).use(sandbox());

const untilItParses = Loop<Task>({
  id: "attempt",
  run: coder,
  async verify({ input }, ctx) {
    const checked = await ctx.sandbox?.bash({ command: `node --check '${input.file.replaceAll("'", "")}'` });
    return checked?.startsWith("exit code 0") ? { pass: true } : { pass: false, feedback: `${input.file} does not parse:\n${checked}` };
  },
  decide({ input, verdict, iteration }) {
    if (verdict.pass) return { output: input.file };
    if (iteration === 3) throw new Error(`gave up on ${input.file}`);
    return { input: verdict.feedback };
  },
});

const reviewer = Agent({
  id: "reviewer",
  instructions: "Read these files, and say whether releasing them is risky.",
  outputSchema: { type: "object", properties: { risky: { type: "boolean" } }, required: ["risky"] },
}).use(sandbox());

const countLines = tool({
  name: "count_lines",
  input: { type: "array", items: { type: "string" } },
  effects: "read",
  async run(files: string[]) {
    const texts = await Promise.all(files.map((file) => readFile(file, "utf8")));
    return texts.join("").split("\n").length - 1;
  },
});

const release = tool({
  name: "release",
  input: { type: "object" },
  effects: "write",
  approval: ({ size }: { size: number }) => `Release ${size} new lines?`,
  async run() {
    const released = (await readdir(".")).filter((name) => name.endsWith(".mjs")).sort();
    console.log(`Released ${released.join(", ")}.`);
    return { released };
  },
});

const hold = tool({ name: "hold", input: { type: "object" }, effects: "read", run: () => ({ released: [] }) });

export default Chain({
  id: "ship",
  steps: [
    planner,
    Map({ id: "build", over: (plan: { tasks: Task[] }) => plan.tasks, each: untilItParses }),
    Parallel({ id: "checks", branches: { review: reviewer, size: countLines } }),
    Switch({ id: "decide", on: ({ review }) => (review.risky ? "risky" : "safe"), cases: { safe: release, risky: hold } }),
  ],
});
