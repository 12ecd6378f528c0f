import { BaseEdge, type EdgeProps, getBezierPath } from "@xyflow/react";
import { type CSSProperties, memo } from "react";
import { pathAlong } from "../graph/routing";
import { colourOf } from "../graph/wireTypes";
import type { LinkEdge } from "./elements";

export const LinkView = memo(function LinkView(props: EdgeProps<LinkEdge>) {
  if (!props.data) return null;
  const { link, lane } = props.data;
  const [curve, middleX, middleY] = getBezierPath(props);
  const start = { x: props.sourceX, y: props.sourceY };
  const end = { x: props.targetX, y: props.targetY };
  return (
    <BaseEdge
      path={lane ? pathAlong(start, lane, end) : curve}
      className={["link", link.kind, link.broken && "broken", lane && "in-lane"].filter(Boolean).join(" ")}
      style={{ "--wire": colourOf(link.type) } as CSSProperties}
      markerEnd={props.markerEnd}
      label={link.label}
      labelX={middleX}
      labelY={lane?.y ?? middleY}
      interactionWidth={props.selectable ? 12 : 0}
    />
  );
});
