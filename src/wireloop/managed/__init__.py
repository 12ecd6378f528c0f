"""Types for state keys that the engine computes for each node and never stores."""

from wireloop.managed.is_last_step import IsLastStep, RemainingSteps

__all__ = ["IsLastStep", "RemainingSteps"]
