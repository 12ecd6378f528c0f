/** The scene in React Flow's terms. */

import { type Edge, MarkerType, type Node, type NodeHandle, Position } from "@xyflow/react";
import { type Box, boundsOf, grown, overlap } from "../graph/geometry";
import { findLanes, type Lane } from "../graph/routing";
import { type Card, GRANT, type Link, type NodeCard, onePerPair, PLAIN, type Scene } from "../graph/scene";

export type CardNode<C extends Card = Card> = Node<{ card: C; far: boolean }>;
/** `holes` surround the cards that lie within the frame but are no part of the loop. */
export type LoopNode = Node<{ start: NodeCard; holes: Box[] }>;
export type LinkEdge = Edge<{ link: Link; lane?: Lane }>;

const LOOP_MARGIN = 36;
const HOLE_MARGIN = 14;
const INERT = { selectable: false, draggable: false, focusable: false, deletable: false };
const ARROW = { type: MarkerType.ArrowClosed, width: 24, height: 24, markerUnits: "userSpaceOnUse" };

export function cardNodes({ cards }: Scene, boxes: Map<string, Box>, far: boolean): CardNode[] {
  return [...cards.values()].flatMap((card) => {
    const box = boxes.get(card.key);
    const type = card.kind === "node" && card.role === "note" ? "note" : card.kind;
    return box ? { id: card.key, type, handles: handlesOf(card), data: { card, far }, ...at(box) } : [];
  });
}

function at({ x, y, width, height }: Box) {
  return { position: { x, y }, width, height, measured: { width, height } };
}

function handlesOf(card: Card): NodeHandle[] {
  const middle = card.width / 2;
  if (card.kind === "container") return [handle(GRANT, "target", Position.Top, middle, 0)];
  return [
    ...card.inputs.map(({ name, y }) => handle(name, "target", Position.Left, 0, y)),
    ...card.outputs.map(({ name, y }) => handle(name, "source", Position.Right, card.width, y)),
    handle(GRANT, "source", Position.Bottom, middle, card.height),
  ];
}

function handle(id: string, type: NodeHandle["type"], position: Position, x: number, y: number): NodeHandle {
  return { id, type, position, x: x - 4, y: y - 4, width: 8, height: 8 };
}

/** A frame behind each loop's cards, wide enough to hold the frames of the loops inside it. */
export function loopNodes({ loops }: Scene, cards: CardNode[]): LoopNode[] {
  const boxOf = ({ position, width = 0, height = 0 }: CardNode) => ({ ...position, width, height });
  return loops.flatMap(({ start, members }) => {
    const inside = cards.filter((card) => members.has(card.id)).map(boxOf);
    if (!inside.length) return [];
    const depth = loops.filter((loop) => members.has(loop.start.key)).length;
    const frame = grown(boundsOf(inside), LOOP_MARGIN * depth);
    const holes = cards
      .filter((card) => !members.has(card.id) && overlap(boxOf(card), frame))
      .map((card) =>
        grown({ ...boxOf(card), x: card.position.x - frame.x, y: card.position.y - frame.y }, HOLE_MARGIN),
      );
    return {
      id: `loop:${start.key}`,
      type: "loop",
      zIndex: -depth,
      data: { start, holes },
      ...at(frame),
      ...INERT,
    };
  });
}

/** From afar, one wire stands for all that join the same two cards. */
export function linkEdges(scene: Scene, boxes: Map<string, Box>, far: boolean): LinkEdge[] {
  const links = far ? onePerPair(scene.links) : scene.links;
  const lanes = findLanes(scene, links, boxes);
  return links.map((link) => ({
    id: link.key,
    type: "link",
    source: link.source,
    target: link.target,
    sourceHandle: link.sourceHandle,
    targetHandle: link.targetHandle,
    markerEnd: link.targetHandle === PLAIN ? ARROW : undefined,
    selectable: !far,
    data: { link, lane: lanes.get(link.key) },
  }));
}
