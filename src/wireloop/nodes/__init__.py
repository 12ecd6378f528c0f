"""The node types that come with wireloop, and the model client."""
