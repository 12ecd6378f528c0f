/** What a node's type says about how it is shown. */

import { asText } from "../api/json";
import type { Definition, NodeDef } from "../api/types";
import { isComposite } from "./nesting";

export type Role = "block" | "pivot" | "boundary" | "viewer" | "model" | "composite" | "note" | "terminal";

/** The height of each viewer's picture. */
export const VIEWER_HEIGHT = new Map([
  ["imageViewer", 204],
  ["trajectoryViewer", 160],
  ["pointCloudViewer", 160],
  ["textViewer", 96],
  ["textScroll", 112],
  ["actionLog", 96],
  ["metrics", 72],
]);

const ROLES = new Map<string, Role>([
  ["iterIn", "pivot"],
  ["iterOut", "pivot"],
  ["graphIn", "boundary"],
  ["graphOut", "boundary"],
  ["llmCall", "model"],
  ["note", "note"],
  ["__start__", "terminal"],
  ["__end__", "terminal"],
]);

export function roleOf(node: NodeDef): Role {
  if (isComposite(node)) return "composite";
  return VIEWER_HEIGHT.has(node.type) ? "viewer" : (ROLES.get(node.type) ?? "block");
}

export function titleOf(item: { id: string; label?: string }): string {
  return item.label || item.id;
}

/** A state graph that declares no keys takes one whole value, which the page calls "input". */
export function takesAnyKeys(graph: Definition): boolean {
  return graph.input_keys?.length === 0;
}

/** The names of the values that a run of this graph takes. */
export function inputNames(graph: Definition): string[] {
  if (takesAnyKeys(graph)) return ["input"];
  if (graph.input_keys) return graph.input_keys;
  const fed = new Set(graph.edges?.map((edge) => edge.target));
  const inputs = graph.nodes?.filter((node) => node.type === "graphIn" && !fed.has(node.id)) ?? [];
  return [...new Set(inputs.map((node) => asText(node.config?.portName ?? "input")))];
}
