"""The node types that every graph may name, beside the engine's control nodes."""

from wireloop.nodes import viewers
from wireloop.nodes.llm import LlmCall
from wireloop.nodes.text import HistoryLog, TextParse

NODES = (TextParse, HistoryLog, LlmCall, *viewers.NODES)
