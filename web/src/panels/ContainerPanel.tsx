import { Trash2 } from "lucide-react";
import type { ContainerDef, StateDef } from "../api/types";
import { Choice, Field, LineInput } from "../forms/fields";
import { IconButton } from "../forms/IconButton";
import { Rows } from "../forms/Rows";
import { Section } from "../forms/Section";
import { freshId, updateContainer } from "../graph/edits";
import { containerKey } from "../graph/keys";
import { flatId } from "../graph/nesting";
import { titleOf } from "../graph/nodes";
import { edit, removeFromGraph, useDocument } from "../state/document";
import { notify, useUi } from "../state/ui";
import { StateAtStep } from "./StateAtStep";

const REDUCERS = ["lastWrite", "accumulator", "counter"];
const LIFETIMES = ["forever", "run", "episode", "step", "custom"];

type Entry = { id: string; state: StateDef };

export function ContainerPanel({ container }: { container: ContainerDef }) {
  const editable = useDocument((document) => document.editable);
  const path = useUi((ui) => ui.path);
  return (
    <>
      <header className="heading">
        <h2>{titleOf(container)}</h2>
        {editable && (
          <IconButton
            icon={Trash2}
            label="Delete container"
            onClick={() => removeFromGraph([containerKey(container.id)])}
          />
        )}
        <p className="code">container · {container.id}</p>
      </header>
      <StateAtStep prefix={`${flatId(path, container.id)}.`} />
      {editable && <Editor container={container} />}
    </>
  );
}

function Editor({ container }: { container: ContainerDef }) {
  const entries = Object.entries(container.states ?? {}).map(([id, state]) => ({ id, state }));
  const change = (value: Partial<ContainerDef>) =>
    edit((graph) => updateContainer(graph, container.id, value), containerKey(container.id));

  function setStates(changed: Entry[]) {
    const states = Object.fromEntries(changed.map(({ id, state }) => [id, state]));
    if (Object.keys(states).length < changed.length) notify("Two states of a container cannot share a name.");
    else change({ states });
  }

  return (
    <Section title="Properties">
      <Field label="label">
        <LineInput
          value={container.label ?? ""}
          placeholder={container.id}
          onChange={(label) => change({ label })}
        />
      </Field>
      <Rows<Entry>
        noun="state"
        items={entries}
        blank={{ id: freshId("state", entries), state: {} }}
        onChange={setStates}
      >
        {({ id, state }, update) => (
          <>
            <LineInput aria-label="State name" value={id} onChange={(id) => update({ id })} />
            <Choice
              aria-label="Reducer"
              options={REDUCERS}
              value={state.type ?? "lastWrite"}
              onChange={(type) => update({ state: { ...state, type } })}
            />
            <Choice
              aria-label="Lifetime"
              options={LIFETIMES}
              value={state.lifetime || "forever"}
              onChange={(lifetime) => update({ state: { ...state, lifetime } })}
            />
          </>
        )}
      </Rows>
    </Section>
  );
}
