// The types of an `evals/*.eval.ts` file, whose default export is an Evaluation. `trestle eval` runs it.

/* eslint-disable @typescript-eslint/no-explicit-any -- A file that names no types must still be able to look into its values. */

/** Some cases, and what holds for all of them. */
export interface Evaluation<Input = any, Output = any> {
  cases: EvalCase<Input, Output>[];
  /** Checks for every case that expects no error. A case's own of the same name takes its place. */
  checks?: EvalChecks<Input, Output>;
  /** Hosts outside the run to which these cases may write, spelt as in `egress.allow`. */
  allowWrites?: string[];
}

/** One input, and what a good run makes of it. */
export interface EvalCase<Input = any, Output = any> {
  /** One line, which no other case of the package has. A baseline knows the case by it. */
  name: string;
  input?: Input;
  /** What the workspace starts with: contents by their paths, or a directory, named from this file. */
  files?: Record<string, string | Uint8Array> | string;
  /** A question that none of these fits fails the case. */
  answers?: EvalAnswer[];
  /** The run must fail with this code. Otherwise it must complete. */
  expectError?: string;
  checks?: EvalChecks<Input, Output>;
}

/** Answers the questions that it fits. A question gets the first that fits and that its run has not used, or else the last that fits. */
export interface EvalAnswer {
  /** Fits only a question with this key. For an approval, that is the tool's name. */
  key?: string;
  /** Fits only a question whose prompt holds this text. */
  prompt?: string;
  /** A list is for a multiselect. */
  value: string | string[];
  /** For a multiselect: a value that is not an option. */
  other?: string;
}

/** Checks by their names. A function passes only by returning true. */
export type EvalChecks<Input = any, Output = any> = Record<
  string,
  ((run: EvalRun<Input, Output>) => boolean | Promise<boolean>) | EvalRubric<Input, Output>
>;

/** A check that a model judges, with a score from 1 to 5. */
export interface EvalRubric<Input = any, Output = any> {
  /** What a good result is like. */
  rubric: string;
  /** Picks what the judge is shown beside the input. The default is the output. */
  of?: (run: EvalRun<Input, Output>) => unknown;
  /** The least score that passes. The default is 4. */
  minScore?: 2 | 3 | 4 | 5;
}

/** What a check is given. The lists and the usage cover the run's children too. */
export interface EvalRun<Input = any, Output = any> {
  id: string;
  input: Input;
  /** Null if the run failed. */
  output: Output;
  error: { code: string; message: string } | null;
  files: EvalFiles;
  /** The calls that agents made, in order. */
  toolCalls: EvalToolCall[];
  /** The paths of the nodes that a flow began. */
  nodes: string[];
  questions: { key: string; prompt: string }[];
  /** The writes and connections that were refused. Equal ones are listed once. */
  refused: { method: string; host: string; reason: string }[];
  usage: { usd: number; tokens: number; modelCalls: number };
  seconds: number;
}

/** The workspace as the run left it. Reading a file that is not there throws. */
export interface EvalFiles {
  /** Sorted. */
  paths(): string[];
  /** True for a file, and for a directory that holds one. It throws for an absolute path, and in `.git` or `node_modules`. */
  has(path: string): boolean;
  text(path: string): string;
  json(path: string): any;
  bytes(path: string): Uint8Array;
}

/** One call of a tool by an agent. */
export interface EvalToolCall {
  name: string;
  /** The arguments, or their text if that is no JSON. */
  input: any;
  /** What the model was told, cut at 32,000 characters. Only one of these is set. */
  result?: string;
  error?: string;
  /** The agent's name, or else its ID, and the slug of its workflow. */
  agent: string;
  workflow: string;
}
