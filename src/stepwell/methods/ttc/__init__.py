"""Choosing tasks from a corpus for a set of targets, as TTC-RL does."""
