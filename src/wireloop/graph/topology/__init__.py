"""NeoGraph topology files, run by NeoGraph's rules on wireloop's kernel and journal."""

from wireloop.graph.topology.graph import Topology, load_topology
from wireloop.graph.topology.run import TopologyResult

__all__ = ["Topology", "TopologyResult", "load_topology"]
