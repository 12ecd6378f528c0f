import { useState } from "react";
import { route } from "../api/client";
import type { ThreadEntry } from "../api/types";
import { Section } from "../forms/Section";
import { switchGraph } from "../start";
import { useDocument } from "../state/document";
import { openThread, useRun } from "../state/run";
import { useServer } from "../state/server";
import { attempt } from "../state/ui";
import { useFetched } from "../state/useFetched";

const PAGE = 50;
const when = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function Threads() {
  const open = useRun((run) => run.thread);
  const [limit, setLimit] = useState(PAGE);
  const listed = useFetched<{ threads: ThreadEntry[] }>(
    route`threads?limit=${limit}`,
    `${open?.thread_id} ${open?.status}`,
  );
  const threads = listed?.threads.map((entry) => (entry.thread_id === open?.thread_id ? open : entry));
  return (
    <aside className="drawer" aria-label="Threads">
      <Section title="Threads">
        {threads?.length === 0 && <p className="hint">Nothing has run yet.</p>}
        {threads?.map((entry) => (
          <button
            type="button"
            key={entry.thread_id}
            className="item thread"
            aria-current={entry === open}
            onClick={() => attempt(() => show(entry))}
          >
            <span className="code">{entry.thread_id}</span>
            <span className="status" data-state={entry.status}>
              {entry.status}
            </span>
            <small>{[entry.graph, `step ${entry.step}`].filter(Boolean).join(" · ")}</small>
            <small>{when.format(new Date(entry.updated_at))}</small>
          </button>
        ))}
        {threads?.length === limit && (
          <button type="button" className="quiet" onClick={() => setLimit(limit + PAGE)}>
            Show more
          </button>
        )}
      </Section>
    </aside>
  );
}

async function show({ graph, thread_id }: ThreadEntry) {
  const isElsewhere =
    graph !== null && graph !== useDocument.getState().name && useServer.getState().graphs.includes(graph);
  if (isElsewhere && !(await switchGraph(graph))) return;
  openThread(thread_id);
}
