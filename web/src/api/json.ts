declare global {
  interface JSON {
    rawJSON(text: string): unknown;
    isRawJSON(value: unknown): boolean;
  }
}

/** Parse so that `1.0` and `9007199254740993`, which JavaScript would alter, are written back as they came. */
export function parseExactly(text: string): unknown {
  return JSON.parse(text, (_, value, context?: { source?: string }) => {
    const source = context?.source;
    const wouldChange = typeof value === "number" && source !== undefined && source !== String(value);
    return wouldChange ? JSON.rawJSON(source) : value;
  });
}

/** Parse what is only shown. An integer that JavaScript would round becomes its digits, as text. */
export function parseToShow(text: string): unknown {
  return JSON.parse(text, (_, value, context?: { source?: string }) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value,
  );
}

/** The value of a number that `parseExactly` may have kept as text. */
export function asNumber(value: unknown): number {
  return Number(JSON.stringify(value));
}

/** Read what a person typed: JSON where it is JSON, and text otherwise. */
export function parseLoosely(text: string): unknown {
  try {
    return parseExactly(text);
  } catch {
    return text;
  }
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !JSON.isRawJSON?.(value);
}

export function asText(value: unknown): string {
  return typeof value === "string" ? value : (JSON.stringify(value) ?? "");
}
