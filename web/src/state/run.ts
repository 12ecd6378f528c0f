/** The open thread as the server reports it, and the controls that steer it. */

import { create } from "zustand";
import { listen, post, route } from "../api/client";
import { parseLoosely } from "../api/json";
import type { Activity, Step, Thread, ThreadUpdate } from "../api/types";
import { inputNames, takesAnyKeys } from "../graph/nodes";
import { remember } from "./address";
import { useDocument } from "./document";

interface Run {
  thread: Thread | null;
  activity: Map<string, Activity>;
  /** Why the thread's socket is down, if it is. */
  trouble: string | null;
  /** Its first update has yet to come. */
  opening: boolean;
  /** The step that the timeline points at; null follows the run. */
  cursor: number | null;
  /** The journal's record of that step, or of the latest. */
  record: Step | null;
  delayMs: number;
  /** As typed. */
  inputs: Record<string, string>;
}

const noThread = { thread: null, activity: new Map(), trouble: null, cursor: null, record: null };

export const useRun = create<Run>(() => ({ ...noThread, opening: false, delayMs: 200, inputs: {} }));

let stopListening = () => {};

export function openThread(id: string | null) {
  stopListening();
  useRun.setState({ ...noThread, opening: id !== null });
  remember("thread", id);
  if (id === null) return;
  stopListening = listen(route`ws/threads/${id}`, applyUpdate, (trouble) =>
    useRun.setState({ trouble, opening: false }),
  );
}

function applyUpdate({ reset, thread, nodes }: ThreadUpdate) {
  const activity = new Map(reset ? [] : useRun.getState().activity);
  for (const node of nodes) activity.set(node.node_id, node);
  // Someone else may have rewound the thread to before the step that is looked at.
  const { cursor } = useRun.getState();
  useRun.setState({
    thread,
    activity,
    trouble: null,
    opening: false,
    cursor: cursor !== null && cursor < thread.step ? cursor : null,
  });
}

/** What a node last did, or what it did in the step that the timeline points at. */
export function activityOf({ activity, cursor, record }: Run, id: string): Activity | undefined {
  return cursor === null ? activity.get(id) : record?.firings.findLast((firing) => firing.node_id === id);
}

export function isLive(thread: Thread | null): boolean {
  return thread?.status === "running" || thread?.status === "paused";
}

/** Go on from where the timeline points, or start a new thread if there is nothing to go on with. */
export async function play(steps: number | null = null) {
  const { thread, cursor } = useRun.getState();
  if (cursor !== null || thread?.status === "paused") return resume({ from_step: cursor, steps });
  await begin(() => post("threads", { ...runOptions(), inputs: typedInputs(), steps }));
}

let beginning = false;

/** Have the server make a thread, and open it. A double click makes one, since a second would run unseen. */
async function begin(makeThread: () => Promise<Thread>) {
  if (beginning || useRun.getState().opening) return;
  const { name } = useDocument.getState();
  beginning = true;
  try {
    const { thread_id } = await makeThread();
    if (useDocument.getState().name === name) openThread(thread_id);
  } finally {
    beginning = false;
  }
}

export function resume(options: { from_step?: number | null; steps?: number | null } = {}) {
  return steer("resume", { ...runOptions(), ...options });
}

export function rewind(step: number) {
  return resume({ from_step: step, steps: 0 });
}

export function fork(step: number) {
  return begin(() => steer("fork", { ...runOptions(), from_step: step, steps: 0 }));
}

export function answer(interruptId: string, value: unknown) {
  return steer("answer", { ...runOptions(), interrupt_id: interruptId, answer: value });
}

export async function steer(action: string, body: object = {}): Promise<Thread> {
  const id = useRun.getState().thread?.thread_id ?? "";
  const thread = await post<Thread>(route`threads/${id}/${action}`, body);
  useRun.setState({ cursor: null });
  return thread;
}

function runOptions() {
  const { name, editable, definition } = useDocument.getState();
  const step_delay_ms = useRun.getState().delayMs;
  return { graph: name, definition: editable ? definition : null, step_delay_ms, current: true };
}

function typedInputs(): unknown {
  const { definition } = useDocument.getState();
  const { inputs } = useRun.getState();
  if (takesAnyKeys(definition)) return parseLoosely(inputs.input || "{}");
  const given = inputNames(definition).filter((name) => inputs[name]);
  return Object.fromEntries(given.map((name) => [name, parseLoosely(inputs[name] ?? "")]));
}
