import { create } from "zustand";
import { request } from "../api/client";
import { parseExactly } from "../api/json";
import type { NodeType, ServerInfo } from "../api/types";

interface Server extends ServerInfo {
  types: Map<string, NodeType>;
}

export const useServer = create<Server>(() => ({
  graphs: [],
  allow_hooks: false,
  current_thread: null,
  current_graph: null,
  types: new Map(),
}));

export async function loadServer(): Promise<ServerInfo> {
  const info = await request<ServerInfo>("server");
  useServer.setState(info);
  return info;
}

export async function loadCatalogue() {
  const { nodes } = await request<{ nodes: NodeType[] }>("nodes", { parse: parseExactly });
  useServer.setState({ types: new Map(nodes.map((type) => [type.node_type, type])) });
}
