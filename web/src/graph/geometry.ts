/** Sizes are computed, not measured, so that layout and wires never wait for the page to render. */

import type { Point } from "../api/types";

export const CARD_WIDTH = 212;
export const HEADER_HEIGHT = 46;
export const ROW_HEIGHT = 18;
export const PADDING = 6;

export type Size = { width: number; height: number };
export type Box = Point & Size;

export function heightWith(rows: number): number {
  return HEADER_HEIGHT + (rows ? rows * ROW_HEIGHT + 2 * PADDING : 0);
}

export function rowCentre(row: number): number {
  return HEADER_HEIGHT + PADDING + (row + 0.5) * ROW_HEIGHT;
}

export function boundsOf(boxes: Box[]): Box {
  const x = Math.min(...boxes.map((box) => box.x));
  const y = Math.min(...boxes.map((box) => box.y));
  const right = Math.max(...boxes.map((box) => box.x + box.width));
  const bottom = Math.max(...boxes.map((box) => box.y + box.height));
  return { x, y, width: right - x, height: bottom - y };
}

export function grown(box: Box, by: number): Box {
  return { x: box.x - by, y: box.y - by, width: box.width + 2 * by, height: box.height + 2 * by };
}

export function overlap(a: Box, b: Box): boolean {
  return a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
}

/** Move `box` down until it is clear of the others. */
export function clearOf(box: Box, others: Box[], gap: number): Box {
  let moved = box;
  for (;;) {
    const room = grown(moved, gap / 2);
    const obstacle = others.find((other) => overlap(room, other));
    if (!obstacle) return moved;
    moved = { ...moved, y: obstacle.y + obstacle.height + gap };
  }
}
