/** Adding what the palette offers, by a click or a drop. */

import { type ReactFlowInstance, useReactFlow } from "@xyflow/react";
import type { DragEvent } from "react";
import type { Definition, Point } from "../api/types";
import { addContainer, addLoop, addNode, freshId, LOOP_SPAN, moveCards } from "../graph/edits";
import { CARD_WIDTH, clearOf, overlap } from "../graph/geometry";
import { containerKey, nodeKey } from "../graph/keys";
import { edit } from "../state/document";
import { useServer } from "../state/server";
import { useUi } from "../state/ui";
import { FIT } from "./useStayFitted";

export const PALETTE_ITEM = "application/x-wireloop-item";
export const LOOP = "iterIn";
export const CONTAINER = "stateContainer";

/** Every position is saved, or automatic layout would move the other cards beneath the new one. */
function add(flow: ReactFlowInstance, item: string, position: Point) {
  const positions = new Map(flow.getNodes().map((node) => [node.id, node.position]));
  edit((graph) => {
    const [key, changed] = withItem(moveCards(graph, positions), item, {
      x: Math.round(position.x),
      y: Math.round(position.y),
    });
    useUi.setState({ selected: [key] });
    return changed;
  });
}

function withItem(graph: Definition, item: string, position: Point): [string, Definition] {
  if (item === CONTAINER) {
    const id = freshId("state", graph.containers);
    return [containerKey(id), addContainer(graph, id, position)];
  }
  const id = freshId(item, graph.nodes);
  if (item === LOOP) return [nodeKey(id), addLoop(graph, id, position)];
  const type = useServer.getState().types.get(item);
  return [nodeKey(id), type ? addNode(graph, id, type, position) : graph];
}

/** Add an item at the first free place in view. If there is none, the view widens. */
export function useAddInView(): (item: string) => void {
  const flow = useReactFlow();
  return (item) => {
    const view = document.querySelector(".canvas")?.getBoundingClientRect() ?? new DOMRect();
    const start = flow.screenToFlowPosition({ x: view.left + 48, y: view.top + view.height / 4 });
    const corner = flow.screenToFlowPosition({ x: view.right, y: view.bottom });
    const cards = flow.getNodes().filter((node) => node.type !== "loop");
    const taken = cards.map(({ position, width = 0, height = 0 }) => ({ ...position, width, height }));
    const box = { ...start, width: CARD_WIDTH + (item === LOOP ? LOOP_SPAN : 0), height: 120 };
    for (let x = start.x; x + box.width < corner.x; x += CARD_WIDTH + 56) {
      if (!taken.some((other) => overlap({ ...box, x }, other))) return add(flow, item, { x, y: start.y });
    }
    const below = clearOf(box, taken, 40);
    add(flow, item, below);
    if (below.x + box.width > corner.x || below.y + box.height > corner.y)
      requestAnimationFrame(() => flow.fitView(FIT));
  };
}

export function useDropTarget() {
  const flow = useReactFlow();
  return {
    onDragOver(event: DragEvent) {
      if (event.dataTransfer.types.includes(PALETTE_ITEM)) event.preventDefault();
    },
    onDrop(event: DragEvent) {
      const position = flow.screenToFlowPosition({ x: event.clientX, y: event.clientY });
      add(flow, event.dataTransfer.getData(PALETTE_ITEM), position);
    },
  };
}
