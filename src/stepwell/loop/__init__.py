"""The training loop, and all that makes a run safe to stop and resume."""
