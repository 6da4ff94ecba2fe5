// The API's messages and methods, as generated from proto/. In JSON a field at
// its zero value is left out, and a 64-bit number is a string.

import type { ArtifactService } from "#gen/artifact/v1/artifact_pb.js";
import type { EnvironmentService } from "#gen/auth/v1/environment_pb.js";
import type { InferenceService } from "#gen/auth/v1/inference_pb.js";
import type { KeyService } from "#gen/auth/v1/key_pb.js";
import type { SecretService } from "#gen/auth/v1/secret_pb.js";
import type { VariableService } from "#gen/auth/v1/variable_pb.js";
import type { WebhookService } from "#gen/auth/v1/webhook_pb.js";
import type { ComputerService } from "#gen/computer/v1/computer_pb.js";
import type { GateService } from "#gen/runner/v1/gate_pb.js";
import type { RunService } from "#gen/runner/v1/run_pb.js";
import type { ScheduleService } from "#gen/runner/v1/schedule_pb.js";
import type { UsageService } from "#gen/runner/v1/usage_pb.js";
import type { WorkerService } from "#gen/runner/v1/worker_pb.js";
import type { WorkflowService } from "#gen/runner/v1/workflow_pb.js";
import type { WorkspaceService } from "#gen/runner/v1/workspace_pb.js";
import type { DescMessage, MessageJsonType } from "@bufbuild/protobuf";

export type { RoleJson as Role } from "#gen/api/v1/access_pb.js";
export type { ErrorJson as Failure } from "#gen/api/v1/error_pb.js";
export type { UsageJson as Usage } from "#gen/api/v1/usage_pb.js";
export type { ProviderJson as Provider } from "#gen/auth/v1/inference_pb.js";
export type { SecretBindingJson as Binding } from "#gen/auth/v1/secret_pb.js";
export type { VariableJson as Variable } from "#gen/auth/v1/variable_pb.js";
export type { PresetJson as Preset } from "#gen/auth/v1/webhook_pb.js";
export type { ChannelJson as Channel, EventJson as RunEvent } from "#gen/runner/v1/event_pb.js";
export type { GateJson as Gate } from "#gen/runner/v1/gate_pb.js";
export type { RunJson as Run } from "#gen/runner/v1/run_pb.js";
export type { ScheduleJson as Schedule } from "#gen/runner/v1/schedule_pb.js";
export type { RunStatusJson as RunStatus } from "#gen/runner/v1/status_pb.js";
export type { UsageSumJson as UsageSum } from "#gen/runner/v1/usage_pb.js";
export type { WorkerJson as Worker } from "#gen/runner/v1/worker_pb.js";
export type { VersionJson as Version, WorkflowJson as Workflow } from "#gen/runner/v1/workflow_pb.js";
export type { WorkspaceJson as Workspace, WorkspaceSaveJson as WorkspaceSave } from "#gen/runner/v1/workspace_pb.js";

type MethodsOf<Prefix extends string, Service extends { method: object }> = {
  [Name in keyof Service["method"] & string as `${Prefix}/${Capitalize<Name>}`]: Service["method"][Name];
};

type Methods = MethodsOf<"artifact.Artifact", typeof ArtifactService> &
  MethodsOf<"auth.Environment", typeof EnvironmentService> &
  MethodsOf<"auth.Inference", typeof InferenceService> &
  MethodsOf<"auth.Key", typeof KeyService> &
  MethodsOf<"auth.Secret", typeof SecretService> &
  MethodsOf<"auth.Variable", typeof VariableService> &
  MethodsOf<"auth.Webhook", typeof WebhookService> &
  MethodsOf<"computer.Computer", typeof ComputerService> &
  MethodsOf<"runner.Gate", typeof GateService> &
  MethodsOf<"runner.Run", typeof RunService> &
  MethodsOf<"runner.Schedule", typeof ScheduleService> &
  MethodsOf<"runner.Usage", typeof UsageService> &
  MethodsOf<"runner.Worker", typeof WorkerService> &
  MethodsOf<"runner.Workflow", typeof WorkflowService> &
  MethodsOf<"runner.Workspace", typeof WorkspaceService>;

type JsonOf<Schema> = Schema extends DescMessage ? MessageJsonType<Schema> : never;

/** A method's name, such as "runner.Run/GetRun". */
export type Method = keyof Methods;
export type Request<M extends Method> = JsonOf<Methods[M]["input"]>;
export type Answer<M extends Method> = JsonOf<Methods[M]["output"]>;
