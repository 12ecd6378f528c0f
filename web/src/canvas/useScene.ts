import { useEffect, useMemo, useState } from "react";
import type { Point } from "../api/types";
import type { Box } from "../graph/geometry";
import { arrange, place, unplaced } from "../graph/placement";
import { buildScene, type Scene } from "../graph/scene";
import { useDocument, useOpenGraph } from "../state/document";
import { notify, useUi } from "../state/ui";

export function useScene(): Scene {
  const graph = useOpenGraph();
  const path = useUi((ui) => ui.path);
  const outline = useDocument((document) => document.outline);
  const hasPorts = useDocument((document) => document.kind === "dataflow");
  return useMemo(() => buildScene(graph, path, outline, hasPorts), [graph, path, outline, hasPorts]);
}

/** A box for each card, and whether all have one yet. */
export function useBoxes(scene: Scene): { boxes: Map<string, Box>; complete: boolean } {
  const [arranged, setArranged] = useState(new Map<string, Point>());
  const boxes = useMemo(() => place(scene, arranged), [scene, arranged]);
  const complete = boxes.size === scene.cards.size;

  useEffect(() => {
    if (complete) return;
    let isWanted = true;
    arrange(scene, unplaced(scene)).then(
      (positions) => isWanted && setArranged(positions),
      (error) => notify(`Layout failed: ${error}`),
    );
    return () => {
      isWanted = false;
    };
  }, [scene, complete]);

  return { boxes, complete };
}
