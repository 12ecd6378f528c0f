import { Panel, useReactFlow } from "@xyflow/react";
import { Maximize, Minus, Plus, WandSparkles } from "lucide-react";
import { IconButton } from "../forms/IconButton";
import { moveCards } from "../graph/edits";
import { arrange } from "../graph/placement";
import type { Scene } from "../graph/scene";
import { edit } from "../state/document";
import { attempt, useUi } from "../state/ui";
import { FIT } from "./useStayFitted";

export function ViewControls({ scene }: { scene: Scene }) {
  const flow = useReactFlow();

  async function tidy() {
    const { path } = useUi.getState();
    const positions = await arrange(scene, [...scene.cards.values()]);
    if (useUi.getState().path !== path) return; // Another graph or composite has been opened.
    edit((graph) => moveCards(graph, positions));
    requestAnimationFrame(() => flow.fitView(FIT));
  }

  return (
    <Panel position="bottom-left" className="floating">
      <IconButton icon={Minus} label="Zoom out" onClick={() => flow.zoomOut({ duration: 120 })} />
      <IconButton icon={Plus} label="Zoom in" onClick={() => flow.zoomIn({ duration: 120 })} />
      <IconButton
        icon={Maximize}
        label="Fit the graph"
        onClick={() => flow.fitView({ ...FIT, duration: 200 })}
      />
      <IconButton icon={WandSparkles} label="Tidy the layout" onClick={() => attempt(tidy)} />
    </Panel>
  );
}
