/** Opening the page, and moving between graphs. */

import { request, route } from "./api/client";
import { recall } from "./state/address";
import { isDirty, openGraph, useDocument } from "./state/document";
import { openThread } from "./state/run";
import { loadCatalogue, loadServer } from "./state/server";
import { attempt, useUi } from "./state/ui";

/** Open the graph and thread that the address names, else the first graph and the current run. */
export async function start() {
  const { graphs, current_thread } = await loadServer();
  const graph = graphs.find((name) => name === recall("graph")) ?? graphs[0];
  if (graph === undefined) useUi.setState({ drawer: "palette" });
  else await openGraph(graph);
  attempt(async () => {
    const thread = recall("thread") ?? current_thread;
    await Promise.all([loadCatalogue(), thread !== null && reopen(thread)]);
  });
}

async function reopen(thread: string) {
  openThread(null);
  await request(route`threads/${thread}`);
  openThread(thread);
}

/** Returns false if the person would rather keep their unsaved edits. */
export async function switchGraph(name: string): Promise<boolean> {
  if (isDirty(useDocument.getState()) && !confirm("Discard your unsaved edits?")) return false;
  await openGraph(name);
  openThread(null);
  return true;
}
