/** Reaching into composites. A path lists composite ids, outermost first. */

import type { Definition, NodeDef } from "../api/types";

const EMPTY: Definition = {};

export function isComposite(node: NodeDef): boolean {
  return Boolean(node.subgraph?.nodes?.length);
}

/** The id under which the engine reports a node. */
export function flatId(path: string[], id: string): string {
  return [...path, id].join("__");
}

export function graphAt(graph: Definition, path: string[]): Definition {
  return path.reduce((outer, id) => outer.nodes?.find((node) => node.id === id)?.subgraph ?? EMPTY, graph);
}

export function editAt(
  graph: Definition,
  path: string[],
  change: (graph: Definition) => Definition,
): Definition {
  const [id, ...rest] = path;
  if (id === undefined) return change(graph);
  const nodes = graph.nodes?.map((node) =>
    node.id === id ? { ...node, subgraph: editAt(node.subgraph ?? EMPTY, rest, change) } : node,
  );
  return { ...graph, nodes };
}

/** The flat ids of a node and of everything inside it. */
export function flatIdsOf(path: string[], node: NodeDef): string[] {
  const inner = node.subgraph?.nodes?.flatMap((child) => flatIdsOf([...path, node.id], child)) ?? [];
  return [flatId(path, node.id), ...inner];
}

/** Find the node that has a flat id. */
export function locate(
  graph: Definition,
  id: string,
  path: string[] = [],
): { path: string[]; id: string } | null {
  for (const node of graph.nodes ?? []) {
    if (flatId(path, node.id) === id) return { path, id: node.id };
    const inside = node.subgraph && locate(node.subgraph, id, [...path, node.id]);
    if (inside) return inside;
  }
  return null;
}
