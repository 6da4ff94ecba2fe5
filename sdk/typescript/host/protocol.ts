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
  WorkerMessageJson as WorkerMessage,
} from "../gen/trestle/host/v1/host_pb.js";
