/** Adding what the palette offers, by a click or a drop. */

import { useReactFlow } from "@xyflow/react";
import type { DragEvent } from "react";
import type { Definition, Point } from "../api/types";
import { addContainer, addLoop, addNode, freshId } from "../graph/edits";
import { CARD_WIDTH, clearOf, overlap } from "../graph/geometry";
import { containerKey, nodeKey } from "../graph/keys";
import { edit } from "../state/document";
import { useServer } from "../state/server";
import { useUi } from "../state/ui";

export const PALETTE_ITEM = "application/x-wireloop-item";
export const LOOP = "iterIn";
export const CONTAINER = "stateContainer";

function add(item: string, position: Point) {
  edit((graph) => {
    const [key, changed] = withItem(graph, item, { x: Math.round(position.x), y: Math.round(position.y) });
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

/** Add an item at the first free place in view. */
export function useAddInView(): (item: string) => void {
  const flow = useReactFlow();
  return (item) => {
    const view = document.querySelector(".canvas")?.getBoundingClientRect() ?? new DOMRect();
    const start = flow.screenToFlowPosition({ x: view.left + 48, y: view.top + view.height / 4 });
    const right = flow.screenToFlowPosition({ x: view.right, y: 0 }).x;
    const cards = flow.getNodes().filter((node) => node.type !== "loop");
    const taken = cards.map(({ position, width = 0, height = 0 }) => ({ ...position, width, height }));
    const box = { ...start, width: CARD_WIDTH, height: 120 };
    for (let x = start.x; x + CARD_WIDTH < right; x += CARD_WIDTH + 56) {
      if (!taken.some((other) => overlap({ ...box, x }, other))) return add(item, { x, y: start.y });
    }
    add(item, clearOf(box, taken, 40));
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
      add(event.dataTransfer.getData(PALETTE_ITEM), position);
    },
  };
}
