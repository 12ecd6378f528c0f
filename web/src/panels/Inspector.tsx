import type { Scene } from "../graph/scene";
import { useUi } from "../state/ui";
import { ContainerPanel } from "./ContainerPanel";
import { GraphPanel } from "./GraphPanel";
import { NodePanel } from "./NodePanel";

/** The right-hand panel: the selected card, or else the graph and its run. */
export function Inspector({ scene }: { scene: Scene }) {
  const card = scene.cards.get(useUi((ui) => ui.selected[0] ?? ""));
  return (
    <aside className="inspector" aria-label="Inspector" key={card?.key}>
      {card?.kind === "node" && <NodePanel card={card} />}
      {card?.kind === "container" && <ContainerPanel container={card.container} />}
      {!card && <GraphPanel />}
    </aside>
  );
}
