/** The paths of wires. One that passed behind a card would seem to end there, so it takes a free lane instead. */

import type { Point } from "../api/types";
import type { Box } from "./geometry";
import { type Link, type Scene, socketOf } from "./scene";

/** How far a wire runs straight from its port before it may turn. */
const STUB = 22;
const CLEARANCE = 12;
const LANE_WIDTH = 7;
const CORNER = 14;

export interface Lane {
  y: number;
  /** Staggers the turns of wires that run side by side. */
  stub: number;
}

type Stretch = { from: number; to: number; top: number; bottom: number; signal?: string };

/** A lane for each wire that leads backward or whose curve would cross a card. */
export function findLanes(scene: Scene, links: Link[], boxes: Map<string, Box>): Map<string, Lane> {
  const cards = [...boxes.values()];
  const taken: Stretch[] = cards.map(({ x, y, width, height }) => ({
    from: x,
    to: x + width,
    top: y - CLEARANCE,
    bottom: y + height + CLEARANCE,
  }));
  const lanes = new Map<string, Lane>();
  for (const link of links) {
    const ends = endsOf(link, scene, boxes);
    if (!ends || isClear(...ends, cards)) continue;
    const [start, end] = ends;
    const [from, to] = [Math.min(start.x + STUB, end.x - STUB), Math.max(start.x + STUB, end.x - STUB)];
    // Wires from one port carry one value, so they may share a lane.
    const signal = `${link.source} ${link.sourceHandle}`;
    const inTheWay = taken.filter((other) => other.from < to && from < other.to && other.signal !== signal);
    const y = freeLevel(inTheWay, start.y, end.y);
    taken.push({ from, to, top: y - LANE_WIDTH, bottom: y + LANE_WIDTH, signal });
    lanes.set(link.key, { y, stub: STUB + 4 * (lanes.size % 4) - 4 });
  }
  return lanes;
}

function endsOf(link: Link, { cards }: Scene, boxes: Map<string, Box>): [Point, Point] | null {
  const [source, target] = [boxes.get(link.source), boxes.get(link.target)];
  const output = socketOf(cards.get(link.source), "outputs", link.sourceHandle);
  const input = socketOf(cards.get(link.target), "inputs", link.targetHandle);
  if (!source || !target || !output || !input) return null;
  return [
    { x: source.x + source.width, y: source.y + output.y },
    { x: target.x, y: target.y + input.y },
  ];
}

function isClear(start: Point, end: Point, cards: Box[]): boolean {
  if (end.x < start.x + STUB) return false;
  const levelAt = (x: number) => {
    const along = Math.min(1, Math.max(0, (x - start.x) / (end.x - start.x)));
    return start.y + (end.y - start.y) * along * along * (3 - 2 * along);
  };
  return !cards.some((card) => {
    if (card.x + card.width <= start.x || card.x >= end.x) return false;
    const levels = [levelAt(card.x), levelAt(card.x + card.width)];
    return Math.max(...levels) > card.y && Math.min(...levels) < card.y + card.height;
  });
}

/** The level that nothing occupies and that makes the wire shortest; of equals, the one with fewest bends. */
function freeLevel(stretches: Stretch[], start: number, end: number): number {
  const gaps: [number, number][] = [];
  let floor = Number.NEGATIVE_INFINITY;
  for (const { top, bottom } of stretches.sort((a, b) => a.top - b.top)) {
    if (top >= floor) gaps.push([floor, top]);
    floor = Math.max(floor, bottom);
  }
  gaps.push([floor, Number.POSITIVE_INFINITY]);
  const levels = gaps.flatMap(([top, bottom]) => [start, end].map((y) => Math.min(bottom, Math.max(top, y))));
  const cost = (y: number) => Math.abs(y - start) + Math.abs(y - end) + (y === start || y === end ? 0 : 1);
  return levels.reduce((best, y) => (cost(y) < cost(best) ? y : best));
}

/** An SVG path from `start` along `lane` to `end`, with rounded corners. */
export function pathAlong(start: Point, { y, stub }: Lane, end: Point): string {
  const [out, into] = [start.x + stub, end.x - stub];
  const points = [start, { x: out, y: start.y }, { x: out, y }, { x: into, y }, { x: into, y: end.y }, end];
  const corners = points.slice(1, -1).map((corner, index) => {
    const before = towards(corner, points[index] ?? start);
    const after = towards(corner, points[index + 2] ?? end);
    return `L${before.x} ${before.y}Q${corner.x} ${corner.y} ${after.x} ${after.y}`;
  });
  return `M${start.x} ${start.y}${corners.join("")}L${end.x} ${end.y}`;
}

function towards(corner: Point, other: Point): Point {
  const share = Math.min(0.5, CORNER / Math.hypot(other.x - corner.x, other.y - corner.y));
  return { x: corner.x + (other.x - corner.x) * share, y: corner.y + (other.y - corner.y) * share };
}
