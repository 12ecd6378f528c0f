/** Values that JSON cannot hold arrive as objects with a `__type`. */

import { isRecord } from "../api/json";

export type Picture = { __type: "picture"; png: string };
export type Points = { __type: "points"; points: number[][]; count: number };

export function isPicture(value: unknown): value is Picture {
  return isRecord(value) && value.__type === "picture" && typeof value.png === "string";
}

export function isPoints(value: unknown): value is Points {
  return (
    isRecord(value) &&
    value.__type === "points" &&
    Array.isArray(value.points) &&
    value.points.every(Array.isArray)
  );
}

export function sourceOf(picture: Picture): string {
  return `data:image/png;base64,${picture.png}`;
}
