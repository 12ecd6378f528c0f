/** What the server sends and takes. A definition keeps any further keys that its file had. */

export type Point = { x: number; y: number };
export type Config = Record<string, unknown>;

export interface HookDef {
  event: string;
  command: string;
  enabled?: boolean;
}

export interface NodeDef {
  id: string;
  type: string;
  label?: string;
  position?: Point;
  config?: Config;
  subgraph?: Definition;
}

export interface EdgeDef {
  id: string;
  source: string;
  target: string;
  sourceHandle?: string | null;
  targetHandle?: string | null;
  /** These two are a state graph's. */
  conditional?: boolean;
  label?: string;
}

export interface StateDef {
  type?: string;
  lifetime?: string;
}

export interface ContainerDef {
  id: string;
  label?: string;
  position?: Point;
  states?: Record<string, StateDef>;
}

export interface Definition {
  name?: string;
  description?: string;
  step_budget?: number | null;
  nodes?: NodeDef[];
  edges?: EdgeDef[];
  containers?: ContainerDef[];
  access_grants?: { id: string; node_id: string; container_id: string }[];
  hooks?: HookDef[];
  /** A state graph's only. */
  input_keys?: string[];
}

export interface Port {
  name: string;
  type: string;
  optional: boolean;
}

export interface Problem {
  severity: "error" | "warning";
  code: string;
  message: string;
  node_id: string | null;
  edge_id: string | null;
}

export interface NodePorts {
  id: string;
  inputs: Port[];
  outputs: Port[];
}

/** What analysis found in a definition, by flat node id. */
export interface Outline {
  nodes: NodePorts[];
  loops: { id: string; nodes: string[] }[];
  problems: Problem[];
}

export interface ServedGraph {
  name: string;
  kind: "dataflow" | "state";
  editable: boolean;
  revision: string | null;
  definition: Definition;
  outline: Outline;
}

export interface ConfigField {
  name: string;
  type?: string;
  default?: unknown;
  choices?: unknown[];
  description?: string;
}

export interface NodeType {
  node_type: string;
  display_name: string;
  category: string;
  description: string;
  config: ConfigField[];
  default_config: Config;
}

export interface ServerInfo {
  graphs: string[];
  allow_hooks: boolean;
  current_thread: string | null;
  current_graph: string | null;
}

export type Status =
  "running" | "paused" | "waiting" | "done" | "stopped" | "error" | "crashed" | "unrecorded";

export interface Interrupt {
  id: string;
  node_id: string | null;
  value: unknown;
}

export interface ThreadEntry {
  thread_id: string;
  graph: string | null;
  status: Status;
  step: number;
  updated_at: string;
}

export interface Thread extends ThreadEntry {
  outputs: Config | null;
  error: string | null;
  interrupts: Interrupt[];
  /** Why the run cannot be resumed, if it cannot. */
  unresumable: string | null;
  /** The required inputs that each node still lacks. */
  waiting: Record<string, string[]>;
}

export interface Activity {
  node_id: string;
  state: Status;
  firings: number;
  attempt: number;
  duration_ms: number | null;
  error: string | null;
  tokens: string;
  viewer: Config | null;
}

export interface Firing extends Activity {
  inputs: unknown;
  outputs: unknown;
}

/** What changed since the previous update; with `reset`, everything. */
export interface ThreadUpdate {
  reset: boolean;
  thread: Thread;
  nodes: Activity[];
}

export interface Step {
  step: number;
  firings: Firing[];
  viewers: { node_id: string; fields: Config }[];
  state: { key: string; value: unknown; changed: boolean; before?: unknown }[];
}
