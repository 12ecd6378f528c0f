import { X } from "lucide-react";
import { useState } from "react";
import { parseLoosely } from "../api/json";
import type { Interrupt } from "../api/types";
import { LineInput } from "../forms/fields";
import { IconButton } from "../forms/IconButton";
import { answer, useRun } from "../state/run";
import { attempt, notify, useUi } from "../state/ui";
import { Value } from "../values/Value";

/** Whatever needs the person's attention, over the top of the canvas. */
export function Messages() {
  const notice = useUi((ui) => ui.notice);
  const thread = useRun((run) => run.thread);
  const trouble = useRun((run) => run.trouble);
  return (
    <div className="messages">
      {trouble && <p className="callout warning">{trouble}</p>}
      {notice && (
        <div className="callout error" role="alert">
          <span>{notice}</span>
          <IconButton icon={X} label="Dismiss" onClick={() => notify(null)} />
        </div>
      )}
      {thread?.error && <p className="callout error">{thread.error}</p>}
      {thread?.unresumable && (
        <p className="callout warning">This run cannot be resumed. {thread.unresumable}</p>
      )}
      {thread?.interrupts.map((interrupt) => (
        <Question key={interrupt.id} interrupt={interrupt} />
      ))}
    </div>
  );
}

function Question({ interrupt }: { interrupt: Interrupt }) {
  const [text, setText] = useState("");
  const [sending, setSending] = useState(false);

  /** A node's next question may have the same id, and must not inherit this answer. */
  async function send(value: unknown) {
    if (sending) return;
    setSending(true);
    await attempt(() => answer(interrupt.id, value).then(() => setText("")));
    setSending(false);
  }

  return (
    <form
      className="question"
      aria-label="Question"
      onSubmit={(event) => {
        event.preventDefault();
        send(parseLoosely(text));
      }}
    >
      <h3>{interrupt.node_id ?? "The run"} asks</h3>
      <Value value={interrupt.value} open />
      <div className="row">
        <LineInput
          aria-label="Answer"
          placeholder="An answer, as JSON or text"
          value={text}
          onChange={setText}
        />
        <button type="submit" className="primary" disabled={!text}>
          Send
        </button>
        <button type="button" title="Answer true" onClick={() => send(true)}>
          Yes
        </button>
        <button type="button" title="Answer false" onClick={() => send(false)}>
          No
        </button>
      </div>
    </form>
  );
}
