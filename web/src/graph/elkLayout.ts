/** Automatic layout. This module is loaded only when some card needs it, and ELK runs in a worker. */

import ELK, { type ElkNode } from "elkjs/lib/elk-api";
import workerUrl from "elkjs/lib/elk-worker.min.js?url";
import type { Point } from "../api/types";
import type { Card, Link } from "./scene";

const elk = new ELK({ workerUrl });

const OPTIONS = {
  "elk.algorithm": "layered",
  "elk.direction": "RIGHT",
  "elk.edgeRouting": "POLYLINE",
  "elk.spacing.nodeNode": "44",
  "elk.spacing.edgeEdge": "2",
  "elk.layered.cycleBreaking.strategy": "DEPTH_FIRST",
  "elk.layered.nodePlacement.bk.fixedAlignment": "BALANCED",
};

export async function layOut(cards: Card[], links: Link[]): Promise<Map<string, Point>> {
  const graph: ElkNode = {
    id: "graph",
    layoutOptions: {
      ...OPTIONS,
      "elk.layered.spacing.nodeNodeBetweenLayers": links.some((link) => link.label) ? "132" : "72",
    },
    children: cards.map(({ key, width, height }) => ({ id: key, width, height })),
    edges: links.map((link) => ({
      id: link.key,
      sources: [link.source],
      targets: [link.target],
    })),
  };
  const { children = [] } = await elk.layout(graph);
  return new Map(children.map(({ id, x = 0, y = 0 }) => [id, { x, y }]));
}
