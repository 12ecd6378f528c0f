import { ChevronLeft, ChevronRight, GitFork, Play, RotateCcw } from "lucide-react";
import { type CSSProperties, useEffect } from "react";
import { route } from "../api/client";
import type { Step, Thread } from "../api/types";
import { IconButton } from "../forms/IconButton";
import { fork, isLive, resume, rewind, useRun } from "../state/run";
import { attempt } from "../state/ui";
import { useFetched } from "../state/useFetched";

export function Timeline() {
  const thread = useRun((run) => run.thread);
  return (
    <footer className="timeline">
      {thread ? (
        <Scrubber key={thread.thread_id} thread={thread} />
      ) : (
        <span className="hint">Press Play to start a run.</span>
      )}
    </footer>
  );
}

function Scrubber({ thread }: { thread: Thread }) {
  const { thread_id, status, step: last } = thread;
  const cursor = useRun((run) => run.cursor);
  const step = cursor ?? last;
  // A rewind can end at the same step, with the same status.
  const record = useFetched<Step>(route`threads/${thread_id}/steps/${step}`, thread.updated_at);
  useEffect(() => useRun.setState({ record }), [record]);

  const pointAt = (wanted: number) => useRun.setState({ cursor: wanted < last ? wanted : null });
  const changed = record?.state.filter((entry) => entry.changed).map((entry) => entry.key) ?? [];
  const filled = { "--filled": `${(100 * step) / (last || 1)}%` } as CSSProperties;
  const isUnfinished = status !== "done" && !isLive(thread) && !thread.interrupts.length;
  const resumable = thread.unresumable === null;
  return (
    <>
      <span className="status" role="status" data-state={status}>
        {status}
      </span>
      <span className="position">
        Step <b>{step}</b> of {last}
      </span>
      <IconButton
        icon={ChevronLeft}
        label="Previous step"
        disabled={step <= 0}
        onClick={() => pointAt(step - 1)}
      />
      <input
        type="range"
        aria-label="Timeline"
        min={0}
        max={last}
        value={step}
        style={filled}
        onChange={({ target }) => pointAt(target.valueAsNumber)}
      />
      <IconButton
        icon={ChevronRight}
        label="Next step"
        disabled={step >= last}
        onClick={() => pointAt(step + 1)}
      />
      <span className="changed" title={changed.join(", ")}>
        {changed.length ? `Changed ${changed.join(", ")}` : record && "No change to the state"}
      </span>
      {cursor === null && isUnfinished ? (
        <button type="button" disabled={!resumable} onClick={() => attempt(resume)}>
          <Play size={14} /> Continue
        </button>
      ) : (
        <button
          type="button"
          disabled={!resumable || cursor === null}
          onClick={() => attempt(() => rewind(step))}
        >
          <RotateCcw size={14} /> Rewind here
        </button>
      )}
      <button type="button" disabled={!resumable} onClick={() => attempt(() => fork(step))}>
        <GitFork size={14} /> Fork here
      </button>
    </>
  );
}
