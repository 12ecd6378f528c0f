/** The open graph: its definition, what analysis says of it, undo and save. */

import { create } from "zustand";
import { post, request, route } from "../api/client";
import { parseExactly } from "../api/json";
import type { Definition, Outline, ServedGraph } from "../api/types";
import { remove } from "../graph/edits";
import { isCardKey } from "../graph/keys";
import { editAt, graphAt } from "../graph/nesting";
import { remember } from "./address";
import { notify, useUi } from "./ui";

const UNDO_DEPTH = 200;

interface Document extends Omit<ServedGraph, "name"> {
  /** Null for a scratch graph, which has no file. */
  name: string | null;
  saved: Definition;
  /** The definition that `outline` describes; it trails `definition` for a moment after an edit. */
  outlined: Definition;
  past: Definition[];
  future: Definition[];
  lastField: string | null;
}

const scratch = { name: "Untitled", eval_graph: false, nodes: [], edges: [] };

export const useDocument = create<Document>(() => ({
  name: null,
  kind: "dataflow",
  editable: true,
  revision: null,
  definition: scratch,
  saved: scratch,
  outlined: scratch,
  outline: { nodes: [], loops: [], problems: [] },
  past: [],
  future: [],
  lastField: null,
}));

let lastWanted = "";

/** Returns false if another graph was asked for meanwhile. */
export async function openGraph(name: string): Promise<boolean> {
  lastWanted = name;
  await saving;
  const graph = await request<ServedGraph>(route`graphs/${name}`, { parse: parseExactly });
  if (name !== lastWanted) return false;
  const { definition } = graph;
  const drawer = definition.nodes?.length ? useUi.getState().drawer : "palette";
  useDocument.setState({
    ...graph,
    saved: definition,
    outlined: definition,
    past: [],
    future: [],
    lastField: null,
  });
  useUi.setState({ path: [], selected: [], drawer });
  remember("graph", name);
  return true;
}

/** The graph on the canvas: the document, or the composite that is open. */
export function useOpenGraph(): Definition {
  const path = useUi((ui) => ui.path);
  return useDocument((document) => graphAt(document.definition, path));
}

export function isDirty({ definition, saved, editable }: Document): boolean {
  return editable && definition !== saved;
}

/** Change the graph on the canvas. Edits in a row to the same `field` are undone together. */
export function edit(change: (graph: Definition) => Definition, field: string | null = null) {
  const { definition, past, lastField } = useDocument.getState();
  const { path } = useUi.getState();
  const place = field === null ? null : JSON.stringify([path, field]);
  const continues = place !== null && place === lastField;
  show(editAt(definition, path, change), {
    past: continues ? past : [...past.slice(-UNDO_DEPTH), definition],
    future: [],
    lastField: place,
  });
}

export function removeFromGraph(keys: string[]) {
  edit((graph) => remove(graph, new Set(keys)));
  useUi.setState({ selected: [] });
}

export function undo() {
  const { definition, past, future } = useDocument.getState();
  const previous = past.at(-1);
  if (previous) travel(previous, past.slice(0, -1), [definition, ...future]);
}

export function redo() {
  const { definition, past, future } = useDocument.getState();
  const [next, ...rest] = future;
  if (next) travel(next, [...past, definition], rest);
}

/** The open composite may be gone there, and a selected wire's key may be another wire's. */
function travel(definition: Definition, past: Definition[], future: Definition[]) {
  show(definition, { past, future, lastField: null });
  useUi.setState(({ path, selected }) => ({
    path: path.length && !graphAt(definition, path).nodes ? [] : path,
    selected: selected.filter(isCardKey),
  }));
}

let saving: Promise<unknown> = Promise.resolve();

/** Saves take turns, since each needs the revision that the last one made. */
export function save(): Promise<void> {
  const saved = saving.then(write);
  saving = saved.catch(() => {});
  return saved;
}

async function write() {
  const { name, editable, definition, revision } = useDocument.getState();
  if (!editable) return;
  if (name === null) throw new Error("This graph has no file. Name one: wireloop serve my_graph.json");
  const body = { definition, revision };
  const stored = await request<{ revision: string }>(route`graphs/${name}`, { method: "PUT", body });
  if (useDocument.getState().name !== name) return;
  useDocument.setState({ revision: stored.revision, saved: definition, lastField: null });
}

function show(definition: Definition, history: Pick<Document, "past" | "future" | "lastField">) {
  useDocument.setState({ definition, ...history });
  refreshOutline().catch((error) => notify(error.message));
}

let outlining = false;

async function refreshOutline() {
  if (outlining || !useDocument.getState().editable) return;
  outlining = true;
  try {
    while (useDocument.getState().outlined !== useDocument.getState().definition) {
      const { definition, name } = useDocument.getState();
      const outline = await post<Outline>("outline", { definition });
      if (useDocument.getState().name === name) useDocument.setState({ outline, outlined: definition });
    }
  } finally {
    outlining = false;
  }
}
