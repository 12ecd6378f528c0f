import { Background, type Edge, Panel, ReactFlow, useOnViewportChange } from "@xyflow/react";
import { useMemo, useRef, useState } from "react";
import type { Point } from "../api/types";
import { moveCards } from "../graph/edits";
import type { Scene } from "../graph/scene";
import { edit, removeFromGraph, useDocument } from "../state/document";
import { openPath, useUi } from "../state/ui";
import { Breadcrumb } from "./Breadcrumb";
import { ContainerView } from "./ContainerView";
import { cardNodes, linkEdges, loopNodes } from "./elements";
import { LinkView } from "./LinkView";
import { LoopFrame } from "./LoopFrame";
import { NodeView } from "./NodeView";
import { NoteView } from "./NoteView";
import { useDropTarget } from "./useAdding";
import { useBoxes } from "./useScene";
import { FIT, useStayFitted } from "./useStayFitted";
import { ViewControls } from "./ViewControls";
import { wiring } from "./wiring";

const NODE_TYPES = { node: NodeView, note: NoteView, container: ContainerView, loop: LoopFrame };
const EDGE_TYPES = { link: LinkView };
/** Below this zoom, ports are too small to read and cards show only their titles. */
const FAR_ZOOM = 0.5;
/** So many open far away, and knowing that spares a second rendering. */
const MANY_CARDS = 100;

export function Canvas({ scene }: { scene: Scene }) {
  const { boxes, complete } = useBoxes(scene);
  const editable = useDocument((document) => document.editable);
  const selected = useUi((ui) => ui.selected);
  const [dragged, setDragged] = useState(new Map<string, Point>());
  const [far, setFar] = useState(scene.cards.size > MANY_CARDS);
  const [opensFilled] = useState(scene.cards.size > 0);
  const dropTarget = useDropTarget();
  const shown = useRef(false);
  shown.current ||= complete;
  const onMoveStart = useStayFitted(opensFilled);
  useOnViewportChange({ onChange: ({ zoom }) => setFar(zoom < FAR_ZOOM) });

  const resting = useMemo(() => cardNodes(scene, boxes, far), [scene, boxes, far]);
  const nodes = useMemo(() => {
    const cards = resting.map((node) => {
      const position = dragged.get(node.id);
      return position || selected.includes(node.id)
        ? { ...node, position: position ?? node.position, selected: selected.includes(node.id) }
        : node;
    });
    return [...loopNodes(scene, cards), ...cards];
  }, [scene, resting, dragged, selected]);
  const links = useMemo(() => linkEdges(scene, boxes, far), [scene, boxes, far]);
  const edges = useMemo(() => links.map((edge) => highlighted(edge, selected)), [links, selected]);

  /** Every position is saved, or automatic layout would shift the other cards around the moved one. */
  function drop(moved: Map<string, Point>) {
    edit((graph) => moveCards(graph, new Map([...boxes, ...moved])));
    setDragged(new Map());
  }

  if (!shown.current) return <div className="canvas empty">Laying out the graph…</div>;
  return (
    <ReactFlow
      className={`canvas ${far ? "far" : "near"}`}
      nodes={nodes}
      edges={edges}
      nodeTypes={NODE_TYPES}
      edgeTypes={EDGE_TYPES}
      fitView={opensFilled}
      fitViewOptions={FIT}
      onMoveStart={onMoveStart}
      minZoom={0.04}
      maxZoom={2}
      zoomOnDoubleClick={false}
      nodesConnectable={editable}
      deleteKeyCode={editable ? ["Delete", "Backspace"] : null}
      defaultMarkerColor={null}
      attributionPosition="bottom-right"
      onNodesChange={(changes) => {
        select(changes.getByType("select"));
        const moves = changes.getByType("position");
        const moved = new Map(
          moves.flatMap(({ id, position }) => (position ? [[id, position] as const] : [])),
        );
        if (moved.size) (moves.some((move) => move.dragging) ? setDragged : drop)(moved);
      }}
      onEdgesChange={(changes) => select(changes.getByType("select"))}
      onNodeDoubleClick={(_, { id }) => openComposite(scene, id)}
      onDelete={({ nodes, edges }) => removeFromGraph([...nodes, ...edges].map((item) => item.id))}
      {...wiring(scene)}
      {...dropTarget}
    >
      <Background gap={24} size={1.4} />
      <Breadcrumb />
      <ViewControls scene={scene} />
      {scene.cards.size === 0 && (
        <Panel position="top-center" className="empty-hint">
          Add nodes from the palette, then drag from an output to an input to wire them.
        </Panel>
      )}
    </ReactFlow>
  );
}

function highlighted<E extends Edge>(edge: E, selected: string[]): E {
  if (selected.includes(edge.id)) return { ...edge, selected: true };
  return selected.includes(edge.source) || selected.includes(edge.target)
    ? { ...edge, className: "attached" }
    : edge;
}

function select(changes: { id: string; selected: boolean }[]) {
  if (!changes.length) return;
  const selected = new Set(useUi.getState().selected);
  for (const change of changes) selected[change.selected ? "add" : "delete"](change.id);
  useUi.setState({ selected: [...selected] });
}

function openComposite(scene: Scene, key: string) {
  const card = scene.cards.get(key);
  if (card?.kind === "node" && card.role === "composite") openPath([...useUi.getState().path, card.node.id]);
}
