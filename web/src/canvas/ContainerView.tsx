import { Handle, type NodeProps, Position } from "@xyflow/react";
import { Database } from "lucide-react";
import { memo } from "react";
import { titleOf } from "../graph/nodes";
import { type ContainerCard, GRANT } from "../graph/scene";
import { useRun } from "../state/run";
import { summarise } from "../values/summarise";
import type { CardNode } from "./elements";
import { Title } from "./Title";

export const ContainerView = memo(function ContainerView({
  data: { card },
}: NodeProps<CardNode<ContainerCard>>) {
  const stored = useRun((run) => run.record?.state);
  return (
    <div className="card container">
      <header>
        <Database className="role-icon" size={24} />
        <div className="names">
          <Title text={titleOf(card.container)} />
          <div className="subtitle">container</div>
        </div>
      </header>
      <div className="states">
        {Object.entries(card.container.states ?? {}).map(([name, state]) => {
          const entry = stored?.find(({ key }) => key === `${card.flatId}.${name}`);
          return (
            <div key={name} data-changed={entry?.changed}>
              <span>{name}</span>
              <span>{entry ? summarise(entry.value) : (state.type ?? "lastWrite")}</span>
            </div>
          );
        })}
      </div>
      <Handle id={GRANT} type="target" position={Position.Top} className="unseen" isConnectable={false} />
    </div>
  );
});
