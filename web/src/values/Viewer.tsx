import { useEffect, useRef } from "react";
import { asText, isRecord } from "../api/json";
import type { Config, NodeDef } from "../api/types";
import { VIEWER_HEIGHT } from "../graph/nodes";
import { Plot } from "./Plot";
import { omitted, summarise } from "./summarise";
import { isPicture, isPoints, sourceOf } from "./tagged";

/** What a viewer node draws on the canvas. */
export function Viewer({ node, fields }: { node: NodeDef; fields: Config | null }) {
  return (
    <div className="viewer-body" data-empty={!fields} style={{ height: VIEWER_HEIGHT.get(node.type) }}>
      {fields ? (
        <Content node={node} values={Object.values(fields)} />
      ) : (
        <span className="hint">Nothing to show</span>
      )}
    </div>
  );
}

function Content({ node, values }: { node: NodeDef; values: unknown[] }) {
  switch (node.type) {
    case "imageViewer":
      return <Pictures values={values.flat()} />;
    case "metrics":
      return <Metrics value={values[0]} />;
    case "trajectoryViewer":
    case "pointCloudViewer": {
      const series = values.filter(isPoints).map((value) => value.points);
      const axes = asText(node.config?.axes);
      return <Plot series={series} axes={axes} joined={node.type === "trajectoryViewer"} />;
    }
    default:
      return <Lines lines={values.flat().filter((line) => omitted(line) === null)} />;
  }
}

function Pictures({ values }: { values: unknown[] }) {
  const pictures = values.filter(isPicture);
  if (!pictures.length) return <Lines lines={values} />;
  const columns = Math.ceil(Math.sqrt(pictures.length));
  return (
    <div className="pictures" style={{ gridTemplateColumns: `repeat(${columns}, minmax(0, 1fr))` }}>
      {pictures.map((picture, index) => (
        <img key={index} src={sourceOf(picture)} alt={`View ${index + 1}`} draggable={false} />
      ))}
    </div>
  );
}

function Metrics({ value }: { value: unknown }) {
  if (!isRecord(value)) return <Lines lines={[value]} />;
  return (
    <div className="states nowheel">
      {Object.entries(value).map(([name, item]) => (
        <div key={name}>
          <span>{name}</span>
          <span>{summarise(item)}</span>
        </div>
      ))}
    </div>
  );
}

function Lines({ lines }: { lines: unknown[] }) {
  const box = useRef<HTMLDivElement>(null);
  useEffect(() => {
    if (lines.length > 1) box.current?.scrollTo(0, box.current.scrollHeight);
  }, [lines]);
  return (
    <div className="lines nowheel" ref={box}>
      {lines.map((line, index) => (
        <div key={index}>{asText(line)}</div>
      ))}
    </div>
  );
}
