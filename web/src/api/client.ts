import { parseToShow } from "./json";

const TOKEN_KEY = `wireloop.token:${location.pathname}`;
const RECONNECT_MS = 1000;
const OUT_OF_REACH = "The server is out of reach.";

/** Move the token from the printed address into this tab, so that it stays out of history and bookmarks. */
function takeToken(): string {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given !== null) {
    sessionStorage.setItem(TOKEN_KEY, given);
    history.replaceState(null, "", location.pathname + location.search);
  }
  return sessionStorage.getItem(TOKEN_KEY) ?? "";
}

const token = takeToken();
addEventListener("hashchange", () => takeToken() !== token && location.reload());

/** Build a relative address, escaping each value put into it. */
export function route(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

interface Options {
  method?: "POST" | "PUT";
  body?: unknown;
  parse?: (text: string) => unknown;
}

export async function request<T>(
  path: string,
  { method, body, parse = JSON.parse }: Options = {},
): Promise<T> {
  const response = await fetch(`api/${path}`, {
    method,
    headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
    body: JSON.stringify(body),
  }).catch(() => {
    throw new Error(OUT_OF_REACH);
  });
  if (!response.ok) {
    const failure = await response.json().catch(() => ({ detail: response.statusText }));
    throw new Error(failure.detail);
  }
  return parse(await response.text()) as T;
}

export function post<T>(path: string, body: unknown = {}): Promise<T> {
  return request(path, { method: "POST", body });
}

/** Listen to a socket, reconnecting until the returned function is called. */
export function listen<T>(
  path: string,
  onData: (data: T) => void,
  onTrouble: (trouble: string) => void,
): () => void {
  const url = new URL(path, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  url.searchParams.set("token", token);
  let socket: WebSocket;
  let retry: number | undefined;
  let ended = false;

  function connect() {
    socket = new WebSocket(url);
    socket.onmessage = (message) => onData((parseToShow(message.data) as { data: T }).data);
    socket.onclose = async ({ reason }) => {
      const trouble = reason || (await diagnose());
      if (ended) return;
      onTrouble(trouble);
      retry = setTimeout(connect, RECONNECT_MS);
    };
  }

  connect();
  return () => {
    ended = true;
    clearTimeout(retry);
    socket.onclose = socket.onmessage = null;
    socket.close();
  };
}

/** A browser does not say why a socket was refused. A restarted server, for one, has another token. */
function diagnose(): Promise<string> {
  return request("server").then(
    () => "The link to the server broke. Reconnecting…",
    ({ message }: Error) => (message === OUT_OF_REACH ? `${message} Reconnecting…` : message),
  );
}
