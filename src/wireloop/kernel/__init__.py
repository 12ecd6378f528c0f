"""What both schedulers stand on: invoking one task, overlapping tasks, and the events that result."""
