"""Where cached node results are kept."""
