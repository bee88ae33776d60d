"""Curriculum reinforcement learning for language models."""
