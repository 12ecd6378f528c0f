import type { NodeProps } from "@xyflow/react";
import { memo } from "react";
import { asText } from "../api/json";
import { titleOf } from "../graph/nodes";
import type { NodeCard } from "../graph/scene";
import type { CardNode } from "./elements";

export const NoteView = memo(function NoteView({ data: { card } }: NodeProps<CardNode<NodeCard>>) {
  // Odd parts stood between double asterisks. No other markup is honoured.
  const parts = asText(card.node.config?.markdown ?? "").split("**");
  return (
    <div className="card note" data-node={card.flatIds[0]}>
      <div className="title">{titleOf(card.node)}</div>
      <p className="nowheel">{parts.map((part, index) => (index % 2 ? <b key={index}>{part}</b> : part))}</p>
    </div>
  );
});
