"""A graph of any kind behind one face, for the command line, the server and batch evaluation."""

from wireloop.targets.base import RunReport, Target
from wireloop.targets.loading import as_target, load_node_sources, load_target

__all__ = ["RunReport", "Target", "as_target", "load_node_sources", "load_target"]
