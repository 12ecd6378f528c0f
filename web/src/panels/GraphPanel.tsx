import type { Definition } from "../api/types";
import { Field, JsonInput, LineInput, TextInput } from "../forms/fields";
import { GRAPH_EVENTS, Hooks } from "../forms/Hooks";
import { Section } from "../forms/Section";
import { inputNames, takesAnyKeys } from "../graph/nodes";
import { edit, useDocument, useOpenGraph } from "../state/document";
import { useRun } from "../state/run";
import { Value } from "../values/Value";
import { Problems } from "./Problems";
import { StateAtStep } from "./StateAtStep";

export function GraphPanel() {
  const graph = useOpenGraph();
  const { editable, outline, name } = useDocument();
  const outputs = useRun((run) => run.thread?.outputs);
  return (
    <>
      <header className="heading">
        <h2>{graph.name || name}</h2>
        {graph.description && <p className="description">{graph.description}</p>}
      </header>
      <Problems problems={outline.problems.filter((problem) => problem.code !== "empty_graph")} />
      <Inputs />
      {outputs != null && (
        <Section title="Outputs">
          <Value value={outputs} open />
        </Section>
      )}
      <StateAtStep />
      {editable && <Editor graph={graph} />}
    </>
  );
}

function Inputs() {
  const definition = useDocument((document) => document.definition);
  const inputs = useRun((run) => run.inputs);
  const names = inputNames(definition);
  if (!names.length) return null;
  return (
    <Section title="Inputs for a new run">
      {names.map((name) => (
        <Field key={name} label={name}>
          <TextInput
            value={inputs[name] ?? ""}
            placeholder={takesAnyKeys(definition) ? '{"key": "value"}' : "JSON or text"}
            onChange={(text) => useRun.setState({ inputs: { ...inputs, [name]: text } })}
          />
        </Field>
      ))}
    </Section>
  );
}

function Editor({ graph }: { graph: Definition }) {
  const setter = (field: keyof Definition) => (value: unknown) =>
    edit((g) => ({ ...g, [field]: value }), field);
  return (
    <details className="more">
      <summary>Graph properties and hooks</summary>
      <Section title="Properties">
        <Field label="name">
          <LineInput value={graph.name ?? ""} onChange={setter("name")} />
        </Field>
        <Field label="description">
          <TextInput value={graph.description ?? ""} onChange={setter("description")} />
        </Field>
        <Field label="step_budget">
          <JsonInput value={graph.step_budget} placeholder="1000" onChange={setter("step_budget")} />
        </Field>
      </Section>
      <Hooks hooks={graph.hooks ?? []} events={GRAPH_EVENTS} onChange={setter("hooks")} />
    </details>
  );
}
