"""Goldilocks."""
