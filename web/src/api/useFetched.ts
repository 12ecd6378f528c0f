import { useEffect, useRef, useState } from "react";
import { request } from "./client";

const REST_MS = 80;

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
        await new Promise((resolve) => setTimeout(resolve, REST_MS));
      }
      queue.busy = false;
    }
    queue.next = path;
    if (!queue.busy) drain();
  }, [path, version, queue]);

  return path === null ? null : answer;
}
