/** Turns a definition and its outline into the cards, wires and loops to draw. Positions come later. */

import { asNumber } from "../api/json";
import type { ContainerDef, Definition, NodeDef, Outline, Point, Port, Problem } from "../api/types";
import { CARD_WIDTH, heightWith, PADDING, rowCentre, type Size } from "./geometry";
import { containerKey, grantKey, nodeKey, wireKey } from "./keys";
import { flatId, flatIdsOf } from "./nesting";
import { type Role, roleOf, VIEWER_HEIGHT } from "./nodes";

/** The handle of a card that has no named ports, and of grants. */
export const PLAIN = ":plain";
export const GRANT = ":grant";

export type Socket = Port & { y: number };

interface Placeable extends Size {
  key: string;
  saved: Point | undefined;
}

export interface NodeCard extends Placeable {
  kind: "node";
  node: NodeDef;
  role: Role;
  /** Its own first, then those inside it. */
  flatIds: string[];
  inputs: Socket[];
  outputs: Socket[];
  problems: Problem[];
}

export interface ContainerCard extends Placeable {
  kind: "container";
  container: ContainerDef;
  flatId: string;
}

export type Card = NodeCard | ContainerCard;

export interface Link {
  key: string;
  kind: "wire" | "conditional" | "grant";
  source: string;
  target: string;
  sourceHandle: string;
  targetHandle: string;
  type: string;
  label?: string;
  broken: boolean;
}

export interface Scene {
  cards: Map<string, Card>;
  links: Link[];
  loops: { start: NodeCard; members: Set<string> }[];
}

export function buildScene(graph: Definition, path: string[], outline: Outline, hasPorts: boolean): Scene {
  const nodes = nodeCards(graph, path, outline, hasPorts);
  const containers = (graph.containers ?? []).map((container) => containerCard(container, path));
  const cards = new Map([...nodes, ...containers].map((card) => [card.key, card]));
  const links = [...wires(graph, path, cards, outline, hasPorts), ...grants(graph)];
  return {
    cards,
    links: links.filter((link) => cards.has(link.source) && cards.has(link.target)),
    loops: loops(nodes, outline),
  };
}

export function socketOf(card: Card | undefined, side: "inputs" | "outputs", name?: string | null) {
  return card?.kind === "node" ? card[side].find((socket) => socket.name === name) : undefined;
}

export function onePerPair(links: Link[]): Link[] {
  const pairs = Map.groupBy(links, (link) => JSON.stringify([link.source, link.target]));
  return [...pairs.values()].flatMap((parallel) => parallel.slice(0, 1));
}

function nodeCards(graph: Definition, path: string[], outline: Outline, hasPorts: boolean): NodeCard[] {
  const ports = new Map(outline.nodes.map((node) => [node.id, node]));
  const problems = Map.groupBy(outline.problems, (problem) => problem.node_id);
  const leaving = Map.groupBy(graph.edges ?? [], (edge) => edge.source);
  const entering = Map.groupBy(graph.edges ?? [], (edge) => edge.target);
  return (graph.nodes ?? []).map((node) => {
    const role = roleOf(node);
    const flatIds = flatIdsOf(path, node);
    const known = ports.get(flatId(path, node.id));
    const inputs = withWired(
      known?.inputs.filter((port) => !isCarry(node, port)),
      entering.get(node.id)?.map((edge) => edge.targetHandle),
    );
    const outputs = withWired(
      known?.outputs,
      leaving.get(node.id)?.map((edge) => edge.sourceHandle),
    );
    return {
      kind: "node",
      key: nodeKey(node.id),
      saved: pointOf(node.position),
      node,
      role,
      flatIds,
      problems: flatIds.flatMap((id) => problems.get(id) ?? []),
      ...(hasPorts ? shapeWithPorts(node, role, inputs, outputs) : plainShape(role)),
    };
  });
}

function pointOf(position: Point | undefined): Point | undefined {
  const point = { x: asNumber(position?.x), y: asNumber(position?.y) };
  return Number.isFinite(point.x + point.y) ? point : undefined;
}

/** A carry's slot takes wires too, but few graphs give it one, so it is listed only if it has. */
function isCarry(node: NodeDef, port: Port): boolean {
  return node.type === "iterIn" && port.name.startsWith("iterout_");
}

/** The declared ports, then any other that a wire names, so that a wrong wire can be seen and removed. */
function withWired(declared: Port[] = [], handles: (string | null | undefined)[] = []): Port[] {
  const missing = new Set(handles.map(handleName));
  for (const port of declared) missing.delete(port.name);
  return [...declared, ...[...missing].map((name) => ({ name, type: "ANY", optional: true }))];
}

function handleName(handle: string | null | undefined): string {
  return handle || "(no port)";
}

function shapeWithPorts(node: NodeDef, role: Role, inputs: Port[], outputs: Port[]) {
  if (role === "note") return { width: 340, height: 200, inputs: [], outputs: [] };
  const picture = VIEWER_HEIGHT.get(node.type);
  const inRows = (ports: Port[]) => ports.map((port, row) => ({ ...port, y: rowCentre(row) }));
  return {
    width: CARD_WIDTH,
    height: heightWith(Math.max(inputs.length, outputs.length)) + (picture ? picture + PADDING : 0),
    inputs: inRows(inputs),
    outputs: inRows(outputs),
  };
}

function plainShape(role: Role) {
  const size = role === "terminal" ? { width: 76, height: 32 } : { width: 176, height: heightWith(0) };
  const sockets = [{ name: PLAIN, type: "ANY", optional: true, y: size.height / 2 }];
  return { ...size, inputs: sockets, outputs: sockets };
}

function containerCard(container: ContainerDef, path: string[]): ContainerCard {
  return {
    kind: "container",
    key: containerKey(container.id),
    saved: pointOf(container.position),
    container,
    flatId: flatId(path, container.id),
    width: CARD_WIDTH + 48,
    height: heightWith(Object.keys(container.states ?? {}).length),
  };
}

function wires(
  graph: Definition,
  path: string[],
  cards: Map<string, Card>,
  outline: Outline,
  hasPorts: boolean,
) {
  const broken = new Set(
    outline.problems.flatMap((item) => (item.severity === "error" ? [item.edge_id] : [])),
  );
  return (graph.edges ?? []).map((edge, index): Link => {
    const [source, target] = [nodeKey(edge.source), nodeKey(edge.target)];
    const sourceHandle = hasPorts ? handleName(edge.sourceHandle) : PLAIN;
    const targetHandle = hasPorts ? handleName(edge.targetHandle) : PLAIN;
    const sent = socketOf(cards.get(source), "outputs", sourceHandle)?.type ?? "ANY";
    const taken = socketOf(cards.get(target), "inputs", targetHandle)?.type ?? "ANY";
    return {
      key: wireKey(index),
      kind: edge.conditional ? "conditional" : "wire",
      source,
      target,
      sourceHandle,
      targetHandle,
      type: sent === "ANY" ? taken : sent,
      label: hasPorts ? undefined : edge.label,
      broken: broken.has(flatId(path, edge.id)),
    };
  });
}

function grants(graph: Definition): Link[] {
  return (graph.access_grants ?? []).map((grant, index) => ({
    key: grantKey(index),
    kind: "grant",
    source: nodeKey(grant.node_id),
    target: containerKey(grant.container_id),
    sourceHandle: GRANT,
    targetHandle: GRANT,
    type: "ANY",
    broken: false,
  }));
}

function loops(nodes: NodeCard[], outline: Outline): Scene["loops"] {
  return outline.loops.flatMap((loop) => {
    const start = nodes.find((card) => card.flatIds[0] === loop.id);
    const inside = new Set(loop.nodes);
    const members = nodes.filter((card) => card.flatIds.some((id) => inside.has(id)));
    return start ? [{ start, members: new Set(members.map((card) => card.key)) }] : [];
  });
}
