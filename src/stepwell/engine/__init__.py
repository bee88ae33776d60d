"""Sampling and GRPO updates that share the work within a group."""
