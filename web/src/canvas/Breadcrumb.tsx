import { Panel } from "@xyflow/react";
import { ChevronRight } from "lucide-react";
import { Fragment } from "react";
import { useDocument } from "../state/document";
import { openPath, useUi } from "../state/ui";

/** The way back out of an open composite. */
export function Breadcrumb() {
  const path = useUi((ui) => ui.path);
  const name = useDocument((document) => document.definition.name || "Graph");
  if (!path.length) return null;
  return (
    <Panel position="top-left" className="floating breadcrumb">
      {[name, ...path].map((label, depth) => (
        <Fragment key={depth}>
          {depth > 0 && <ChevronRight size={14} />}
          <button
            type="button"
            disabled={depth === path.length}
            onClick={() => openPath(path.slice(0, depth))}
          >
            {label}
          </button>
        </Fragment>
      ))}
    </Panel>
  );
}
