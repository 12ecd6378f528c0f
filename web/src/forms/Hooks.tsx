import type { HookDef } from "../api/types";
import { useServer } from "../state/server";
import { Choice, LineInput } from "./fields";
import { Rows } from "./Rows";
import { Section } from "./Section";

export const NODE_EVENTS = ["PreNodeExecute", "PostNodeExecute"];
export const GRAPH_EVENTS = [...NODE_EVENTS, "GraphStart", "GraphComplete", "GraphError"];

interface Props {
  hooks: HookDef[];
  events: string[];
  onChange: (hooks: HookDef[] | undefined) => void;
}

export function Hooks({ hooks, events, onChange }: Props) {
  const allowed = useServer((server) => server.allow_hooks);
  const blank = { event: "PreNodeExecute", command: "" };
  return (
    <Section title="Hooks">
      <Rows<HookDef>
        noun="hook"
        items={hooks}
        blank={blank}
        onChange={(all) => onChange(all.length ? all : undefined)}
      >
        {(hook, update) => (
          <>
            <input
              type="checkbox"
              aria-label="Hook enabled"
              title="Enabled"
              checked={hook.enabled ?? true}
              onChange={(event) => update({ enabled: event.target.checked })}
            />
            <Choice
              aria-label="Hook event"
              options={events}
              value={hook.event}
              onChange={(event) => update({ event })}
            />
            <LineInput
              aria-label="Hook command"
              placeholder="tee -a hooks.log"
              value={hook.command}
              onChange={(command) => update({ command })}
            />
          </>
        )}
      </Rows>
      <p className={allowed || !hooks.length ? "hint" : "callout warning"}>
        {allowed
          ? "Hooks run as commands on the server, which was started with --allow-hooks."
          : "Hooks run only under --allow-hooks. Without it this server refuses a graph that has one enabled."}
      </p>
    </Section>
  );
}
