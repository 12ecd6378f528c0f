import { Handle, type NodeProps, Position } from "@xyflow/react";
import { ArrowRightLeft, Box, Eye, Layers, type LucideIcon, Repeat, Sparkles } from "lucide-react";
import { type CSSProperties, memo } from "react";
import type { Activity } from "../api/types";
import { type Role, titleOf } from "../graph/nodes";
import { GRANT, type NodeCard, PLAIN, type Socket } from "../graph/scene";
import { colourOf, isList } from "../graph/wireTypes";
import { activityOf, useRun } from "../state/run";
import type { CardNode } from "./elements";
import { Title } from "./Title";
import { ViewerBody } from "./ViewerBody";

const ICONS: Partial<Record<Role, LucideIcon>> = {
  block: Box,
  pivot: Repeat,
  boundary: ArrowRightLeft,
  viewer: Eye,
  model: Sparkles,
  composite: Layers,
};

export const NodeView = memo(function NodeView({ data: { card, far } }: NodeProps<CardNode<NodeCard>>) {
  const { node, role, flatIds } = card;
  const activity = useRun((run) => foremost(flatIds.map((id) => activityOf(run, id))));
  const asks = useRun((run) => run.thread?.interrupts.some((item) => flatIds.includes(item.node_id ?? "")));
  const state = asks ? "waiting" : (activity?.state ?? "idle");
  const rows = Math.min(4, Math.max(card.inputs.length, card.outputs.length));
  const Icon = ICONS[role];
  return (
    <div className={`card ${role}`} data-state={state} data-node={flatIds[0]} data-rows={rows}>
      {activity && <div className="flash" key={activity.firings} />}
      <header>
        {!far && Icon && <Icon className="role-icon" size={24} />}
        <div className="names">
          <Title text={titleOf(node)} />
          {!far && role !== "terminal" && node.type && <div className="subtitle">{node.type}</div>}
        </div>
        {!far && activity && <span className="firings">{activity.firings}</span>}
      </header>
      <Badge card={card} />
      <Ports card={card} />
      <Handle id={GRANT} type="source" position={Position.Bottom} className="unseen" isConnectable={false} />
      {role === "viewer" && <ViewerBody card={card} />}
    </div>
  );
});

/** A composite shows whichever of its nodes most needs attention. */
function foremost(activities: (Activity | undefined)[]): Activity | undefined {
  const inState = (state: string) => activities.find((activity) => activity?.state === state);
  return inState("error") ?? inState("running") ?? activities.find(Boolean);
}

function Badge({ card }: { card: NodeCard }) {
  if (!card.problems.length) return null;
  const isSerious = card.problems.some((item) => item.severity === "error" && item.code !== "unknown_type");
  const isMissing = card.problems.every((item) => item.code === "unknown_type");
  const messages = card.problems.map((item) => item.message).join("\n");
  return (
    <span className={`badge ${isSerious ? "error" : isMissing ? "missing" : "warning"}`} title={messages}>
      {isMissing ? "?" : "!"}
    </span>
  );
}

function Ports({ card: { inputs, outputs } }: { card: NodeCard }) {
  if (inputs[0]?.name === PLAIN) {
    return (
      <>
        <Handle id={PLAIN} type="target" position={Position.Left} className="unseen" />
        <Handle id={PLAIN} type="source" position={Position.Right} className="unseen" />
      </>
    );
  }
  const rows = inputs.length > outputs.length ? inputs : outputs;
  return (
    <div className="ports">
      {rows.map((_, row) => (
        <div key={row}>
          <PortView socket={inputs[row]} type="target" />
          <PortView socket={outputs[row]} type="source" />
        </div>
      ))}
    </div>
  );
}

function PortView({ socket, type }: { socket: Socket | undefined; type: "source" | "target" }) {
  if (!socket) return <span />;
  return (
    <span className="port" title={`${socket.name}: ${socket.type}`}>
      {socket.name}
      <Handle
        id={socket.name}
        type={type}
        position={type === "source" ? Position.Right : Position.Left}
        data-list={isList(socket.type)}
        data-optional={type === "target" && socket.optional}
        style={{ top: socket.y, "--wire": colourOf(socket.type) } as CSSProperties}
      />
    </span>
  );
}
