/** Opening the page, and moving between graphs. */

import { request, route } from "./api/client";
import { recall } from "./state/address";
import { isDirty, openGraph, useDocument } from "./state/document";
import { openThread, useRun } from "./state/run";
import { loadCatalogue, loadServer } from "./state/server";
import { attempt, useUi } from "./state/ui";

/** Open the graph and thread that the address names, else those of the current run, else the first graph. */
export async function start() {
  const { graphs, current_graph } = await loadServer();
  const graph = graphs.find((name) => name === recall("graph")) ?? current_graph ?? graphs[0];
  if (graph === undefined) useUi.setState({ drawer: "palette" });
  else await openGraph(graph);
  attempt(async () => {
    const thread = recall("thread");
    await Promise.all([loadCatalogue(), thread === null ? openCurrentRun() : reopen(thread)]);
  });
}

async function reopen(thread: string) {
  openThread(null);
  await request(route`threads/${thread}`);
  openThread(thread);
}

/** Another graph's run has no place on this canvas. */
async function openCurrentRun() {
  const { current_thread, current_graph } = await loadServer();
  const isOfThisGraph = current_graph === useDocument.getState().name;
  if (isOfThisGraph && useRun.getState().thread === null) openThread(current_thread);
}

/** Returns false if the person would rather keep their unsaved edits, or has since chosen another graph. */
export async function switchGraph(name: string): Promise<boolean> {
  if (isDirty(useDocument.getState()) && !confirm("Discard your unsaved edits?")) return false;
  if (!(await openGraph(name))) return false;
  openThread(null);
  await openCurrentRun();
  return true;
}
