import { asText, isRecord } from "../api/json";
import { isPicture, isPoints } from "./tagged";

const MESSAGE_LENGTH = 120;

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** A value in a few words. */
export function summarise(value: unknown): string {
  if (isPicture(value)) return "image";
  if (isPoints(value)) return counted(value.count, "point");
  if (Array.isArray(value)) return isShort(value) ? asText(value) : counted(sizeOf(value), "item");
  if (isMessage(value))
    return `${asText(value.role ?? value.type)}: ${value.content.slice(0, MESSAGE_LENGTH)}`;
  if (isRecord(value)) return counted(sizeOf(value), "key");
  if (typeof value === "number" && !Number.isInteger(value)) return String(Number(value.toPrecision(5)));
  return asText(value);
}

export function isMessage(value: unknown): value is { role?: unknown; type?: unknown; content: string } {
  return isRecord(value) && typeof value.content === "string" && Boolean(value.role ?? value.type);
}

/** Whether a list reads best on one line. */
export function isShort(list: unknown[]): boolean {
  return list.length <= 8 && list.every((item) => typeof item !== "object") && asText(list).length <= 40;
}

/** The server cuts a long list or dict, leaving a marker that says how many entries it stands for. */
export function omitted(value: unknown): number | null {
  return isRecord(value) && value.__type === "omitted" ? Number(value.count) : null;
}

function sizeOf(collection: object): number {
  return Object.values(collection).reduce((size: number, item) => size + (omitted(item) ?? 1), 0);
}

export function duration(ms: number): string {
  if (ms < 1) return `${Math.round(ms * 1000)} µs`;
  return ms < 1000 ? `${ms.toFixed(1)} ms` : `${(ms / 1000).toFixed(2)} s`;
}
