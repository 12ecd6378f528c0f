import { useEffect, useRef, useState } from "react";
import { request } from "../api/client";
import { useRun } from "./run";

/** Longer while a run is going, since each answer takes the server's time from it. */
const restMs = () => (useRun.getState().thread?.status === "running" ? 250 : 30);

/**
 * The answer of a route, fetched again when `version` changes. At most one request is in flight,
 * so a fast run or a dragged slider cannot flood the server. The last answer stays until the next comes.
 */
export function useFetched<T>(path: string | null, version: unknown): T | null {
  const [answer, setAnswer] = useState<T | null>(null);
  const queue = useRef({ busy: false, next: null as string | null }).current;

  useEffect(() => {
    async function drain() {
      queue.busy = true;
      while (queue.next !== null) {
        const wanted = queue.next;
        queue.next = null;
        setAnswer(await request<T>(wanted).catch(() => null));
        await new Promise((resolve) => setTimeout(resolve, restMs()));
      }
      queue.busy = false;
    }
    queue.next = path;
    if (!queue.busy) drain();
  }, [path, version, queue]);

  return path === null ? null : answer;
}
