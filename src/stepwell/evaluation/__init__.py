"""Accuracy on held-out questions, with intervals."""
