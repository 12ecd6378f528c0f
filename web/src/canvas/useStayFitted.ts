import { type OnMoveStart, useReactFlow } from "@xyflow/react";
import { useEffect, useRef } from "react";
import { useUi } from "../state/ui";

export const FIT = { padding: "40px", maxZoom: 1.1 } as const;
const RESIZE_MS = 50;

/** Fit the graph again when a side panel opens or closes, until the person pans or zooms for themselves. */
export function useStayFitted(initially: boolean): OnMoveStart {
  const flow = useReactFlow();
  const fitted = useRef(initially);
  useEffect(
    () =>
      useUi.subscribe((now, before) => {
        const resized = now.drawer !== before.drawer || now.inspectorOpen !== before.inspectorOpen;
        if (resized && fitted.current) setTimeout(() => flow.fitView(FIT), RESIZE_MS);
      }),
    [flow],
  );
  return (event) => {
    if (event) fitted.current = false;
  };
}
