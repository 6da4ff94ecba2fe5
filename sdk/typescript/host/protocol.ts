// trestle.host.v1 in its JSON form, which leaves out a field at its zero value.

export type {
  AgentCallJson as AgentCall,
  AttachmentJson as Attachment,
  CallJson as Call,
  FailureJson as Failure,
  FinishJson as Finish,
  InlineToolJson as InlineTool,
  McpServerJson as McpServer,
  ProgramMessageJson as ProgramMessage,
  ReplyJson as Reply,
  SessionCallJson as SessionCall,
  ShellCallJson as ShellCall,
  StartJson as Start,
  ToolCallJson as ToolCall,
  ToolResultJson as ToolResult,
  WorkerMessageJson as WorkerMessage,
} from "../gen/trestle/host/v1/host_pb.js";
export type {
  AliveJson as Alive,
  EffectJson as Effect,
  PrefetchedJson as Prefetched,
  ProcessCallJson as ProcessCall,
  RequestCallJson as RequestCall,
  TapeJson as TapePart,
  UnrecordedCallJson as UnrecordedCall,
} from "../gen/trestle/host/v1/effect_pb.js";
