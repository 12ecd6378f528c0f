/** Where each card goes: where it was saved, else where automatic layout puts it. */

import type { Point } from "../api/types";
import { layOut as inColumns } from "./columnLayout";
import { type Box, boundsOf, clearOf } from "./geometry";
import { type Card, onePerPair, type Scene } from "./scene";

const GAP = 16;
const MOST_FOR_ELK = 120;

/** The cards without a position. Programs save every node at the origin, which is no position either. */
export function unplaced(scene: Scene): Card[] {
  const cards = [...scene.cards.values()];
  const atOrigin = (card: Card) => card.saved?.x === 0 && card.saved.y === 0;
  const originIsShared = cards.filter(atOrigin).length > 1;
  return cards.filter((card) => !card.saved || (originIsShared && atOrigin(card)));
}

/** Lay out the nodes along their wires, with the containers in a row beneath. */
export async function arrange(scene: Scene, cards: Card[]): Promise<Map<string, Point>> {
  const nodes = cards.filter((card) => card.kind === "node");
  const keys = new Set(nodes.map((card) => card.key));
  const links = onePerPair(scene.links.filter((link) => keys.has(link.source) && keys.has(link.target)));
  const isPlain = nodes.length > MOST_FOR_ELK || !links.length;
  const positions = await (isPlain ? inColumns : (await import("./elkLayout")).layOut)(nodes, links);

  const placed = nodes.map(({ key, width, height }) => ({
    x: 0,
    y: 0,
    ...positions.get(key),
    width,
    height,
  }));
  const above = boundsOf([{ x: 0, y: 0, width: 0, height: 0 }, ...placed]);
  let x = above.width / 3;
  for (const card of cards.filter(({ kind }) => kind === "container")) {
    positions.set(card.key, { x, y: above.height + 5 * GAP });
    x += card.width + 3 * GAP;
  }
  return positions;
}

/** Boxes for the saved cards and, beneath them, for those in `arranged`. */
export function place(scene: Scene, arranged: Map<string, Point>): Map<string, Box> {
  const loose = new Set(unplaced(scene));
  const boxes = separate([...scene.cards.values()].filter((card) => !loose.has(card)));
  const saved = boxes.size ? boundsOf([...boxes.values()]) : null;
  const origin = saved ? { x: saved.x, y: saved.y + saved.height + 4 * GAP } : { x: 0, y: 0 };
  for (const { key, width, height } of loose) {
    const point = arranged.get(key);
    if (point) boxes.set(key, { x: origin.x + point.x, y: origin.y + point.y, width, height });
  }
  return boxes;
}

/** Other editors draw smaller cards, so a card that would be covered is shown just below the one above it. */
function separate(cards: Card[]): Map<string, Box> {
  const wanted = cards.map(({ key, saved, width, height }) => ({ key, x: 0, y: 0, ...saved, width, height }));
  const settled: typeof wanted = [];
  for (const box of wanted.sort((a, b) => a.y - b.y))
    settled.push({ ...box, y: clearOf(box, settled, GAP).y });
  return new Map(settled.map(({ key, x, y, width, height }) => [key, { x, y, width, height }]));
}
