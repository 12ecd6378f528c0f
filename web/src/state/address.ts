/** The open graph and thread live in the address, so that a reload comes back to them. */

type Key = "graph" | "thread";

export function recall(key: Key): string | null {
  return new URLSearchParams(location.search).get(key);
}

export function remember(key: Key, value: string | null) {
  const url = new URL(location.href);
  if (value === null) url.searchParams.delete(key);
  else url.searchParams.set(key, value);
  history.replaceState(null, "", url);
}
