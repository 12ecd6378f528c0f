/** The open thread as the server reports it, and the controls that steer it. */

import { create } from "zustand";
import { listen, post, route } from "../api/client";
import { parseLoosely } from "../api/json";
import type { Activity, Step, Thread, ThreadUpdate } from "../api/types";
import { inputNames } from "../graph/nodes";
import { remember } from "./address";
import { useDocument } from "./document";

interface Run {
  thread: Thread | null;
  activity: Map<string, Activity>;
  linkUp: boolean;
  /** The step that the timeline points at; null follows the run. */
  cursor: number | null;
  /** The journal's record of that step, or of the latest. */
  record: Step | null;
  delayMs: number;
  /** As typed. A state graph that declares no keys has one, named "input". */
  inputs: Record<string, string>;
}

const noThread = { thread: null, activity: new Map(), linkUp: true, cursor: null, record: null };

export const useRun = create<Run>(() => ({ ...noThread, delayMs: 200, inputs: {} }));

let stopListening = () => {};

export function openThread(id: string | null) {
  stopListening();
  useRun.setState(noThread);
  remember("thread", id);
  if (id === null) return;
  stopListening = listen(route`ws/threads/${id}`, applyUpdate, (linkUp) => useRun.setState({ linkUp }));
}

function applyUpdate({ reset, thread, nodes }: ThreadUpdate) {
  const activity = new Map(reset ? [] : useRun.getState().activity);
  for (const node of nodes) activity.set(node.node_id, node);
  useRun.setState({ thread, activity });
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
  const started = await post<Thread>("threads", { ...runOptions(), inputs: typedInputs(), steps });
  openThread(started.thread_id);
}

export function resume(options: { from_step?: number | null; steps?: number | null } = {}) {
  return steer("resume", { ...runOptions(), ...options });
}

export function rewind(step: number) {
  return resume({ from_step: step, steps: 0 });
}

export async function fork(step: number) {
  const forked = await steer("fork", { ...runOptions(), from_step: step, steps: 0 });
  openThread(forked.thread_id);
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
  const { kind, definition } = useDocument.getState();
  const { inputs } = useRun.getState();
  if (kind === "state" && !definition.input_keys?.length) return parseLoosely(inputs.input || "{}");
  const given = inputNames(definition).filter((name) => inputs[name]);
  return Object.fromEntries(given.map((name) => [name, parseLoosely(inputs[name] ?? "")]));
}
