"""TAROT."""
