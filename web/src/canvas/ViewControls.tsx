import { Panel, useReactFlow } from "@xyflow/react";
import { Maximize, Minus, Plus, WandSparkles } from "lucide-react";
import { IconButton } from "../forms/IconButton";
import { moveCards } from "../graph/edits";
import { arrange } from "../graph/placement";
import type { Scene } from "../graph/scene";
import { edit } from "../state/document";
import { attempt } from "../state/ui";
import { FIT } from "./useStayFitted";

export function ViewControls({ scene }: { scene: Scene }) {
  const flow = useReactFlow();

  async function tidy() {
    const positions = await arrange(scene, [...scene.cards.values()]);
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
