import type { NodeProps } from "@xyflow/react";
import { Repeat } from "lucide-react";
import { asText } from "../api/json";
import type { LoopNode } from "./elements";

export function LoopFrame({ data: { start, holes } }: NodeProps<LoopNode>) {
  const budget = start.node.config?.step_budget;
  return (
    <>
      <span className="loop-label">
        <Repeat size="1em" /> Loop{budget != null && `, at most ${asText(budget)} times`}
      </span>
      <div className="loop">
        {holes.map(({ x, y, width, height }, index) => (
          <div key={index} style={{ left: x, top: y, width, height }} />
        ))}
      </div>
    </>
  );
}
