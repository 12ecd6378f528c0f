/** The engine's rule for wires, repeated here so that a drag is judged without a round trip. */

const COLOURED = new Set(["IMAGE", "DEPTH", "POSE", "DISCRETE_ACTION", "TEXT", "BOOL", "METRICS"]);

function elementOf(type: string): string {
  const element = /^LIST\[(.*)\]$/.exec(type)?.[1] ?? type;
  return element === "ACTION" ? "DISCRETE_ACTION" : element;
}

export function isList(type: string): boolean {
  return /^LIST\[.*\]$/.test(type);
}

export function canConnect(source: string, target: string): boolean {
  if (source === "ANY" || target === "ANY") return true;
  const [from, to] = [elementOf(source), elementOf(target)];
  return isList(target) ? from === to || from === "ANY" || to === "ANY" : !isList(source) && from === to;
}

export function colourOf(type: string): string {
  const element = elementOf(type);
  return `var(--wire-${COLOURED.has(element) ? element.toLowerCase() : "any"})`;
}
