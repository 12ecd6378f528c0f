import type { Problem } from "../api/types";
import { Section } from "../forms/Section";
import { nodeKey } from "../graph/keys";
import { locate } from "../graph/nesting";
import { useDocument } from "../state/document";
import { openPath } from "../state/ui";

const MOST_SHOWN = 50;

export function Problems({ problems }: { problems: Problem[] }) {
  if (!problems.length) return null;
  // A node set that is not loaded is one problem, however many nodes it leaves unknown.
  const unknown = problems.filter((problem) => problem.code === "unknown_type");
  const listed =
    unknown.length > 1 ? problems.filter((problem) => problem.code !== "unknown_type") : problems;
  return (
    <Section title="Problems">
      {unknown.length > 1 && (
        <p className="callout warning">
          {unknown.length} nodes have types that are not loaded. Their ports are read from their wires. To run
          the graph, name its node sets with <code>--nodes</code>.
        </p>
      )}
      {listed.slice(0, MOST_SHOWN).map((problem, index) => (
        <button
          type="button"
          key={index}
          className={`callout ${problem.severity}`}
          onClick={() => reveal(problem)}
        >
          {problem.message}
        </button>
      ))}
      {listed.length > MOST_SHOWN && <p className="hint">And {listed.length - MOST_SHOWN} more.</p>}
    </Section>
  );
}

function reveal({ node_id }: Problem) {
  const found = node_id === null ? null : locate(useDocument.getState().definition, node_id);
  if (found) openPath(found.path, [nodeKey(found.id)]);
}
