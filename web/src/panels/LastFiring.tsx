import { route } from "../api/client";
import type { Activity, Firing } from "../api/types";
import { Section } from "../forms/Section";
import { titleOf } from "../graph/nodes";
import { type NodeCard, PLAIN } from "../graph/scene";
import { useOpenGraph } from "../state/document";
import { activityOf, useRun } from "../state/run";
import { useFetched } from "../state/useFetched";
import { counted, duration } from "../values/summarise";
import { Value } from "../values/Value";

const eitherOf = new Intl.ListFormat("en", { type: "disjunction" });
const allOf = new Intl.ListFormat("en", { type: "conjunction" });

/** What the selected node last took and gave, or what it waits for. */
export function LastFiring({ card }: { card: NodeCard }) {
  const id = card.flatIds[0] ?? "";
  const activity = useRun((run) => activityOf(run, id));
  const threadId = useRun((run) => run.thread?.thread_id);
  const cursor = useRun((run) => run.cursor);
  const path = threadId && activity && cursor === null ? route`threads/${threadId}/nodes/${id}` : null;
  const latest = useFetched<Firing>(path, activity);
  const firing = cursor === null ? latest : (activity as Firing | undefined);

  if (!activity && card.role === "composite") return null;
  return (
    <Section title={cursor === null ? "Activity" : `Activity in step ${cursor}`}>
      {activity ? (
        <Facts activity={activity} />
      ) : cursor === null ? (
        <Wait card={card} />
      ) : (
        <p className="hint">Did not fire.</p>
      )}
      {firing?.inputs != null && <Values title="Inputs" value={firing.inputs} />}
      {firing?.outputs != null && <Values title="Outputs" value={firing.outputs} />}
    </Section>
  );
}

function Facts({ activity }: { activity: Activity }) {
  const retries = activity.attempt - 1;
  return (
    <>
      <div className="chips">
        <span className="status" data-state={activity.state}>
          {activity.state}
        </span>
        <span>{counted(activity.firings, "firing")}</span>
        {activity.duration_ms !== null && <span>{duration(activity.duration_ms)}</span>}
        <span>{retries === 1 ? "1 retry" : `${retries} retries`}</span>
      </div>
      {activity.error && <p className="callout error">{activity.error}</p>}
      {activity.tokens && <Values title="Streamed" value={activity.tokens} />}
    </>
  );
}

function Values({ title, value }: { title: string; value: unknown }) {
  return (
    <>
      <h4>{title}</h4>
      <Value value={value} open />
    </>
  );
}

function Wait({ card }: { card: NodeCard }) {
  const graph = useOpenGraph();
  const [nodes, edges] = [graph.nodes ?? [], graph.edges ?? []];
  const lacking = useRun((run) => run.thread?.waiting[card.flatIds[0] ?? ""]);
  const incoming = edges.filter((edge) => edge.target === card.node.id);
  const sendersOf = (port?: string) => {
    const ids = incoming.filter((edge) => !port || edge.targetHandle === port).map((edge) => edge.source);
    return eitherOf.format(nodes.filter((node) => ids.includes(node.id)).map(titleOf));
  };
  const required = card.inputs.filter((port) => !port.optional).map((port) => port.name);
  const ports = (Array.isArray(lacking) && lacking.length ? lacking : required).map(
    (port) => `'${port}' from ${sendersOf(port) || "a wire that it does not have"}`,
  );

  let awaited = "a run to start";
  if (ports.length) awaited = allOf.format(ports);
  else if (card.inputs[0]?.name === PLAIN) awaited = `${sendersOf() || "another node"} to lead here`;
  else if (incoming.length) awaited = `a value from ${sendersOf()}`;
  return <p className="callout">Has not fired. Waits for {awaited}.</p>;
}
