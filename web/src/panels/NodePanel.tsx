import { Layers, Trash2 } from "lucide-react";
import type { HookDef, NodeDef } from "../api/types";
import { ConfigForm } from "../forms/ConfigForm";
import { Field, LineInput } from "../forms/fields";
import { Hooks, NODE_EVENTS } from "../forms/Hooks";
import { IconButton } from "../forms/IconButton";
import { Section } from "../forms/Section";
import { setGrant, updateNode, withSetting } from "../graph/edits";
import { titleOf } from "../graph/nodes";
import type { NodeCard } from "../graph/scene";
import { edit, removeFromGraph, useDocument, useOpenGraph } from "../state/document";
import { useServer } from "../state/server";
import { openPath, useUi } from "../state/ui";
import { LastFiring } from "./LastFiring";
import { Problems } from "./Problems";

export function NodePanel({ card }: { card: NodeCard }) {
  const { node, role } = card;
  const editable = useDocument((document) => document.editable);
  const description = useServer((server) => server.types.get(node.type)?.description);
  const path = useUi((ui) => ui.path);
  return (
    <>
      <header className="heading">
        <h2>{titleOf(node)}</h2>
        {editable && (
          <IconButton icon={Trash2} label="Delete node" onClick={() => removeFromGraph([card.key])} />
        )}
        {node.type && (
          <p className="code">
            {node.type} · {node.id}
          </p>
        )}
        {description && <p>{description}</p>}
        {role === "composite" && (
          <button type="button" onClick={() => openPath([...path, node.id])}>
            <Layers size={14} /> Open
          </button>
        )}
      </header>
      <Problems problems={card.problems} />
      {role !== "note" && role !== "terminal" && <LastFiring card={card} />}
      {editable && <Editor node={node} />}
    </>
  );
}

function Editor({ node }: { node: NodeDef }) {
  const change = (field: string, value: Partial<NodeDef>) =>
    edit((graph) => updateNode(graph, node.id, value), `${node.id}.${field}`);
  const set = (name: string, value: unknown) =>
    change(name, { config: withSetting(node.config, name, value) });
  const hooks = node.config?.hooks;
  return (
    <>
      <Section title="Properties">
        <Field label="label">
          <LineInput
            value={node.label ?? ""}
            placeholder={node.id}
            onChange={(label) => change("label", { label })}
          />
        </Field>
        <ConfigForm node={node} onSet={set} />
      </Section>
      <Grants node={node} />
      <Hooks
        hooks={Array.isArray(hooks) ? (hooks as HookDef[]) : []}
        events={NODE_EVENTS}
        onChange={(all) => set("hooks", all)}
      />
    </>
  );
}

function Grants({ node }: { node: NodeDef }) {
  const { containers, access_grants: grants } = useOpenGraph();
  if (!containers?.length) return null;
  return (
    <Section title="Containers it may use">
      {containers.map((container) => (
        <Field key={container.id} label={titleOf(container)}>
          <input
            type="checkbox"
            checked={(grants ?? []).some(
              (grant) => grant.node_id === node.id && grant.container_id === container.id,
            )}
            onChange={({ target }) => edit((graph) => setGrant(graph, node.id, container.id, target.checked))}
          />
        </Field>
      ))}
    </Section>
  );
}
