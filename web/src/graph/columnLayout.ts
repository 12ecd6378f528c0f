/** A plain layout in linear time, for graphs so large that ELK would keep the person waiting. */

import type { Point } from "../api/types";
import { CARD_WIDTH } from "./geometry";
import type { Card, Link } from "./scene";

const PITCH = CARD_WIDTH + 72;
const GAP = 44;

/** Cards stand in columns by their depth; tall columns and long rows fold to about a screen's shape. */
export function layOut(cards: Card[], links: Link[]): Map<string, Point> {
  const area = cards.reduce((sum, card) => sum + PITCH * (card.height + GAP), 0);
  const [widest, tallest] = [Math.sqrt(area * 3), Math.sqrt(area / 2)];
  const positions = new Map<string, Point>();
  let [x, top, bottom] = [0, 0, 0];
  for (const column of columnsOf(cards, links)) {
    if (x > widest) [x, top] = [0, bottom + GAP];
    let y = top;
    for (const card of column) {
      if (y - top > tallest) [x, y] = [x + PITCH, top];
      positions.set(card.key, { x, y });
      y += card.height + GAP;
      bottom = Math.max(bottom, y);
    }
    x += PITCH;
  }
  return positions;
}

/** Each column holds the cards whose sources all stand further left. A cycle is cut at its first card. */
function* columnsOf(cards: Card[], links: Link[]): Generator<Card[]> {
  const left = new Map(cards.map((card) => [card.key, { card, sources: 0 }]));
  const leaving = Map.groupBy(links, (link) => link.source);
  for (const [key, entering] of Map.groupBy(links, (link) => link.target)) {
    const entry = left.get(key);
    if (entry) entry.sources = entering.length;
  }
  let column = [...left.values()].filter((entry) => !entry.sources).map((entry) => entry.card);
  for (const { card: first } of left.values()) {
    while (left.has(first.key)) {
      if (!column.length) column = [first];
      yield column;
      for (const card of column) left.delete(card.key);
      const reached = column
        .flatMap((card) => leaving.get(card.key) ?? [])
        .flatMap((link) => left.get(link.target) ?? []);
      column = reached.filter((entry) => --entry.sources === 0).map((entry) => entry.card);
    }
  }
}
