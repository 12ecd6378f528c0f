/** Drawing a wire: it is added if the ports fit, and otherwise the person is told why not. */

import type { Edge, ReactFlowProps } from "@xyflow/react";
import { addWire } from "../graph/edits";
import { idOf } from "../graph/keys";
import { type Scene, socketOf } from "../graph/scene";
import { canConnect } from "../graph/wireTypes";
import { edit } from "../state/document";
import { notify } from "../state/ui";

export function wiring(
  scene: Scene,
): Pick<ReactFlowProps, "isValidConnection" | "onConnect" | "onConnectEnd"> {
  return {
    isValidConnection: (connection) => objection(scene, connection) === null,
    onConnect({ source, target, sourceHandle, targetHandle }) {
      edit((graph) =>
        addWire(graph, { source: idOf(source), target: idOf(target), sourceHandle, targetHandle }),
      );
    },
    onConnectEnd(_, { isValid, fromHandle, toHandle }) {
      if (isValid || !fromHandle || !toHandle || fromHandle.type === toHandle.type) return notify(null);
      const [from, to] = fromHandle.type === "source" ? [fromHandle, toHandle] : [toHandle, fromHandle];
      notify(
        objection(scene, {
          source: from.nodeId,
          target: to.nodeId,
          sourceHandle: from.id,
          targetHandle: to.id,
        }),
      );
    },
  };
}

type Ends = Pick<Edge, "source" | "target" | "sourceHandle" | "targetHandle">;

/** Why two ports cannot be wired, or null if they can. */
function objection(scene: Scene, ends: Ends): string | null {
  const from = socketOf(scene.cards.get(ends.source), "outputs", ends.sourceHandle);
  const to = socketOf(scene.cards.get(ends.target), "inputs", ends.targetHandle);
  if (!from || !to) return "A wire runs from an output to an input.";
  if (!canConnect(from.type, to.type))
    return `'${from.name}' gives ${from.type}, but '${to.name}' takes ${to.type}.`;
  const keys = ["source", "target", "sourceHandle", "targetHandle"] as const;
  const exists = scene.links.some((link) => keys.every((key) => link[key] === ends[key]));
  return exists ? "These two ports are wired already." : null;
}
