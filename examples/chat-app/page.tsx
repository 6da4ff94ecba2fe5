// The chat page. It talks to Trestle itself, with a token from the back end.

import { useChat } from "@ai-sdk/react";
import { DefaultChatTransport, getToolName, isToolUIPart, type UIMessage } from "ai";
import type { ReactNode } from "react";
import { createRoot } from "react-dom/client";

type Message = UIMessage<{ status?: string }>;
type Approve = (id: string, approved: boolean) => void;

async function json<T>(request: Promise<Response>): Promise<T> {
  const response = await request;
  if (!response.ok) throw new Error(await response.text());
  return (await response.json()) as T;
}

const grant = (): Promise<{ id: string; token: string; url: string }> => json(fetch("/token", { method: "POST" }));
// Each request gets a fresh token, so the page may stay open for longer than one lasts.
const headers = async (): Promise<Record<string, string>> => ({ Authorization: `Bearer ${(await grant()).token}` });

function Part({ part, approve }: { part: Message["parts"][number]; approve: Approve }): ReactNode {
  if (part.type === "text") return <p>{part.text}</p>;
  if (!isToolUIPart(part)) return null;
  if (part.state !== "approval-requested") {
    const outcomes: Record<string, string> = { "output-available": "done", "output-denied": "declined", "output-error": "not done" };
    return <small>{`${getToolName(part)}: ${outcomes[part.state] ?? "under way"}`}</small>;
  }
  return (
    <p>
      {part.approval.requestReason} <button onClick={() => approve(part.approval.id, true)}>Yes</button>{" "}
      <button onClick={() => approve(part.approval.id, false)}>No</button>
    </p>
  );
}

function Chat({ id, api, history }: { id: string; api: string; history: Message[] }): ReactNode {
  const { messages, status, error, sendMessage, resumeStream, addToolApprovalResponse } = useChat<Message>({
    id,
    messages: history,
    resume: true,
    transport: new DefaultChatTransport({ api, headers }),
    sendAutomaticallyWhen: ({ messages }) => messages.some(({ parts }) => parts.some((part) => isToolUIPart(part) && part.state === "approval-responded")),
  });
  const waits = messages.at(-1)?.metadata?.status === "awaiting_input";
  const busy = status === "submitted" || status === "streaming";
  return (
    <>
      {messages.map((message) => (
        <section key={message.id} className={message.role}>
          {message.parts.map((part, i) => (
            <Part key={i} part={part} approve={(id, approved) => void addToolApprovalResponse({ id, approved })} />
          ))}
        </section>
      ))}
      {waits && busy && <p role="status">Waiting for our team…</p>}
      {error && (
        <p role="alert">
          {error.message} <button onClick={() => void resumeStream()}>Reconnect</button>
        </p>
      )}
      <form action={(form) => void sendMessage({ text: form.get("text") as string })}>
        <label>
          Message <input name="text" required autoComplete="off" />
        </label>
        <button disabled={busy || waits}>Send</button>
      </form>
    </>
  );
}

const root = createRoot(document.getElementById("chat") as HTMLElement);
try {
  const { id, url } = await grant();
  const api = `${url}/chat/v1`;
  root.render(<Chat id={id} api={api} history={await json(fetch(`${api}/${id}/messages`, { headers: await headers() }))} />);
} catch (error) {
  root.render(<p role="alert">{`${String(error)}. Is Trestle up, and does \`trestle origins\` list ${location.origin}?`}</p>);
}
