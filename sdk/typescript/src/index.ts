export { agent } from "./agent.js";
export { artifacts } from "./artifacts.js";
export { auth, parallel, phase, runtime, secrets, shell, usage } from "./calls.js";
export { computer } from "./computer.js";
export { HostError, isRunFatal, RUN_FATAL_CODES, type HostErrorData } from "./errors.js";
export { fresh, step } from "./step.js";
export { installTestHost, type TestHost, type TestHostStubs } from "./testing.js";
export { humanInput, sleep, workflows } from "./waits.js";
export type * from "./types.js";
