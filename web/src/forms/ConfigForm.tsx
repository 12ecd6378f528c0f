import { useState } from "react";
import { asText, isRecord } from "../api/json";
import type { Config, ConfigField, NodeDef } from "../api/types";
import { useServer } from "../state/server";
import { Choice, Field, JsonInput, LineInput, TextInput } from "./fields";
import { Rows } from "./Rows";

const WIRE_TYPES = ["ANY", "TEXT", "BOOL", "IMAGE", "DEPTH", "POSE", "DISCRETE_ACTION", "CONTROL", "METRICS"];
const PORT_TYPES = [...WIRE_TYPES, ...WIRE_TYPES.map((type) => `LIST[${type}]`)];
/** Hooks have a section of their own; the rest is other editors' bookkeeping. */
const HIDDEN = new Set(["hooks", "version", "_expanded", "nested_scope_ids", "terminationCondition"]);

type Setter = (name: string, value: unknown) => void;

/** One control for each setting that the node's type declares, and for each other that its config has. */
export function ConfigForm({ node, onSet }: { node: NodeDef; onSet: Setter }) {
  const declared = useServer((server) => server.types.get(node.type)?.config) ?? [];
  const config = node.config ?? {};
  // A setting that is cleared keeps its control until another node is selected.
  const [seen] = useState(new Map<string, ConfigField>());
  for (const [name, value] of Object.entries(config)) {
    const isCache = node.type === "iterIn" && name === "ports";
    if (!seen.has(name) && !HIDDEN.has(name) && !isCache)
      seen.set(name, { name, type: typeof value === "string" ? "text" : typeof value });
  }
  const undeclared = [...seen.values()].filter(({ name }) => !declared.some((field) => field.name === name));
  return (
    <>
      {[...declared, ...undeclared].map((field) => (
        <Setting key={field.name} field={field} value={config[field.name]} onSet={onSet} />
      ))}
      <NewSetting config={config} onSet={onSet} />
    </>
  );
}

function Setting({ field, value, onSet }: { field: ConfigField; value: unknown; onSet: Setter }) {
  const onChange = (changed: unknown) => onSet(field.name, changed);
  const list = value ?? [];
  if (["ports", "initPorts"].includes(field.name) && Array.isArray(list) && list.every(isRecord)) {
    return <PortList name={field.name} ports={list} onChange={onChange} />;
  }
  return (
    <Field label={field.name} hint={field.description}>
      <Control field={field} value={value} onChange={onChange} />
    </Field>
  );
}

function Control({
  field,
  value,
  onChange,
}: {
  field: ConfigField;
  value: unknown;
  onChange: (v: unknown) => void;
}) {
  const placeholder = value === "" ? "" : asText(field.default ?? ""); // An empty text replaces the default.
  if (field.choices) {
    const byText = new Map(field.choices.map((choice) => [asText(choice), choice]));
    const choose = (text: string) => onChange(byText.get(text));
    return <Choice options={[...byText.keys()]} value={asText(value ?? field.default)} onChange={choose} />;
  }
  if (field.type === "boolean") {
    const checked = Boolean(value ?? field.default);
    return <input type="checkbox" checked={checked} onChange={(event) => onChange(event.target.checked)} />;
  }
  if (field.type === "text") {
    return <TextInput value={asText(value ?? "")} placeholder={placeholder} onChange={onChange} />;
  }
  return <JsonInput value={value} placeholder={placeholder} onChange={onChange} />;
}

function PortList({
  name,
  ports,
  onChange,
}: {
  name: string;
  ports: Config[];
  onChange: (v: Config[]) => void;
}) {
  return (
    <div className="field">
      <span>{name}</span>
      <Rows<Config>
        noun="port"
        items={ports}
        blank={{ name: `port_${ports.length}`, wire_type: "ANY" }}
        onChange={onChange}
      >
        {(port, update) => (
          <>
            <LineInput
              aria-label="Port name"
              value={asText(port.name)}
              onChange={(name) => update({ name })}
            />
            <Choice
              aria-label="Port type"
              options={PORT_TYPES}
              value={asText(port.wire_type)}
              onChange={(wire_type) => update({ wire_type })}
            />
          </>
        )}
      </Rows>
    </div>
  );
}

function NewSetting({ config, onSet }: { config: Config; onSet: Setter }) {
  const [name, setName] = useState("");
  return (
    <form
      className="row"
      onSubmit={(event) => {
        event.preventDefault();
        onSet(name, null);
        setName("");
      }}
    >
      <LineInput aria-label="New setting" placeholder="Another setting" value={name} onChange={setName} />
      <button type="submit" disabled={!name || Object.hasOwn(config, name)}>
        Set
      </button>
    </form>
  );
}
