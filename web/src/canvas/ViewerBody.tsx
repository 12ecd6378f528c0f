import type { Config, Definition, Step } from "../api/types";
import { flatId } from "../graph/nesting";
import type { NodeCard } from "../graph/scene";
import { useOpenGraph } from "../state/document";
import { useRun } from "../state/run";
import { useUi } from "../state/ui";
import { Viewer } from "../values/Viewer";

/** A viewer's latest data, or what it had at the step that the timeline points at. */
export function ViewerBody({ card }: { card: NodeCard }) {
  const id = card.flatIds[0] ?? "";
  const graph = useOpenGraph();
  const path = useUi((ui) => ui.path);
  const latest = useRun((run) => (run.cursor === null ? run.activity.get(id)?.viewer : null));
  const record = useRun((run) => (latest ? null : run.record));
  const kept = record?.viewers.find((viewer) => viewer.node_id === id)?.fields;
  return <Viewer node={card.node} fields={latest ?? kept ?? sentTo(card.node.id, graph, path, record)} />;
}

/** The journal has no viewer's data, but it has what the viewer's sources gave. */
function sentTo(target: string, graph: Definition, path: string[], record: Step | null): Config | null {
  const sent = (graph.edges ?? []).flatMap(({ source, sourceHandle, ...edge }) => {
    if (edge.target !== target) return [];
    const firing = record?.firings.findLast(({ node_id }) => node_id === flatId(path, source));
    const value = (firing?.outputs as Config | undefined)?.[sourceHandle ?? ""];
    return value == null ? [] : [[edge.targetHandle, value]];
  });
  return sent.length ? Object.fromEntries(sent) : null;
}
