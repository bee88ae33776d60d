"""Curricula propose tasks and observe the results. They know nothing of the engine."""
