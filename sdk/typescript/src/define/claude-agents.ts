// Turns the agents of a plugin in Claude Code's layout into subagents.

import { Agent } from "./agent.js";
import { SANDBOX_TOOLS } from "./build.js";
import type { Report } from "./claude-servers.js";
import { field } from "./frontmatter.js";
import type { AgentTool, Capability } from "./types.js";

/** One of a plugin's agents. */
export interface PluginAgent {
  id: string;
  description: string;
  instructions: string;
  /** The sandbox's tools that it may use, and "skill" if it may load the plugin's skills. */
  tools: readonly string[];
}

const ALL = [...SANDBOX_TOOLS, "skill"];
const ALIASES = new Map([["ls", "glob"], ["multiedit", "edit"], ["notebookedit", "edit"], ["notebookread", "read"]]);

/** The names in a list, whether that is written with commas, brackets or dashes. A name keeps its "(pattern)". */
const namesIn = (list: string): string[] => list.match(/[A-Za-z*][\w*-]*(\([^)]*\))?/g) ?? [];

const ours = (name: string): string => ALIASES.get(name.toLowerCase()) ?? name.toLowerCase();

/** The tools that an agent's front matter allows. One that is allowed or denied only for a pattern is withheld whole. */
export function allowedTools(id: string, front: string | undefined, report: Report): string[] {
  const listed = field(front, "tools");
  const names = listed === "" || namesIn(listed).includes("*") ? ALL : namesIn(listed);
  const missing = names.filter((name) => !ALL.includes(ours(name)));
  if (missing.length > 0) report("plugin.unsupported", `its agent ${id} does without the tools ${missing.join(", ")}`);
  const allowed = [...names.map(ours), ...(field(front, "skills") ? ["skill"] : [])];
  const denied = namesIn(field(front, "disallowedTools")).map((name) => ours(name.replace(/\(.*/, "")));
  return ALL.filter((name) => allowed.includes(name) && !denied.includes(name));
}

/** Builds a subagent, with the plugin's skills and the sandbox that the author has handed over. */
export function subagent({ tools, ...options }: PluginAgent, skills: Capability, sandbox: Capability | undefined): AgentTool {
  let agent = Agent(options);
  if (tools.includes("skill")) agent = agent.use(skills);
  const hidden = SANDBOX_TOOLS.filter((name) => !tools.includes(name));
  if (!sandbox || hidden.length === SANDBOX_TOOLS.length) return agent;
  agent = agent.use(sandbox);
  return hidden.length === 0 ? agent : agent.before("turn", () => ({ tools: Object.fromEntries(hidden.map((name) => [name, false])) }));
}
