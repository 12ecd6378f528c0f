/** Keys of what is on the canvas. Wires and grants go by position, since their ids need not be unique. */

export const nodeKey = (id: string) => `node:${id}`;
export const containerKey = (id: string) => `container:${id}`;
export const wireKey = (index: number) => `wire:${index}`;
export const grantKey = (index: number) => `grant:${index}`;

export function isCardKey(key: string): boolean {
  return /^(node|container):/.test(key);
}

export function idOf(key: string): string {
  return key.slice(key.indexOf(":") + 1);
}
