"""Comparisons and pages, made from what runs leave on disk."""
