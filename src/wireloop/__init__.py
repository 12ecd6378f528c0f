"""wireloop: port dataflow and super-step graphs on one kernel and one journal."""
