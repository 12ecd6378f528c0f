/** Edits to a definition. Each returns a new one and keeps every key that it does not know. */

import { asNumber } from "../api/json";
import type { Config, ContainerDef, Definition, EdgeDef, NodeDef, NodeType, Point } from "../api/types";
import { containerKey, grantKey, nodeKey, wireKey } from "./keys";

/** From a new loop's start to its end. */
export const LOOP_SPAN = 600;

export function freshId(stem: string, taken: { id: string }[] = []): string {
  const ids = new Set(taken.map((item) => item.id));
  let number = 0;
  while (ids.has(`${stem}_${number}`)) number++;
  return `${stem}_${number}`;
}

export function addNode(graph: Definition, id: string, type: NodeType, position: Point): Definition {
  const node = { id, type: type.node_type, label: type.display_name, position, config: type.default_config };
  return { ...graph, nodes: [...(graph.nodes ?? []), node] };
}

export function addLoop(graph: Definition, start: string, position: Point): Definition {
  const end = freshId("iterOut", graph.nodes);
  const carried = [{ name: "value", wire_type: "ANY" }];
  const pivots = [
    {
      id: start,
      type: "iterIn",
      label: "Loop start",
      position,
      config: { pairedWith: end, initPorts: carried },
    },
    {
      id: end,
      type: "iterOut",
      label: "Loop end",
      position: { x: position.x + LOOP_SPAN, y: position.y },
      config: { pairedWith: start, ports: carried },
    },
  ];
  return { ...graph, nodes: [...(graph.nodes ?? []), ...pivots] };
}

export function addContainer(graph: Definition, id: string, position: Point): Definition {
  const container = { id, position, states: { value: { type: "lastWrite" } } };
  return { ...graph, containers: [...(graph.containers ?? []), container] };
}

export function addWire(graph: Definition, wire: Omit<EdgeDef, "id">): Definition {
  return { ...graph, edges: [...(graph.edges ?? []), { id: freshId("e", graph.edges), ...wire }] };
}

export function updateNode(graph: Definition, id: string, change: Partial<NodeDef>): Definition {
  return { ...graph, nodes: graph.nodes?.map((node) => (node.id === id ? { ...node, ...change } : node)) };
}

export function updateContainer(graph: Definition, id: string, change: Partial<ContainerDef>): Definition {
  const containers = graph.containers?.map((item) => (item.id === id ? { ...item, ...change } : item));
  return { ...graph, containers };
}

/** Set one key of a config; `undefined` removes it. */
export function withSetting(config: Config | undefined, name: string, value: unknown): Config {
  const { [name]: _, ...others } = config ?? {};
  return value === undefined ? others : { ...config, [name]: value };
}

export function setGrant(
  graph: Definition,
  nodeId: string,
  containerId: string,
  granted: boolean,
): Definition {
  const grants = graph.access_grants ?? [];
  const others = grants.filter((grant) => grant.node_id !== nodeId || grant.container_id !== containerId);
  const added = { id: freshId("grant", grants), node_id: nodeId, container_id: containerId };
  return { ...graph, access_grants: granted ? [...others, added] : others };
}

export function moveCards(graph: Definition, positions: Map<string, Point>): Definition {
  function moved<T extends { position?: Point }>(item: T, key: string): T {
    const point = positions.get(key);
    if (!point || (point.x === asNumber(item.position?.x) && point.y === asNumber(item.position?.y)))
      return item;
    return { ...item, position: { ...item.position, x: Math.round(point.x), y: Math.round(point.y) } };
  }
  return {
    ...graph,
    nodes: graph.nodes?.map((node) => moved(node, nodeKey(node.id))),
    containers: graph.containers?.map((container) => moved(container, containerKey(container.id))),
  };
}

/** Remove cards, wires and grants by key, with whatever was attached to them. */
export function remove(graph: Definition, keys: Set<string>): Definition {
  const stays = (...own: string[]) => !own.some((key) => keys.has(key));
  return {
    ...graph,
    nodes: graph.nodes?.filter((node) => stays(nodeKey(node.id))),
    edges: graph.edges?.filter((edge, index) =>
      stays(wireKey(index), nodeKey(edge.source), nodeKey(edge.target)),
    ),
    containers: graph.containers?.filter((container) => stays(containerKey(container.id))),
    access_grants: graph.access_grants?.filter((grant, index) =>
      stays(grantKey(index), nodeKey(grant.node_id), containerKey(grant.container_id)),
    ),
  };
}
