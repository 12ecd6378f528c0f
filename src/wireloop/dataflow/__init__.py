"""Port dataflow: typed nodes joined by wires, fired from a ready queue."""
